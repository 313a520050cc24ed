---
- name: install | Note the attempt
  ansible.builtin.set_fact:
    __otp_attempt: "{{ otp_result }}"

- name: install | Install system packages
  erlmcp.beam._otp_step:
    step: install_dependencies
    target: "{{ __otp_attempt.target }}"
  become: "{{ __otp_attempt.dependencies.become | default(false) }}"
  become_user: root
  when: __otp_attempt.dependencies is defined

- name: install | Look for hosts that have the build
  erlmcp.beam._otp_step:
    step: find_donors
    target: "{{ __otp_attempt.target }}"
    tried: "{{ __otp_attempt.tried }}"
  register: __otp_donors

- name: install | Ask them for it
  erlmcp.beam._otp_step:
    step: ask_donor
    target: "{{ __otp_attempt.target }}"
  delegate_to: "{{ __otp_donor }}"
  loop: "{{ __otp_donors.donors }}"
  loop_control: {loop_var: __otp_donor}

- name: install | Use a ready build
  erlmcp.beam._otp_step:
    step: use_ready_build
    target: "{{ __otp_attempt.target }}"
    tried: "{{ __otp_attempt.tried }}"
    failure: "{{ __otp_attempt.failure | default({}) }}"
  register: __otp_ready

- name: install | Compile, here or on another host
  ansible.builtin.include_tasks: compile.yml
  when: __otp_ready.tree is not defined

- name: install | Commit
  erlmcp.beam._otp_step:
    step: commit
    target: "{{ __otp_attempt.target }}"
  register: otp_result
