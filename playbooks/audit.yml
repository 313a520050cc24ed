---
# ansible-playbook -i inventory erlmcp.beam.audit -b
# The variables are described in docs/audit.md.
- name: Audit Erlang/OTP across the fleet
  hosts: "{{ query('erlmcp.beam._hosts', target | default('all'), 'otp_audit_json', 'otp_audit_html') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Remove the report of an earlier run # noqa: run-once[task]
      erlmcp.beam._discard_reports:
        otp_audit_json: "{{ otp_audit_json | default('') }}"
        otp_audit_html: "{{ otp_audit_html | default('') }}"
      run_once: true

    - name: Read each host
      erlmcp.beam.otp_info:
        home: "{{ otp_home | default(omit, true) }}"
        find_home: true
        offers: true
        paths: "{{ otp_audit_paths | default([], true) }}"
      register: __otp_info
      ignore_errors: true
      ignore_unreachable: true

    - name: Match the runtimes against the advisories # noqa: run-once[task]
      erlmcp.beam._otp_audit:
        sources: "{{ otp_audit_sources | default([]) }}"
        bundle: "{{ otp_bundle | default('') }}"
        ca_path: "{{ otp_ca_path | default('') }}"
        controller_ca_path: "{{ otp_controller_ca_path | default('') }}"
        max_age: "{{ otp_audit_max_age | default(30) }}"
        fail_on: "{{ otp_audit_fail_on | default(7) }}"
        ignore: "{{ otp_audit_ignore | default([]) }}"
        json: "{{ otp_audit_json | default('') }}"
        html: "{{ otp_audit_html | default('') }}"
        sbom: "{{ otp_audit_sbom | default('') }}"
      register: __otp_audit
      run_once: true

    - name: Fail each host that is exposed, or not known to be safe
      ansible.builtin.fail:
        msg: "{{ __otp_audit.failing[inventory_hostname] }}"
      when: inventory_hostname in __otp_audit.failing
