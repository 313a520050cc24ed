---
- name: Destroy the containers
  hosts: containers
  gather_facts: false
  tasks:
    - name: Destroy a container
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", "{{ playbook_dir }}/containers.py", destroy, "{{ inventory_hostname }}"]
      delegate_to: localhost
      changed_when: true
