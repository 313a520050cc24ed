---
- name: share | Ask donors and builders
  erlmcp.beam._otp_step:
    step: supply
    build: "{{ __otp_obtained.build }}"
  delegate_to: "{{ __otp_helper }}"
  loop: "{{ __otp_obtained.helpers }}"
  loop_control:
    loop_var: __otp_helper

- name: share | Obtain
  ansible.builtin.import_tasks: obtain.yml
