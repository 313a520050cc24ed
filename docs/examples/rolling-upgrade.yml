---
# Upgrade a service that has no unit, one host at a time. A host that is unhealthy afterwards is rolled back,
# and the rest are left alone. After a kill, run it again.
#   ansible-playbook rolling-upgrade.yml -e otp_version=27.3.4.20
- name: Upgrade OTP, one host at a time
  hosts: all
  gather_facts: false
  vars:
    restart_command: [/srv/chat/bin/restart]
    health_command: [/srv/chat/bin/health]
    health_retries: 12
  roles:
    - role: erlmcp.beam.otp_rollout
      otp_rollout_restart: "{{ restart_command }}"
      otp_rollout_health: "{{ health_command }}"
      otp_rollout_timeout: "{{ 10 + 10 * health_retries | int }}"
