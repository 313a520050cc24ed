---
- name: Put the cluster under load
  hosts: all
  become: true
  gather_facts: false
  tasks:
    - name: Install the client library
      ansible.builtin.apt:
        name: python3-pika

    - name: Copy the witness
      ansible.builtin.copy:
        src: witness.py
        dest: /root/witness.py
        mode: "0644"

    - name: Watch apt on each host, and publish from the first
      ansible.builtin.command:
        argv: "{{ ['python3', '/root/witness.py', 'start'] + nodes }}"
      vars:
        nodes: "{{ ansible_play_hosts_all if inventory_hostname == ansible_play_hosts_all[0] else [] }}"
      changed_when: true

- name: Begin a rollout, which is first refused and then killed
  hosts: all
  become: true
  gather_facts: false
  vars:
    runtime: "{{ next_otp }}"
    is_first: "{{ inventory_hostname == ansible_play_hosts_all[0] }}"
  tasks:
    - name: Declare a queue that has one member
      ansible.builtin.command: python3 /root/witness.py lonely
      when: is_first
      changed_when: true

    - name: Roll out, and note the failure
      ansible.builtin.include_tasks: tasks/attempt.yml

    - name: Check that the refusal names it
      ansible.builtin.assert:
        that:
          - failure.error == 'unsafe'
          - failure.msg is search('fewer than 3 members.*lonely')
      when: is_first

    - name: Delete that queue
      ansible.builtin.command: rabbitmqctl delete_queue lonely
      when: is_first
      changed_when: true

    - name: Roll out, with a kill between the drain command and the switch
      ansible.builtin.include_tasks:
        file: tasks/attempt.yml
        apply:
          environment: {FIRST_PHASE: EXECUTION, FIRST_CRASH_TARGET: "service:drain-done"}

    - name: Read whether the node is drained
      ansible.builtin.command: rabbitmqctl eval 'rabbit_maintenance:is_being_drained_local_read(node()).'
      register: drained
      changed_when: false

    - name: Check that the kill has left the first node drained, and no other
      ansible.builtin.assert:
        that:
          - failure.error == ('worker_crashed' if is_first else 'none')
          - drained.stdout | bool == is_first

# This fails if the drained node is rolled back.
- name: Run the rollout again
  ansible.builtin.import_playbook: erlmcp.beam.rollout
  vars:
    ansible_become: true
    otp_rollout_preset: rabbitmq
    otp_version: "{{ next_otp.version }}"
    otp_methods: "{{ next_otp.methods }}"

- name: Note what runs now
  hosts: all
  become: true
  gather_facts: false
  tasks:
    - name: Read the broker's process # noqa: command-instead-of-module
      ansible.builtin.command: systemctl show --value --property=InvocationID rabbitmq-server
      register: upgraded
      changed_when: false

- name: Try an OTP that this RabbitMQ does not support
  hosts: all
  become: true
  gather_facts: false
  tasks:
    - name: Roll out, and note the failure
      ansible.builtin.include_tasks: tasks/attempt.yml
      vars: {runtime: "{{ incompatible_otp }}"}

    - name: Check that every host refused it
      ansible.builtin.assert:
        that:
          - failure.error == 'incompatible'
          - "'supports OTP 26.2 to 27.x' in failure.msg"
          - failure.msg is search('rabbitmq-server .*erlang-')

- name: Try an OTP on which RabbitMQ cannot start
  hosts: all
  become: true
  gather_facts: false
  tasks:
    - name: Roll out, and note the failure
      ansible.builtin.include_tasks: tasks/attempt.yml
      vars: {runtime: "{{ unhealthy_otp }}"}

    - name: Read the broker's process # noqa: command-instead-of-module
      ansible.builtin.command: systemctl show --value --property=InvocationID rabbitmq-server
      register: afterwards
      changed_when: false

    - name: Check that the first node was rolled back, and the others never restarted
      vars:
        is_first: "{{ inventory_hostname == ansible_play_hosts_all[0] }}"
      ansible.builtin.assert:
        that:
          - failure.error == ('rolled_back' if is_first else 'none')
          - (afterwards.stdout != upgraded.stdout) == is_first
