---
- name: obtain | Fetch, build and verify
  erlmcp.beam._otp_step:
    step: obtain
  register: __otp_obtained

- name: obtain | Wait for another host's build
  ansible.builtin.include_tasks: share.yml
  when: not __otp_obtained.done
