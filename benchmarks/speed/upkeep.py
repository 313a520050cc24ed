"""Locks, rollouts and adoption."""

import collections
import itertools
import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor

from tests.rollout.test_rabbitmq import FIRST, FIXED, GUIDE, three_brokers
from tests.support.ansible import Playbooks
from tests.support.https import Server
from tests.support.installs import publish_prebuilt

from .bench import FORKS, INSTALL, timed

# What an operator would type on each node. A check of health may come too early, as ours may.
BARE = """
rabbitmq-upgrade -q drain
systemctl restart rabbitmq-server
until rabbitmq-diagnostics -q check_running; do sleep 0.2; done
rabbitmq-diagnostics -q check_alarms
rabbitmq-diagnostics -q check_virtual_hosts
rabbitmq-upgrade -q revive
"""
# From the first refused connection until connections are accepted again.
WATCH = """
import socket, time
def wait_until(accepts):
    while True:
        with socket.socket() as probe:
            if (probe.connect_ex(("127.0.0.1", 5672)) == 0) == accepts:
                return time.monotonic()
        time.sleep(0.05)
down = wait_until(False)
print(wait_until(True) - down)
"""


def locked(bench):
    """Nothing to do, with a lock file and without."""
    variables = bench.vars(bench.made_by("cold", "cold"))
    with_lock = {**variables, "otp_lock_file": bench.fresh("locked") / "otp.lock"}
    bench.play("erlmcp.beam.lock", vars=with_lock)

    def noop(given):
        assert bench.play(INSTALL, vars=given).count("changed") == 0

    return bench.in_turn(locked=lambda: timed(lambda: noop(with_lock)), unlocked=lambda: timed(lambda: noop(variables)))


def downloads(bench):
    """How often 20 cold hosts download a ready build, with the default methods. They are local, to reach the server."""
    directory = bench.fresh("downloads")
    hosts = {f"host{number}": {"ansible_connection": "local"} for number in range(20)}
    with Server(directory / "tls") as server:
        publish_prebuilt(server, directory, "25.2.3")
        variables = {"otp_version": "25.2.3", "otp_prebuilt_url": server.url, "otp_ca_path": server.ca}
        variables["otp_home"] = f"{directory}/{{{{ inventory_hostname }}}}"
        Playbooks(directory)(INSTALL, *FORKS, vars=variables, hosts=hosts)
        count = sum(request.path.endswith(".tar.gz") for request in server.requests)
    assert len(list(directory.glob("host*/current/bin/erl"))) == len(hosts)
    shutil.rmtree(directory)
    return {"downloads": count, "one_download": 1}


def outage(bench):
    """For how long each of three RabbitMQ nodes refuses clients: by hand, in an adoption, and in a rollout."""
    directory = bench.fresh("outage")
    with three_brokers(directory, Playbooks(directory)) as brokers:
        brokers.run(GUIDE, "--skip-tags=otp")

        def by_hand():
            for host in brokers.hosts:
                host.run("sh", "-ec", BARE)

        before = _outages(brokers.hosts, by_hand)
        adoption = _outages(brokers.hosts, lambda: brokers.roll(FIRST, otp_rollout_adopt=True))
        rollout = _outages(brokers.hosts, lambda: brokers.roll(FIXED))
        bare = before + _outages(brokers.hosts, by_hand)
    print(f"Seconds for each node: by hand {bare}, adoption {adoption}, rollout {rollout}")
    shutil.rmtree(directory)
    return {
        name: statistics.median(one) for name, one in {"bare": bare, "adoption": adoption, "rollout": rollout}.items()
    }


def killed_turn(bench):
    """For how long a RabbitMQ node refuses clients if the controller is killed during its turn, and if it is not."""
    directory, seconds = bench.fresh("killed"), collections.defaultdict(list)
    with three_brokers(directory, Playbooks(directory)) as brokers:
        brokers.run(GUIDE, "--skip-tags=otp")

        def turn(name, host, version, moment=None):
            roll, arguments = (brokers.roll_and_kill, (host, moment)) if moment else (brokers.roll, ())
            consent = {"otp_rollout_adopt": True, "otp_allow_downgrade": True}
            seconds[name] += _outages([host], lambda: roll(version, *arguments, f"--limit={host.name}", **consent))

        first, second, third = brokers.hosts
        turn("killed_in_exchange", first, FIRST, "exchange")
        turn("whole_adoption", second, FIRST)
        turn("killed_in_exchange", third, FIRST, "exchange")
        versions = itertools.cycle([FIXED, FIRST])
        for _round in range(3):
            turn("whole_turn", first, next(versions))
            turn("killed_in_drain", first, next(versions), "drain")
            turn("killed_in_restart", first, next(versions), "restart")
    print(f"Seconds for each turn: {dict(seconds)}")
    shutil.rmtree(directory)
    return {name: statistics.median(one) for name, one in seconds.items()}


def _outages(hosts, action):
    with ThreadPoolExecutor(len(hosts)) as pool:
        watches = [pool.submit(host.run, "timeout", "600", "python3", "-c", WATCH) for host in hosts]
        action()
        return [round(float(watch.result()), 2) for watch in watches]
