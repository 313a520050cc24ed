"""Jobs on one host share the epmd that the first of them started."""

import signal
import socket

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._host import epmd, processes

from ..support import processes_of, sh, until
from .support import ERL, VERSION, tool_of

GATE = 'os:cmd("until [ -e gate ]; do sleep 0.05; done"), halt()'


class Host:
    """Its epmd has a port of its own, and it and the nodes listen on loopback only."""

    def __init__(self, modules, runtime):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.modules, self.epmd = modules, runtime / "bin/epmd"
        self.env = {"ERL_EPMD_PORT": self.port, "ERL_EPMD_ADDRESS": "127.0.0.1", "HOME": modules.directory}

    def start(self, job, argv, **options):
        self.modules("session_backend", id=job, otp_version=VERSION)
        return self.modules("session_tool", session=job, name="t", argv=argv, _env=self.env, **options)

    def start_node(self, job, code="ok", **options):
        self.start(job, node(job, code), **options)
        until(lambda: f"name {job} " in self.names())

    def names(self):
        """Empty if no epmd answers."""
        return sh("sh", "-c", f"{self.epmd} -port {self.port} -names 2>/dev/null || true")


def node(name, code):
    return [*ERL, code, "-name", f"{name}@127.0.0.1", "-kernel", "inet_dist_use_interface", "{127,0,0,1}"]


@pytest.fixture
def host(modules, runtime):
    return Host(modules, runtime)


@pytest.mark.parametrize(
    "first_job",
    [
        "is cancelled",
        *(pytest.param(how, marks=pytest.mark.slow) for how in ("exits", "runs out of memory", "loses its supervisor")),
    ],
)
def test_one_jobs_end_leaves_anothers_node_reachable(host, modules, directory, first_job):
    grow = GATE.replace("halt()", "put(big, binary:copy(<<1>>, 300000000)), timer:sleep(infinity)")
    host.start_node("first", grow if first_job == "runs out of memory" else GATE, memory_limit="200MB")
    host.start_node("second")
    if first_job == "loses its supervisor":
        supervisor = processes.find(tool_of(modules, "first")["pid"]).parent
        processes.send(processes.identify(supervisor), signal.SIGKILL)
    elif first_job != "is cancelled":
        (directory / "gate").touch()
        until(lambda: tool_of(modules, "first")["state"] == "ended")
    modules("session_backend", id="first", state="absent")
    assert "name second " in host.names() and "name first " not in host.names()
    ping = node("third", "io:write(net_adm:ping('second@127.0.0.1')), halt()")
    assert host.start("third", ping, wait=True)["output"] == "pong"
    modules("session_backend", id="second", state="absent")
    assert not host.names() and not processes_of(directory)


@pytest.mark.slow
def test_epmd_stays_for_a_tool_that_has_yet_to_register_and_for_a_node_outside_sessions(host, modules, directory):
    host.start_node("first")
    host.start("second", ["sleep", "600"])
    modules("session_backend", id="first", state="absent")
    with socket.create_connection(("127.0.0.1", host.port)) as service:
        registration = b"x\0\1M\0\0\6\0\5\0\7service\0\0"  # ALIVE2_REQ: it lasts as long as the connection
        service.sendall(len(registration).to_bytes(2, "big") + registration)
        until(lambda: "name service " in host.names())
        modules("session_backend", id="second", state="absent")
        assert not modules("session_backend", state="cleaned")["changed"] and "name service " in host.names()
    assert modules("session_backend", state="cleaned", _check=True)["changed"] and host.names()
    assert modules("session_backend", state="cleaned")["changed"] and not host.names()


def test_an_epmd_that_is_silent_may_have_nodes_and_one_that_does_not_listen_has_none(monkeypatch):
    monkeypatch.setattr(epmd, "_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        assert epmd.may_have_nodes(port) and epmd.registered(port) is None
    assert not epmd.may_have_nodes(port) and epmd.registered(port) is None
