---
# Build a Mix project with our OTP on the host `builder`, and run it on the hosts `servers`, which have no Erlang.
#   ansible-playbook -i inventory release.yml -e otp_version=27.3.4.20 -e project=$PWD/shop -e app=shop
# It builds with the Elixir in otp_elixir_version, or else with the distribution's.
- name: Build the release
  hosts: builder
  become: true
  gather_facts: false
  vars:
    companions: "{{ otp_result.path | dirname }}/companions"
  roles:
    - role: erlmcp.beam.otp
      otp_provide_packages: true
      otp_require: [bundling]
  tasks:
    - name: Look for an Elixir that the role has installed for this OTP
      ansible.builtin.stat:
        path: "{{ companions }}/elixir-otp-{{ otp_result.version.split('.')[0] }}"
      register: own_elixir

    - name: Install the distribution's Elixir, which needs no Erlang package now
      ansible.builtin.apt:
        name: elixir
        update_cache: true
        cache_valid_time: 3600
      when: not own_elixir.stat.exists

    - name: Copy the project
      ansible.builtin.copy:
        src: "{{ project }}/"
        dest: /srv/build/{{ app }}/
        mode: preserve

    - name: Build
      ansible.builtin.command:
        argv: ["{{ mix }}", release, --overwrite, --path, "../{{ app }}-{{ otp_result.version }}"]
        chdir: /srv/build/{{ app }}
      vars:
        mix: "{{ companions ~ '/bin/mix' if own_elixir.stat.exists else '/usr/bin/mix' }}"
      environment: {MIX_ENV: prod, LC_ALL: C.UTF-8}
      changed_when: true

    - name: Pack # noqa: command-instead-of-module
      ansible.builtin.command:
        argv: [tar, -czf, "../{{ app }}.tar.gz", .]
        chdir: /srv/build/{{ app }}-{{ otp_result.version }}
      changed_when: true

    - name: Fetch the release
      ansible.builtin.fetch:
        src: /srv/build/{{ app }}.tar.gz
        dest: "{{ project }}.tar.gz"
        flat: true
      become: false

- name: Run the release
  hosts: servers
  become: true
  gather_facts: false
  serial: 1 # The play ends at the first host that fails.
  vars:
    directory: /opt/{{ app }}/releases/{{ tarball.stat.checksum[:12] }}
  tasks:
    - name: Read the release's checksum, which names its directory
      ansible.builtin.stat:
        path: "{{ project }}.tar.gz"
      delegate_to: localhost
      become: false
      register: tarball

    - name: Create its user
      ansible.builtin.user:
        name: "{{ app }}"
        system: true
        create_home: false

    - name: Create its directory, closed to other users since it holds the cookie
      ansible.builtin.file:
        path: "{{ directory }}"
        state: directory
        group: "{{ app }}"
        mode: "0750"

    - name: Unpack beside the running release
      ansible.builtin.unarchive:
        src: "{{ project }}.tar.gz"
        dest: "{{ directory }}"
        extra_opts: [--no-overwrite-dir]

    - name: Write the unit
      ansible.builtin.copy:
        content: |
          [Service]
          ExecStart=/opt/{{ app }}/current/bin/{{ app }} start
          User={{ app }}
          RuntimeDirectory={{ app }}
          Environment=RELEASE_TMP=/run/{{ app }} HOME=/run/{{ app }} LC_ALL=C.UTF-8
          [Install]
          WantedBy=multi-user.target
        dest: /etc/systemd/system/{{ app }}.service
        mode: "0644"

    - name: Read which release was last seen to be healthy
      ansible.builtin.stat:
        path: /opt/{{ app }}/healthy
      register: healthy

    - name: Switch, and go back if the application does not stay up
      block:
        - name: Point at the new release
          ansible.builtin.file:
            path: /opt/{{ app }}/current
            src: "{{ directory }}"
            state: link
            follow: false

        - name: Restart it
          ansible.builtin.systemd_service: &restart
            name: "{{ app }}"
            state: restarted
            enabled: true
            daemon_reload: true

        - name: Wait until the application has run for 10 seconds # Ask your own health check here too.
          ansible.builtin.command:
            argv:
              - "{{ directory }}/bin/{{ app }}"
              - rpc
              - >-
                true = List.keymember?(Application.started_applications(), :{{ app }}, 0)
                and elem(:erlang.statistics(:wall_clock), 0) > 10_000
          environment: {LC_ALL: C.UTF-8}
          register: answer
          until: answer is succeeded
          retries: "{{ health_retries | default(30) }}"
          delay: 2
          changed_when: false

        - name: Note that it is healthy
          ansible.builtin.file:
            path: /opt/{{ app }}/healthy
            src: "{{ directory }}"
            state: link
            follow: false

      rescue:
        - name: Go back
          when: healthy.stat.exists
          block:
            - name: Point at the healthy release
              ansible.builtin.file:
                path: /opt/{{ app }}/current
                src: "{{ healthy.stat.lnk_source }}"
                state: link
                follow: false

            - name: Restart that one
              ansible.builtin.systemd_service: *restart

        - name: Stop here
          ansible.builtin.fail:
            msg: The new release did not stay up. Read `journalctl -u {{ app }}`.
