---
- name: Show Erlang/OTP across the fleet
  hosts: "{{ query('erlmcp.beam._hosts', target | default('all'), 'otp_status_json') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Remove the report of an earlier run # noqa: run-once[task]
      erlmcp.beam._discard_reports:
        otp_status_json: "{{ otp_status_json | default('') }}"
      run_once: true

    - name: Read each host
      erlmcp.beam.otp_info:
        home: "{{ otp_home | default(omit, true) }}"
        find_home: true
        hashes: "{{ otp_verify_hashes | default(false) }}"
      register: __otp_info
      ignore_errors: true
      ignore_unreachable: true

    - name: Print the table # noqa: run-once[task]
      erlmcp.beam._otp_status:
        step: report
        json: "{{ otp_status_json | default('') }}"
      run_once: true

    - name: Fail each host that could not be read, or is in an unfinished rollout
      erlmcp.beam._otp_status: {step: judge}
