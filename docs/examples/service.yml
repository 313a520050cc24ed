---
# A service of your own on our OTP. Run it again after any change of the version or the lock: that is a safe rollout.
#   ansible-playbook -i inventory service.yml
# The inventory has otp_version, and otp_rollout_service: chat.
- name: Run the chat service
  hosts: all
  become: true
  gather_facts: false
  vars:
    programs: "{{ otp_home | default('/opt/erlmcp', true) }}/current/bin"
  roles:
    - erlmcp.beam.otp_rollout
  tasks:
    - name: Create its user
      ansible.builtin.user:
        name: chat
        system: true
        home: /var/lib/chat

    - name: Install the program, which answers each connection with a greeting
      ansible.builtin.copy:
        dest: /usr/local/lib/chat.escript
        mode: "0644"
        content: |
          #!/usr/bin/env escript
          main(_) ->
              {ok, Listener} = gen_tcp:listen(4040, [{ip, loopback}, {reuseaddr, true}]),
              serve(Listener).

          serve(Listener) ->
              {ok, Client} = gen_tcp:accept(Listener),
              gen_tcp:send(Client, ["Hello from ", code:root_dir(), "\n"]),
              gen_tcp:close(Client),
              serve(Listener).

    - name: Install its unit, which starts whichever OTP is active
      ansible.builtin.copy:
        dest: /etc/systemd/system/chat.service
        mode: "0644"
        content: |
          [Unit]
          Description=Chat
          After=network.target

          [Service]
          User=chat
          Environment=PATH={{ programs }}:/usr/bin:/bin
          ExecStart={{ programs }}/escript /usr/local/lib/chat.escript
          Restart=on-failure

          [Install]
          WantedBy=multi-user.target

    - name: Start it
      ansible.builtin.systemd_service:
        name: chat
        state: started
        enabled: true
        daemon_reload: true
