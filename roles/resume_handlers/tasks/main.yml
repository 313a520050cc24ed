---
- name: Resume handlers
  tags: [always]  # Handlers ignore tags too.
  block:
    - name: Notify the handlers that an earlier run left pending
      ansible.builtin.debug:
        msg: "Pending: {{ __resume_handlers_pending | join(', ') or 'none' }}"
      vars:
        __resume_handlers_pending: "{{ query('erlmcp.beam._handlers', 'pending') }}"
      changed_when: __resume_handlers_pending | length > 0
      notify: "{{ __resume_handlers_pending }}"

    - name: Check that the whole journal could be read
      ansible.builtin.fail:
        msg: "{{ __resume_handlers_problems | join(' ') }}"
      vars:
        __resume_handlers_problems: "{{ query('erlmcp.beam._handlers', 'problems') }}"
      when: __resume_handlers_problems | length > 0

  rescue:
    - name: Run this play's own handlers, which the failure would otherwise lose
      ansible.builtin.meta: flush_handlers

    - name: Fail, since a handler may be lost
      ansible.builtin.fail:
        msg: "{{ ansible_failed_result.msg }}"
