---
- name: Check what the host has
  erlmcp.beam._otp_check:
  register: otp_result

- name: Install, switch or remove
  ansible.builtin.include_tasks: change.yml
  when: otp_result.status | default('installing') == 'installing' # With --start-at-task there was no check.
