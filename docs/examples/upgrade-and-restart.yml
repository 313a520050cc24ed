---
# A rollout restarts the service, one host at a time, and a webhook hears how each host fared.
#   ansible-playbook -i hosts -b upgrade-and-restart.yml -e otp_version=27.3.4.20 -e otp_rollout_service=chat \
#     -e webhook=https://hooks.example.com/beam
- name: Upgrade OTP, and tell a webhook
  hosts: all
  gather_facts: false
  pre_tasks:
    - name: Tell the webhook of rollouts and failed installs
      erlmcp.beam.notification_handler:
        name: webhook
        events: [rollout.*, otp.failed]
        url: "{{ webhook }}"
        ca_path: "{{ otp_ca_path | default(omit) }}"
        home: "{{ otp_home | default(omit) }}"
  roles:
    - erlmcp.beam.otp_rollout
