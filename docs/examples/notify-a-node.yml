---
# Deliver events to a gen_server in a running Erlang or Elixir node, which needs this clause:
#   handle_call({erlmcp_event, Json}, _From, State) -> ..., {reply, ok, State}.
#   ansible-playbook -i hosts -b notify-a-node.yml -e node=chat@127.0.0.1 -e server=chat_events
- name: Tell a running node of events
  hosts: all
  gather_facts: false
  vars:
    erl: "{{ otp_home | default('/opt/erlmcp', true) }}/current/bin/erl"
    # The cookie is read from .erlang.cookie in this HOME, and so is never on a command line.
    node_environment: {HOME: /var/lib/chat}
    deliver: >-
      {ok, Json} = file:read_line(standard_io),
      ok = gen_server:call({'{{ server }}', '{{ node }}'}, {erlmcp_event, list_to_binary(Json)}, 30000),
      halt().
  tasks:
    - name: Call the server with each event, until it answers ok
      erlmcp.beam.notification_handler:
        name: node
        events: [session.*, tool.exited, deploy.*]
        # This VM opens no port and starts no epmd. For a node with a short name, use -sname.
        argv: ["{{ erl }}", -noshell, -name, erlmcp_events@127.0.0.1, -dist_listen, "false", -start_epmd, "false",
               -eval, "{{ deliver }}"]
        environment: "{{ node_environment | combine({'ERL_CRASH_DUMP_SECONDS': '0'}) }}"
        home: "{{ otp_home | default(omit) }}"
