---
# Return a service to Debian's or Ubuntu's own Erlang, one host at a time. After a failure, run it again.
#   ansible-playbook -i inventory leave.yml
# For another service than RabbitMQ, set `service`.
- name: Go back to the distribution's Erlang
  hosts: "{{ target | default('all') }}"
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  vars:
    service: rabbitmq-server
    # Those that the provided package stands for, and that others need. Left to itself, apt would remove the others.
    erlang_packages: >-
      {{ ['erlang-base'] + relations.results[0].stdout | regex_findall('erlang-[a-z0-9-]+')
         | intersect(relations.results[1].stdout | regex_findall('erlang-[a-z0-9-]+')) }}
    is_rabbitmq: "{{ service == 'rabbitmq-server' }}"
    exchange: "{{ ['apt-get', '-o', 'DPkg::Lock::Timeout=300', '--yes', 'install', 'erlmcp-erlang-'] + erlang_packages }}"
  tasks:
    - name: Read the packages
      ansible.builtin.package_facts:

    - name: Exchange them
      when: "'erlmcp-erlang' in ansible_facts.packages"
      block:
        - name: Read what it provides, and what all packages need
          ansible.builtin.command:
            argv: "{{ ['dpkg-query', '--show', '--showformat'] + item }}"
            expand_argument_vars: false
          loop: [["${Provides}", erlmcp-erlang], ["${Depends}, "]]
          register: relations
          changed_when: false

        - name: Refuse if apt would remove anything but the provided package
          ansible.builtin.command:
            argv: "{{ exchange + ['--simulate'] }}"
          register: trial
          changed_when: false
          failed_when: trial.rc != 0 or trial.stdout_lines | select('match', 'Remv ') | length != 1

        - name: Download, while the service still runs
          ansible.builtin.command:
            argv: "{{ exchange + ['--download-only'] }}"
          changed_when: false

        - name: See whether it runs # noqa: command-instead-of-module
          ansible.builtin.command:
            argv: [systemctl, is-active, "{{ service }}"]
          register: unit
          changed_when: false
          failed_when: false

        - name: Wait until the cluster can do without this node, and drain it
          ansible.builtin.command: rabbitmq-upgrade {{ item }}
          loop: [await_online_quorum_plus_one, drain]
          when: is_rabbitmq and unit.rc == 0
          changed_when: true

        - name: Stop the service and our epmd
          ansible.builtin.systemd_service:
            name: "{{ item }}"
            state: stopped
          loop: ["{{ service }}", epmd.socket, epmd.service]

        - name: Install the distribution's Erlang in place of the provided package
          ansible.builtin.command:
            argv: "{{ exchange }}"
          environment: {DEBIAN_FRONTEND: noninteractive}
          changed_when: true

    - name: Start the service
      ansible.builtin.systemd_service:
        name: "{{ service }}"
        state: started
        daemon_reload: true

    - name: Confirm that the node is healthy, and put it back in service
      ansible.builtin.command: "{{ item }}"
      loop: [rabbitmq-diagnostics check_running, rabbitmq-diagnostics check_virtual_hosts, rabbitmq-upgrade revive]
      when: is_rabbitmq
      changed_when: false

    - name: Remove our runtimes
      erlmcp.beam.otp_attempt:
        home: "{{ otp_home | default(omit) }}"
        state: purged
