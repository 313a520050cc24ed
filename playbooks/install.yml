---
- name: Install Erlang/OTP
  hosts: "{{ query('erlmcp.beam._hosts', target | default('all')) }}"
  gather_facts: false
  roles:
    - erlmcp.beam.otp
