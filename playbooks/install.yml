---
- name: Install Erlang/OTP
  hosts: "{{ target | default('all') }}"
  gather_facts: false
  roles:
    - erlmcp.beam.otp
