---
- name: Remove the install
  hosts: all
  gather_facts: false
  roles:
    - role: erlmcp.beam.otp
      otp_state: absent
