---
- name: patch | Ask what the plan needs to know
  erlmcp.beam._otp_patch: {step: ask}

- name: patch | Plan # noqa: run-once[task]
  erlmcp.beam._otp_patch: {step: plan}
  register: __otp_plan
  run_once: true

- name: patch | Apply the plan
  ansible.builtin.include_tasks: apply.yml
  when: __otp_plan.applies
