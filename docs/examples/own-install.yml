---
# The role's steps in a playbook of your own. Each host compiles for itself.
#   ansible-playbook -i hosts own-install.yml -e otp_version=27.3.4.20
- name: Install OTP step by step
  hosts: all
  gather_facts: false
  module_defaults:
    group/erlmcp.beam.beam:
      home: "{{ otp_home | default(omit) }}"
  tasks:
    - name: Use a matching install, or open an attempt
      erlmcp.beam.otp_attempt:
        version: "{{ otp_version }}"
      register: begun

    - name: Install
      when: begun.status == 'installing' and not ansible_check_mode
      block:
        - name: Fetch the source
          erlmcp.beam.otp_fetch:
            version: "{{ otp_version }}"
            attempt: "{{ begun.attempt }}"
            url: "{{ otp_source_url | default(omit) }}"
            checksum: "{{ otp_source_checksum | default(omit) }}"
            ca_path: "{{ otp_ca_path | default(omit) }}"
          register: source

        - name: Compile
          erlmcp.beam.otp_build:
            version: "{{ otp_version }}"
            attempt: "{{ begun.attempt }}"
            src: "{{ source.path }}"
          register: built

        - name: Verify
          erlmcp.beam.otp_verify:
            path: "{{ built.tree }}"
            version: "{{ otp_version }}"
            require: [tls]

        # A check of your own goes here: nothing is published yet.

        - name: Commit
          erlmcp.beam.otp_attempt:
            state: committed
            attempt: "{{ begun.attempt }}"

      rescue:
        - name: Invalidate the attempt
          erlmcp.beam.otp_attempt:
            state: failed
            attempt: "{{ begun.attempt }}"
            cause: "{{ ansible_failed_result }}"
          register: invalidated

        - name: Report the failure
          ansible.builtin.fail:
            msg: "{{ invalidated.failure.msg }}"
