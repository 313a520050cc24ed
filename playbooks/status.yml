---
- name: Show Erlang/OTP across the fleet
  hosts: "{{ query('erlmcp.beam._hosts', target | default('all'), 'otp_status_json') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Read each host # noqa: ignore-errors
      erlmcp.beam._otp_audit: {step: read_status}
      ignore_errors: true
      ignore_unreachable: true

    - name: Print the table # noqa: run-once[task]
      erlmcp.beam._otp_audit: {step: show_status}
      register: __otp_status
      run_once: true

    - name: End here if every host passes
      ansible.builtin.meta: end_play
      when: __otp_status.passed

    - name: Fail each host that could not be read, is in an unfinished rollout, or has a service that is down
      erlmcp.beam._otp_audit: {step: judge}
