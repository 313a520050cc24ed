---
# One for all: any failure stops and discards the whole attempt, and a crash starts this file again.
- name: Supervise the install
  block:
    - name: Read the state
      erlmcp.beam._otp_step:
        step: begin
      register: otp_result

    - name: Install
      ansible.builtin.include_tasks: install.yml
      when: otp_result.status == 'installing'

  rescue:
    - name: Clean up, then restart or report the failure above
      erlmcp.beam._otp_step:
        step: rescue
      register: otp_result

    - name: Start again
      ansible.builtin.include_tasks: main.yml
