---
- name: Roll Erlang/OTP through a running service
  hosts: "{{ query('erlmcp.beam._hosts', target | default('all')) }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  roles:
    - erlmcp.beam.otp_rollout
