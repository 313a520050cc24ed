"""The cases in which Ansible's own cost is the most of it."""

import shutil
import time

from ansible_collections.erlmcp.beam.plugins.module_utils._core.files import read_note
from ansible_collections.erlmcp.beam.plugins.module_utils._host import processes

from tests.support import sh
from tests.support.ssh import ssh_hosts

from .bench import FORKS, INSTALL, PING, timed


def noop(bench):
    return bench.in_turn(noop=_noop(bench, bench.made_by("cold", "cold")), ping=_ping(bench))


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
    """An install from the cache; the least that any installer must do; and an install whose worker is killed."""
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

    return bench.in_turn(cached=lambda: install(False), floor=floor, killed=lambda: install(True))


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
