---
# One role, with the variables that `patch` has chosen. A failure is kept for the last table.
- name: apply | Run the role
  block:
    - name: apply | Choose its variables
      erlmcp.beam._otp_patch: {step: "{{ __otp_step }}"}
      when: __otp_step is not none
      register: __otp_chosen

    - name: apply | Include it
      ansible.builtin.include_role:
        name: "{{ __otp_role }}"
      vars: {__otp_spec: "{{ (__otp_patch if __otp_step is none else __otp_chosen).spec }}"}
  rescue:
    - name: apply | Note the failure
      erlmcp.beam._otp_patch:
        step: note_failure
        failure: "{{ otp_result if otp_result.failed | default(false) else ansible_failed_result }}"
