---
# Upgrade one host at a time. A host that is unhealthy afterwards is rolled back, and the rest are left alone.
#   ansible-playbook rolling-upgrade.yml -e otp_version=28.3.3
- name: Install beside the running version
  hosts: all
  gather_facts: false
  roles:
    - role: erlmcp.beam.otp
      otp_activate: false

- name: Switch
  hosts: all
  gather_facts: false
  serial: 1
  vars:
    restart_command: [systemctl, restart, rabbitmq-server]
    health_command: [rabbitmq-diagnostics, check_running]
    health_retries: 12
  module_defaults:
    group/erlmcp.beam.beam:
      home: "{{ otp_home | default(omit, true) }}"
  tasks:
    - name: Activate the new version
      erlmcp.beam.otp_switch:
        version: "{{ otp_result.version }}"
      register: switched

    - name: Try it
      block:
        - name: Restart the service # noqa: no-handler
          ansible.builtin.command:
            argv: "{{ restart_command }}"
          changed_when: true
          when: switched is changed

        - name: Wait until it is healthy
          ansible.builtin.command:
            argv: "{{ health_command }}"
          changed_when: false
          retries: "{{ health_retries }}"
          delay: 5

      rescue:
        - name: Roll back # noqa: no-handler
          erlmcp.beam.otp_switch:
            version: "{{ switched.previous }}"
          when: switched is changed and switched.previous is not none

        - name: Restart the service on the old version
          ansible.builtin.command:
            argv: "{{ restart_command }}"
          changed_when: true

        - name: Stop the upgrade
          ansible.builtin.fail:
            msg: "{{ inventory_hostname }} was unhealthy on OTP {{ switched.version }}."
