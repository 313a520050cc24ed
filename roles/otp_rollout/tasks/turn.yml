---
# The last turn takes no host down: it confirms all, and switches those whose service need not restart.
- name: turn | Confirm the hosts that are finished
  block:
    - name: turn | Confirm that the service is still healthy
      erlmcp.beam._otp_rollout:
        step: confirm
        target: "{{ __otp_rollout_plan.target }}"
      # Whatever the caller has set, a failure sends this host to the rescue, and no other.
      ignore_errors: false
      any_errors_fatal: false
  rescue:
    - name: turn | Roll back a service that has died, and stop
      erlmcp.beam._otp_rollout:
        step: roll_back
        target: "{{ __otp_rollout_plan.target }}"
        failure: "{{ ansible_failed_result }}"
      throttle: 1

- name: turn | Confirm the hosts of earlier batches
  erlmcp.beam._otp_rollout: {step: confirm_peer}
  delegate_to: "{{ __otp_rollout_peer }}"
  loop: "{{ __otp_rollout_order.earlier if inventory_hostname == ansible_play_batch[0] else [] }}"
  loop_control: {loop_var: __otp_rollout_peer}

- name: turn | Drain, switch, restart, confirm and resume
  erlmcp.beam._otp_rollout:
    step: roll
    target: "{{ __otp_rollout_plan.target }}"
  when: inventory_hostname in __otp_rollout_turn
