---
- name: Recover by running again
  ansible.builtin.import_playbook: site.yml

- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: Check that the service runs with the new settings
      ansible.builtin.assert:
        that: lookup('file', crash_test_work_dir + '/loaded.conf', errors='ignore') == 'port=8080'
        fail_msg: The service was never reloaded after a crash at {{ crash_test_point.label }}.
