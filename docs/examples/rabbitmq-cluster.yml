---
# A RabbitMQ cluster on Debian, from nothing and from then on. The hosts must reach each other by their short host names.
#   ansible-playbook -i inventory rabbitmq-cluster.yml -e @secrets.yml
# The inventory has otp_version. secrets.yml holds rabbitmq_cookie, a long random text.
- name: Make a RabbitMQ cluster
  hosts: "{{ target | default('all') }}"
  become: true
  gather_subset: ["!all", "!min", platform]
  vars:
    # Not ansible_play_hosts_all, which --limit shortens.
    nodes: "{{ query('ansible.builtin.inventory_hostnames', target | default('all')) }}"
  roles:
    # A new host just gets the runtime. Where RabbitMQ runs, another version or lock is rolled out.
    - role: erlmcp.beam.otp_rollout
      otp_rollout_preset: rabbitmq
      otp_provide_packages: true
      tags: [otp]
  tasks:
    - name: Create RabbitMQ's group
      ansible.builtin.group:
        name: rabbitmq
        system: true

    - name: Create its user, so that the cookie is in place for the first start
      ansible.builtin.user:
        name: rabbitmq
        group: rabbitmq
        system: true
        home: /var/lib/rabbitmq
        shell: /usr/sbin/nologin

    - name: Write the cookie
      ansible.builtin.copy:
        content: "{{ rabbitmq_cookie }}"
        dest: /var/lib/rabbitmq/.erlang.cookie
        owner: rabbitmq
        group: rabbitmq
        mode: "0400"
      no_log: true

    - name: Create the directory for the settings
      ansible.builtin.file:
        path: /etc/rabbitmq/conf.d
        state: directory
        mode: "0755"

    - name: Read the names of the nodes that are outside --limit # noqa: run-once[task]
      ansible.builtin.setup:
        gather_subset: ["!all", "!min", platform]
      delegate_to: "{{ item }}"
      delegate_facts: true
      loop: "{{ nodes | difference(ansible_play_hosts) }}"
      run_once: true

    - name: Name the cluster's nodes
      ansible.builtin.copy:
        content: |
          cluster_formation.peer_discovery_backend = classic_config
          {% for host in nodes %}
          cluster_formation.classic_config.nodes.{{ loop.index }} = rabbit@{{ hostvars[host].ansible_facts.hostname }}
          {% endfor %}
        dest: /etc/rabbitmq/conf.d/50-cluster.conf
        mode: "0644"

    - name: Install RabbitMQ, which needs no Erlang package now
      ansible.builtin.apt:
        name: rabbitmq-server
        update_cache: true
        cache_valid_time: 3600

    - name: Start it
      ansible.builtin.systemd_service:
        name: rabbitmq-server
        state: started

    - name: Wait until all nodes have joined
      ansible.builtin.command:
        argv: [rabbitmqctl, await_online_nodes, "{{ nodes | length }}"]
      changed_when: false
