---
# The fixed playbook of docs/tools/crash-testing.md. The "service" is a file that holds the settings it last loaded.
- name: Configure the service
  hosts: all
  gather_facts: false
  tasks:
    - name: Write the settings
      ansible.builtin.copy:
        content: "port=8080\n"
        dest: "{{ crash_test_work_dir }}/app.conf"
        mode: "0644"

    - name: Check that the service has these settings
      ansible.builtin.command: cmp app.conf loaded.conf
      args:
        chdir: "{{ crash_test_work_dir }}"
      register: loaded
      changed_when: loaded.rc != 0
      failed_when: false
      notify: Reload the service

  handlers:
    - name: Reload the service
      ansible.builtin.command: cp app.conf loaded.conf
      args:
        chdir: "{{ crash_test_work_dir }}"
      changed_when: true
