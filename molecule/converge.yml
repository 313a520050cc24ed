---
- name: Install Erlang/OTP
  hosts: all
  gather_facts: false
  roles:
    - erlmcp.beam.otp
