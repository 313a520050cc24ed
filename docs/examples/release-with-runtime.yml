---
# Deploy a Mix release that has no ERTS together with the OTP that it was built on, with a way back for both.
#   ansible-playbook -i inventory release-with-runtime.yml -e otp_version=27.3.4.20 -e app=shop -e tarball=shop.tar.gz
# Each build goes into a directory that is named after its OTP, and the unit starts the one for the active OTP. So the
# rollout's one switch moves both, and so does its rollback. A build for an OTP that has one already is not deployed.
- name: Deploy a release together with its runtime
  hosts: all
  become: true
  gather_facts: false
  vars:
    directory: /srv/{{ app }}/otp-{{ otp_version }}
  pre_tasks:
    - name: Create its user
      ansible.builtin.user:
        name: "{{ app }}"
        system: true
        create_home: false

    - name: Look for this build
      ansible.builtin.stat:
        path: "{{ directory }}"
      register: deployed

    - name: Unpack it beside the running release, whole or not at all
      when: not deployed.stat.exists
      block:
        - name: Create a directory, closed to other users since it will hold the cookie
          ansible.builtin.file:
            path: "{{ directory }}.new"
            state: directory
            group: "{{ app }}"
            mode: "0750"

        - name: Unpack
          ansible.builtin.unarchive:
            src: "{{ tarball }}"
            dest: "{{ directory }}.new"
            extra_opts: [--no-overwrite-dir, --no-same-owner]

        - name: Give it its name
          ansible.builtin.command:
            argv: [mv, "{{ directory }}.new", "{{ directory }}"]
            creates: "{{ directory }}"

    - name: Write the script that starts the build for the active OTP
      ansible.builtin.copy:
        content: |
          #!/bin/sh -e
          otp=$(realpath /opt/erlmcp/current)
          PATH=$otp/bin:$PATH
          exec "/srv/{{ app }}/otp-$(cat "$otp"/lib/erlang/releases/*/OTP_VERSION)/bin/{{ app }}" start
        dest: /srv/{{ app }}/start
        mode: "0755"

    - name: Write the unit
      ansible.builtin.copy:
        content: |
          [Service]
          ExecStart=/srv/{{ app }}/start
          User={{ app }}
          RuntimeDirectory={{ app }}
          Environment=RELEASE_TMP=/run/{{ app }} HOME=/run/{{ app }} LC_ALL=C.UTF-8
          EnvironmentFile=-/etc/default/{{ app }}
          [Install]
          WantedBy=multi-user.target
        dest: /etc/systemd/system/{{ app }}.service
        mode: "0644"

    - name: Have systemd read it
      ansible.builtin.systemd_service:
        daemon_reload: true

  roles:
    - role: erlmcp.beam.otp_rollout
      otp_rollout_service: "{{ app }}"
      # The rollout cannot follow the script, and would otherwise judge the new OTP by the release that runs now.
      otp_rollout_allow_incompatible: true

  tasks:
    - name: Start it on a new host
      ansible.builtin.systemd_service:
        name: "{{ app }}"
        state: started
        enabled: true
