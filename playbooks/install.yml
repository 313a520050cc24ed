---
- name: Install Erlang/OTP
  hosts: "{{ query('erlmcp.beam._hosts', target | default('all'), needs_every_task=false) }}"
  gather_facts: false
  tasks:
    - name: Install
      ansible.builtin.import_role:
        name: erlmcp.beam.otp
        rolespec_validate: false # The role's first task checks every variable itself.
