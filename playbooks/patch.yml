---
# ansible-playbook -i inventory erlmcp.beam.patch -b
# It takes the variables of the audit, the lock and the rollout. docs/architecture.md follows one run.
- name: Patch Erlang/OTP across the fleet
  hosts: "{{ query('erlmcp.beam._hosts', target | default('all'), 'otp_audit_json', 'otp_audit_html') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tags: [always]
  tasks:
    - name: Remove the report of an earlier run # noqa: run-once[task]
      erlmcp.beam._discard_reports:
        otp_audit_json: "{{ otp_audit_json | default('') }}"
        otp_audit_html: "{{ otp_audit_html | default('') }}"
      run_once: true
      when: otp_audit_json is defined or otp_audit_html is defined

    - name: Read each host # noqa: ignore-errors
      erlmcp.beam._otp_patch: {step: read_host}
      ignore_errors: true
      ignore_unreachable: true

    - name: Find the hosts that need something # noqa: run-once[task]
      erlmcp.beam._otp_patch: {step: assess}
      register: __otp_assessed
      run_once: true

    - name: End a quiet night
      ansible.builtin.meta: end_play
      when: __otp_assessed.failing | default(none) == []

    - name: Patch them
      ansible.builtin.include_tasks: tasks/patch.yml
      when: inventory_hostname in __otp_assessed.hosts

    - name: Report # noqa: run-once[task]
      erlmcp.beam._otp_patch: {step: conclude}
      run_once: true
      when: __otp_assessed.hosts | length > 0

    - name: Fail each host that the report has not passed
      erlmcp.beam._otp_patch: {step: judge}
