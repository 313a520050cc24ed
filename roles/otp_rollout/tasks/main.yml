---
# Once a host has failed, the steps take no other host down.
- name: Roll out
  block:
    - name: Check that a rollout can upgrade the service
      erlmcp.beam._otp_rollout: {step: inspect}
      vars: {otp_activate: false}
      register: __otp_rollout_start

    - name: Install beside the running version
      ansible.builtin.include_role:
        name: erlmcp.beam.otp
      vars:
        __otp_spec: "{{ __otp_rollout_start.spec }}"

    - name: Plan
      erlmcp.beam._otp_rollout:
        step: plan
        installed: "{{ otp_result }}"
      register: __otp_rollout_plan

    - name: Stop older rollouts
      erlmcp.beam._otp_rollout:
        step: claim
        batch: "{{ __otp_rollout_start.batch }}"
      register: __otp_rollout_claim

    - name: Stop them on the hosts outside this batch
      erlmcp.beam._otp_rollout: {step: claim_peer}
      delegate_to: "{{ __otp_rollout_peer }}"
      loop: "{{ __otp_rollout_claim.peers }}"
      loop_control: {loop_var: __otp_rollout_peer}

    - name: Finish what an interrupted rollout began
      erlmcp.beam._otp_rollout:
        step: finish
        target: "{{ __otp_rollout_plan.target }}"

    - name: Put the hosts in order # noqa: run-once[task]
      erlmcp.beam._otp_rollout:
        step: order
        batch: "{{ __otp_rollout_start.batch }}"
      register: __otp_rollout_order
      run_once: true

    - name: Upgrade the hosts in turn
      ansible.builtin.include_tasks: turn.yml
      loop: "{{ __otp_rollout_order.turns }}"
      loop_control: {loop_var: __otp_rollout_turn}

    - name: Rebalance, and prune
      erlmcp.beam._otp_rollout: {step: conclude}
      when: __otp_rollout_order.turns | default([]) | length > 0 or __otp_rollout_start.prunes

  always:
    - name: Read what each host runs now
      erlmcp.beam._otp_rollout: {step: read}

    - name: Show it # noqa: run-once[task]
      erlmcp.beam._otp_rollout: {step: report}
      run_once: true
