"""Real RabbitMQ over SSH, with a controller that dies, and with what Debian 12's 3.10 has: mirrors and Mnesia."""

import json

import pytest

from ..support import ROOT, until
from .test_rabbitmq import FIRST, FIXED, GUIDE, three_brokers

pytestmark = pytest.mark.extended
BACKLOG = 1000
MIRRORED = {"ha-mode": "all", "ha-sync-mode": "manual", "ha-promote-on-shutdown": "always"}
PUBLISH = f"""
import pika
channel = pika.BlockingConnection().channel()
channel.confirm_delivery()
for name in ("orders", "mail", "logs"):  # With several on one node, a rebalance would move some.
    channel.queue_declare(name, durable=True)
    for number in range({BACKLOG}):
        channel.basic_publish("", name, b"x", pika.BasicProperties(delivery_mode=2))
"""


@pytest.mark.parametrize("moment", ["drain", "restart", "exchange"])
def test_a_node_returns_to_service_after_the_controller_is_killed(directory, play, moment):
    with three_brokers(directory, play) as brokers:
        brokers.run(GUIDE, "--skip-tags=otp")
        if moment != "exchange":
            brokers.roll(FIRST, otp_rollout_adopt=True)
        before, first = brokers.runtimes(), brokers.hosts[0]
        brokers.roll_and_kill(FIXED, first, moment, otp_rollout_adopt=True)
        first.run("rabbitmq-diagnostics", "check_port_listener", "5672")
        assert brokers.runtimes() == [FIXED, *before[1:]]
        assert "marked for maintenance" not in first.run("rabbitmqctl", "cluster_status")
        first.run("apt-get", "check")


@pytest.fixture
def old_brokers(directory, play):
    with three_brokers(directory, play, "bookworm") as brokers:
        brokers.run(GUIDE, "--skip-tags=otp")
        assert brokers.hosts[0].run("rabbitmqctl", "version").startswith("3.10.")
        yield brokers


def backlogs(host):
    listed = json.loads(host.run("rabbitmqctl", "list_queues", "name", "messages", "--formatter", "json"))
    return {queue["name"]: queue["messages"] for queue in listed}


def test_mirrored_queues_keep_their_backlog(old_brokers):
    brokers, (first, *_others, last) = old_brokers, old_brokers.hosts
    first.run("rabbitmqctl", "set_policy", "mirrored", ".*", json.dumps(MIRRORED))
    first.run("apt-get", "install", "-y", "python3-pika")
    first.run("python3", "-c", PUBLISH)
    full = dict.fromkeys(("orders", "mail", "logs"), BACKLOG)
    until(lambda: backlogs(first) == full)

    # Each restart empties that node's mirrors, so the last node ends up with the only full copies.
    stopped = brokers.roll("25.2.8", fails=None, otp_rollout_adopt=True, otp_rollout_timeout=30)
    assert backlogs(first) == full
    assert "have no synchronised mirror" in stopped and "rabbitmqctl sync_queue --vhost / " in stopped, stopped
    assert brokers.runtimes() == ["25.2.8", "25.2.8", "Debian's"]
    assert "no synchronised mirror" in brokers.roll("25.2.8", "--check", fails=True, otp_rollout_adopt=True)

    for name in full:
        last.run("rabbitmqctl", "sync_queue", "--vhost", "/", name)
    brokers.roll("25.2.8", otp_rollout_adopt=True)
    assert brokers.runtimes() == ["25.2.8"] * 3
    until(lambda: backlogs(first) == full, 20)

    brokers.run(ROOT / "docs/examples/leave.yml", fails=True)  # It stops in the same way.
    until(lambda: backlogs(first) == full, 20)


def test_no_node_goes_down_while_a_member_is_down_or_the_cluster_is_partitioned(old_brokers):
    brokers, (first, _second, last) = old_brokers, old_brokers.hosts
    quickly = {"otp_rollout_adopt": True, "otp_rollout_timeout": 10}
    last.run("rabbitmqctl", "stop_app")
    assert f"The rollout stopped at {last.name}." in brokers.roll("25.2.8", fails=True, **quickly)  # It goes first.
    without_it = f"--limit=!{last.name}"
    assert "down or drained: rabbit@host3" in brokers.roll("25.2.8", without_it, fails=None, **quickly)
    last.run("rabbitmqctl", "start_app")

    # The nodes meet again at once, but Mnesia does not heal by itself.
    last.run("rabbitmqctl", "eval", "[erlang:disconnect_node(Node) || Node <- nodes()].")
    until(lambda: json.loads(first.run("rabbitmqctl", "cluster_status", "--formatter", "json"))["partitions"])
    assert "The cluster is partitioned" in brokers.roll("25.2.8", fails=None, **quickly)
    assert brokers.runtimes() == ["Debian's"] * 3
