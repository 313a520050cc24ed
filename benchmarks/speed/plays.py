"""The cases in which Ansible's own cost is the most of it."""

import contextlib
import functools
import http.server
import shutil
import threading
import time
from pathlib import Path

from ansible_collections.erlmcp.beam.plugins.module_utils._core.files import read_note
from ansible_collections.erlmcp.beam.plugins.module_utils._host import processes

from tests.support import sh
from tests.support.ssh import ssh_hosts

from .bench import FORKS, INSTALL, PING, timed

PLAIN = Path(__file__).with_name("plain.yml")


def noop(bench):
    home = bench.fresh("plain")
    with _plain(bench) as plain:
        plain(home)
        ours = _noop(bench, bench.made_by("cold", "cold"))
        return bench.in_turn(noop=ours, ping=_ping(bench), plain_noop=lambda: plain(home, changes=0))


def noop_ssh(bench):
    directory = bench.fresh("noop-ssh")
    home = f"{directory}/{{{{ inventory_hostname }}}}"
    bench.made_by("cold", "cache")
    with ssh_hosts(directory, 20) as hosts:
        inventory = {host.name: host.vars for host in hosts}
        bench.play(INSTALL, *FORKS, vars=bench.vars(home, otp_methods=["cache"]), hosts=inventory)
        figures = bench.in_turn(noop_ssh=_noop(bench, home, inventory), ping_ssh=_ping(bench, inventory))
    shutil.rmtree(directory)
    return figures


def cached(bench):
    """An install from the cache; the least that any installer must do; a plain playbook; and a killed worker."""
    (artifact,) = bench.made_by("cold", "cache/artifacts").iterdir()

    def install(kill):
        home = bench.fresh("cached")
        began = time.monotonic()
        process = bench.play.start(INSTALL, vars=bench.vars(home, otp_methods=["cache"]))
        while kill and process.poll() is None and not _kill_worker(home):
            time.sleep(0.01)
        played = bench.play.result(process)
        assert played.code == 0 and played.count("rescued") == kill, played.output
        return time.monotonic() - began

    def floor():
        home = bench.fresh("cached")
        return timed(lambda: (bench.play(PING), sh("tar", "xf", artifact, "-C", home), sh("sync")))

    with _plain(bench) as plain:
        return bench.in_turn(
            cached=lambda: install(False),
            floor=floor,
            plain=lambda: plain(bench.fresh("cached")),
            killed=lambda: install(True),
        )


@contextlib.contextmanager
def _plain(bench):
    """Yield a function that times the plain playbook, which downloads our artifact from a server on loopback."""
    (artifact,) = bench.made_by("cold", "cache/artifacts").iterdir()

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_args):
            pass

    def run(home, changes=5):
        began = time.monotonic()
        played = bench.play(PLAIN, vars={"home": home, "url": f"http://127.0.0.1:{server.server_port}/{artifact.name}"})
        assert played.count("changed") == changes, played.output
        return time.monotonic() - began

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=artifact.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield run
        server.shutdown()


def _ping(bench, hosts=None):
    return lambda: timed(lambda: bench.play(PING, *FORKS, hosts=hosts))


def _noop(bench, home, hosts=None):
    def run():
        played = bench.play(INSTALL, *FORKS, vars=bench.vars(home), hosts=hosts)
        assert played.count("changed") == 0, played.output

    return lambda: timed(run)


def _kill_worker(home):
    """Kill the process that unpacks, once it has begun to write."""
    if not any(home.glob("store/*/lib")):
        return False
    for note in home.glob("run/**/job-*/status"):
        supervisor = read_note(note).get("supervisor")
        if processes.is_alive(supervisor) and (workers := processes.descendants(supervisor[0])):
            processes.send(workers[0].identity(), 9)
            return True
    return False
