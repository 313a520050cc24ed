---
# With this include, `run_once` falls on the first host that the role's `when` lets in, and not on one that skips it.
- name: Roll out
  ansible.builtin.include_tasks: rollout.yml
