---
# ansible-playbook erlmcp.beam.crash_test -e crash_test_run=site.yml -e crash_test_verify=verify.yml
# The variables are described in docs/crash-testing.md.
- name: Crash-test a playbook
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Crash the run at each point, and verify what is left
      erlmcp.beam._crash_sweep:
