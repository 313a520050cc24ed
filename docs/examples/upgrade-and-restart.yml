---
# ansible-playbook -i hosts upgrade-and-restart.yml -e otp_version=28.3.1 -e webhook=https://hooks.example.com/beam
- name: Upgrade OTP, one host at a time
  hosts: all
  gather_facts: false
  serial: 1
  vars:
    restart_command: [systemctl, restart, chat]
  module_defaults:
    group/erlmcp.beam.beam:
      home: "{{ otp_home | default(omit) }}"
  pre_tasks:
    - name: Restart the service after every switch
      erlmcp.beam.notification_handler:
        name: restart
        events: [otp.activated]
        argv: "{{ restart_command }}"
        wait: true

    - name: Tell the webhook of switches and failures
      erlmcp.beam.notification_handler:
        name: webhook
        events: [otp.activated, otp.failed]
        url: "{{ webhook }}"
        ca_path: "{{ otp_ca_path | default(omit) }}"
  roles:
    - erlmcp.beam.otp
