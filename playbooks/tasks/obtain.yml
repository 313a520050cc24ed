---
# One round, in which one host of each platform obtains the runtime, unless an earlier round has.
- name: obtain | Get one runtime and its artifact
  block:
    - name: obtain | See whether it is this host's turn
      erlmcp.beam._otp_lock:
        step: prepare
        round: "{{ __otp_round }}"
      register: __otp_turn

    - name: obtain | Install it, without activating it
      ansible.builtin.include_role:
        name: erlmcp.beam.otp
      vars: {__otp_spec: "{{ __otp_turn.spec }}"}
      when: __otp_turn.obtain

    - name: obtain | Put its artifact in the cache
      erlmcp.beam._otp_lock:
        step: record
        installed: "{{ otp_result }}"
      vars: {__otp_spec: "{{ __otp_turn.spec }}"}
      when: __otp_turn.obtain

  rescue:
    - name: obtain | Leave it to another host
      erlmcp.beam._otp_lock:
        step: note_failure
        failure: "{{ otp_result if otp_result.failed | default(false) else ansible_failed_result }}"
