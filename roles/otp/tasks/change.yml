---
- name: change | Make an attempt
  ansible.builtin.import_tasks: attempt.yml

- name: change | In check mode, refuse a version that no host can get
  erlmcp.beam._otp_step:
    step: refuse_unavailable
    target: "{{ otp_result.target }}"
    why: "{{ otp_result.unavailable }}"
  when: otp_result.unavailable is defined
