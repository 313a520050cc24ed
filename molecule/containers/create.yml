---
- name: Create the containers
  hosts: containers
  gather_facts: false
  tasks:
    - name: Create a container
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", "{{ playbook_dir }}/containers.py", create, "{{ inventory_hostname }}", "{{ image }}"]
      delegate_to: localhost
      changed_when: true
