---
# ansible-playbook -i hosts ci-job.yml -e job_id=build-1042 -e job_otp=27.3.4.20 -e job_checkout=/srv/checkout
- name: Run one CI job on a shared host
  hosts: all
  gather_facts: false
  vars:
    # A session's PATH has its OTP, but not the rebar3 that the role installs for otp_rebar3_version.
    job_rebar3: "{{ home_info.home ~ '/companions/bin/rebar3' if home_info.home is defined else 'rebar3' }}"
    job_compile: ["{{ job_rebar3 }}", compile]
    job_test: ["{{ job_rebar3 }}", eunit]
    job_memory: 2GB
  module_defaults:
    group/erlmcp.beam.beam:
      home: "{{ otp_home | default(omit) }}"
  tasks:
    - name: Find the home, which has the rebar3 that was asked for
      erlmcp.beam.otp_info:
      register: home_info
      when: otp_rebar3_version | default('', true) | length > 0

    - name: Clear away the jobs that died
      erlmcp.beam.session_backend:
        state: cleaned

    - name: Run the job in a session
      block:
        - name: Begin the session, which holds the job's OTP
          erlmcp.beam.session_backend:
            id: "{{ job_id }}"
            otp_version: "{{ job_otp }}"
            timeout_ms: 600000

        - name: Compile
          erlmcp.beam.session_tool:
            session: "{{ job_id }}"
            name: compile
            argv: "{{ job_compile }}"
            chdir: "{{ job_checkout }}"
            memory_limit: "{{ job_memory }}"
            timeout: 1800
            wait: true

        - name: Test
          erlmcp.beam.session_tool:
            session: "{{ job_id }}"
            name: test
            argv: "{{ job_test }}"
            chdir: "{{ job_checkout }}"
            memory_limit: "{{ job_memory }}"
            timeout: 1800
            wait: true

      always:
        - name: End the session, and all that it started
          erlmcp.beam.session_backend:
            id: "{{ job_id }}"
            state: absent
