---
# ansible-playbook erlmcp.beam.crash_test -e crash_test_run=site.yml -e crash_test_image=my-debian-systemd
# The variables are described in docs/reference/crash-test.md.
- name: Crash-test a playbook
  hosts: "{{ lookup('erlmcp.beam._crash_controller') }}"
  gather_facts: false
  tasks:
    - name: Crash the run at each point, and check what is left
      erlmcp.beam._crash_sweep:
      tags: [always]  # The caller's tags are for the playbook under test.
