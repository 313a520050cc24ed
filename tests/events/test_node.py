"""The guide's handler that delivers to a running Erlang node."""

import json
import socket
import subprocess

import pytest

from ..sessions.support import link_runtime
from ..support import ROOT, until
from ..support.ansible import environment

# It answers the first call with an error, so the event must come again.
SERVER = """
register(chat_events, self()),
Answer = fun(Reply) ->
    receive {'$gen_call', From, {erlmcp_event, Json}} ->
        ok = file:write_file("received", Json, [append]), gen_server:reply(From, Reply)
    end
end,
ok = file:write_file("ready", ""), Answer(busy), Answer(ok), timer:sleep(infinity).
"""


@pytest.mark.slow
@pytest.mark.compat
def test_an_event_is_delivered_once_the_node_has_answered(play, modules, home, directory):
    programs = link_runtime(home) / "bin"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        settings = {"HOME": str(directory), "ERL_EPMD_PORT": str(probe.getsockname()[1])}
    variables = {"node": "chat@127.0.0.1", "server": "chat_events", "erl": programs / "erl", "otp_home": home}
    play(ROOT / "docs/examples/notify-a-node.yml", vars={**variables, "node_environment": settings})

    def start(*argv):
        return subprocess.Popen(argv, cwd=directory, env=environment(directory, **settings), stdin=subprocess.DEVNULL)

    epmd = start(programs / "epmd", "-address", "127.0.0.1")
    until(lambda: start(programs / "epmd", "-names").wait() == 0)
    on_loopback = ("-start_epmd", "false", "-kernel", "inet_dist_use_interface", "{127,0,0,1}")
    node = start(programs / "erl", "-noinput", "-name", variables["node"], *on_loopback, "-eval", SERVER)
    try:
        until((directory / "ready").exists)
        modules("notification", name="deploy.finished", data={"by": "Zoë ☃"}, wait=True)
    finally:
        for process in (node, epmd):
            process.kill()
            process.wait()
    first, second = map(json.loads, (directory / "received").read_text().splitlines())
    assert first == second and (first["name"], first["data"]) == ("deploy.finished", {"by": "Zoë ☃"})
    counts = modules("notification_info")["handlers"]["node"]
    assert (counts["crashed"], counts["delivered"], counts["pending"]) == (1, 1, 0)
