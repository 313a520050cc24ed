---
# ansible-playbook -i inventory erlmcp.beam.audit -b
# The variables are described in docs/reference/playbooks.md.
- name: Audit Erlang/OTP across the fleet
  hosts: "{{ query('erlmcp.beam._hosts', target | default('all'), 'otp_audit_json', 'otp_audit_html') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Read each host # noqa: ignore-errors
      erlmcp.beam._otp_audit: {step: read_host}
      ignore_errors: true
      ignore_unreachable: true

    - name: Match the runtimes against the advisories # noqa: run-once[task]
      erlmcp.beam._otp_audit: {step: assess}
      register: __otp_audit
      run_once: true

    - name: End here if every host passes
      ansible.builtin.meta: end_play
      when: __otp_audit.passed

    - name: Ask whether a newer package would do # noqa: run-once[task]
      erlmcp.beam._otp_audit: {step: read_offers}
      delegate_to: "{{ __otp_asked }}"
      loop: "{{ __otp_audit.ask }}"
      loop_control: {loop_var: __otp_asked}
      run_once: true

    - name: Report # noqa: run-once[task]
      erlmcp.beam._otp_audit: {step: report}
      run_once: true

    - name: Fail each host that is exposed, or not known to be safe
      erlmcp.beam._otp_audit: {step: judge}
