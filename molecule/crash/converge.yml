---
- name: Crash site.yml at every point
  ansible.builtin.import_playbook: erlmcp.beam.crash_test
  vars:
    crash_test_run: "{{ lookup('env', 'MOLECULE_SCENARIO_DIRECTORY') }}/site.yml"
    crash_test_verify: "{{ lookup('env', 'MOLECULE_SCENARIO_DIRECTORY') }}/recovered.yml"
