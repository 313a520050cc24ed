---
# Return a service to Debian's or Ubuntu's own Erlang, one host at a time. After a failure, run it again.
#   ansible-playbook -i inventory leave.yml
# For another service than RabbitMQ, set `service`. With --check it prints the plan.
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
      {{ (['erlang-base'] + relations.results[0].stdout | regex_findall('erlang-[a-z0-9-]+')
          | intersect(relations.results[1].stdout | regex_findall('erlang-[a-z0-9-]+'))) | unique | sort }}
    is_rabbitmq: "{{ service == 'rabbitmq-server' }}"
    exchange: >-
      {{ ['apt-get', '-o', 'DPkg::Lock::Timeout=300', '-o', 'Dir::Etc::PreferencesParts=' ~ scratch.path ~ '/pins',
          '--yes', 'install', 'erlmcp-erlang-'] + erlang_packages }}
  tasks:
    - name: Wait for the exchange that an earlier run began # noqa: command-instead-of-module
      ansible.builtin.command:
        argv: [systemctl, is-active, erlmcp-leave]
      register: earlier
      until: earlier.stdout != 'activating'
      retries: 600
      delay: 2
      check_mode: false
      changed_when: false
      failed_when: earlier.stdout == 'activating'

    - name: Refuse a host that has not finished its turn in a rollout
      erlmcp.beam.otp_info:
        home: "{{ otp_home | default(omit) }}"
      register: otp
      failed_when: otp is failed or otp.rollout.interrupted is not none

    - name: Read the packages
      ansible.builtin.package_facts:

    - name: Exchange them
      when: "'erlmcp-erlang' in ansible_facts.packages"
      block:
        - name: Make the plan, which changes nothing
          check_mode: false
          block:
            - name: Make a scratch directory
              ansible.builtin.tempfile: {state: directory, path: /run}
              register: scratch
              changed_when: false

            - name: Copy apt's pins, less the provided package's own, which rules out the distribution's Erlang
              ansible.builtin.shell: cp -rL /etc/apt/preferences.d pins && rm -f pins/erlmcp-erlang
              args: {chdir: "{{ scratch.path }}"}
              changed_when: false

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

            - name: Find the running units that stop with the service or with epmd
              ansible.builtin.shell: |
                set -f -o pipefail
                units="{{ service | quote }} epmd.socket epmd.service"
                until
                  before=$units
                  units=$(systemctl show --value -p Id,RequiredBy,RequisiteOf,BoundBy,ConsistsOf -- $units)
                  units=$(printf '%s\n' $units | sed -e 's/\x22//g' -e 's/[\][\]/\\/g' | sort -u) # It quotes some names.
                  [ "$units" = "$before" ]
                do :; done
                for unit in $units; do ! systemctl is-active --quiet -- "$unit" || printf '%s\n' "$unit"; done
              args: {executable: /bin/bash}
              register: units
              changed_when: false

            - name: Show the plan
              ansible.builtin.debug:
                msg: >-
                  {{ erlang_packages | join(', ') }} will replace erlmcp-erlang. These units will be stopped, and
                  started again: {{ units.stdout_lines | join(', ') or 'none' }}. Then our runtimes will be removed.

            - name: Refuse unless the cluster can do without this node
              when: is_rabbitmq and 'rabbitmq-server.service' in units.stdout_lines
              block:
                - name: Require that every member is in service, and that there is no partition
                  ansible.builtin.command: rabbitmqctl cluster_status --formatter json
                  register: status
                  changed_when: false
                  vars:
                    cluster: "{{ status.stdout | from_json }}"
                  failed_when: >-
                    status.rc != 0 or cluster.partitions | length > 0 or 'marked for maintenance' in status.stdout
                    or (cluster.disk_nodes + cluster.ram_nodes) | difference(cluster.running_nodes) | length > 0

                - name: Require a synchronised mirror of each mirrored queue, which `rabbitmqctl sync_queue` makes
                  ansible.builtin.command: rabbitmq-queues check_if_node_is_mirror_sync_critical
                  when: ansible_facts.packages['rabbitmq-server'][0].version is version('4', '<')
                  changed_when: false

                - name: Wait until each quorum has a member to spare
                  ansible.builtin.command: rabbitmq-upgrade await_online_quorum_plus_one
                  changed_when: false

        - name: Download, while the service still runs
          ansible.builtin.command:
            argv: "{{ exchange + ['--download-only'] }}"
          changed_when: false

        - name: Write the script of the exchange, which puts the node back in service however it ends
          ansible.builtin.copy:
            dest: "{{ scratch.path }}/exchange"
            mode: "0600"
            content: |
              {% set drains = is_rabbitmq and 'rabbitmq-server.service' in units.stdout_lines %}
              resume() {
                systemctl daemon-reload
                for unit in {{ units.stdout_lines | map('quote') | join(' ') }}; do
                  systemctl start -- "$unit" || failed=1
                done
                {{ 'rabbitmq-upgrade revive || failed=1' if drains else '' }}
              }
              failed=0
              {{ 'rabbitmq-upgrade drain &&' if drains else '' }}
                systemctl stop -- {{ service | quote }} &&
                { systemctl stop epmd.socket epmd.service || [ $? = 5 ]; } && # 5 means that there is no such unit.
                DEBIAN_FRONTEND=noninteractive {{ exchange | map('quote') | join(' ') }} || failed=1
              resume
              exit $failed

        - name: Run it as a unit, so that it outlives this run. `journalctl -u erlmcp-leave` has its output
          ansible.builtin.command:
            argv: [systemd-run, --unit=erlmcp-leave, --service-type=oneshot, --collect, sh, "{{ scratch.path }}/exchange"]
          changed_when: true

      always:
        - name: Remove the scratch directory
          ansible.builtin.file:
            path: "{{ scratch.path }}"
            state: absent
          when: scratch.path is defined
          check_mode: false
          changed_when: false

    - name: Start the service
      ansible.builtin.systemd_service:
        name: "{{ service }}"
        state: started

    - name: Confirm that the node is healthy, and put it back in service
      ansible.builtin.command: "{{ item }}"
      loop: [rabbitmq-diagnostics check_running, rabbitmq-diagnostics check_virtual_hosts, rabbitmq-upgrade revive]
      when: is_rabbitmq
      changed_when: false

    - name: Remove our runtimes
      erlmcp.beam.otp_attempt:
        home: "{{ otp_home | default(omit) }}"
        state: purged
      when: not ansible_check_mode # They are still in use then.
