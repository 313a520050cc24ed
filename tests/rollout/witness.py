"""Watches a host during rollouts. `start [NODE...]` also publishes to those nodes; `report` ends it and prints JSON.

`lonely` declares a quorum queue whose only member is this node.
"""

import contextlib
import itertools
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pika

STOP, REPORT = Path("/run/witness.stop"), Path("/run/witness.json")
QUEUE = USER = "witness"
STREAM = "witness-stream"


def is_stopped_after(seconds):
    time.sleep(seconds)
    return STOP.exists()


def connect(node):
    credentials = pika.PlainCredentials(USER, USER)
    return pika.BlockingConnection(pika.ConnectionParameters(node, credentials=credentials, socket_timeout=5))


def watch_apt(seen):
    while not is_stopped_after(5):
        check = subprocess.run(
            ["apt-get", "-o", "DPkg::Lock::Timeout=120", "check"], capture_output=True, text=True, check=False
        )
        seen["apt_checks"] += 1
        if check.returncode:
            seen["apt_failures"].append(check.stderr)


def is_up(node):
    """A drained node does not listen, so it counts as down."""
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex((node, 5672)) == 0


def watch_nodes(nodes, seen):
    while not is_stopped_after(0.25):
        down = {node for node in nodes if not is_up(node)}
        seen["fewest_up"] = min(seen["fewest_up"], len(nodes) - len(down))
        seen["went_down"] = sorted({*seen["went_down"], *down})


def publish(nodes, confirmed):
    numbers, persistent = itertools.count(), pika.BasicProperties(delivery_mode=2)
    for node in itertools.cycle(nodes):
        with contextlib.suppress(pika.exceptions.AMQPError, OSError), connect(node) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            while not is_stopped_after(0.1):
                body = str(next(numbers)).encode()
                for queue in (QUEUE, STREAM):
                    channel.basic_publish("", queue, body, persistent, mandatory=True)
                    confirmed.add((queue, body))
        if is_stopped_after(0.1):
            return


def read_back(node):
    found = set()
    with connect(node) as connection:
        for queue, arguments in ((QUEUE, {}), (STREAM, {"x-stream-offset": "first"})):
            channel = connection.channel()
            channel.basic_qos(prefetch_count=500)
            deliveries = channel.consume(queue, arguments=arguments, inactivity_timeout=3)
            for method, _properties, body in itertools.takewhile(lambda one: one[0], deliveries):
                channel.basic_ack(method.delivery_tag)
                found.add((queue, body))
    return found


def watch(nodes):
    seen, confirmed = {"apt_checks": 0, "apt_failures": []}, set()
    jobs = [(watch_apt, (seen,))]
    if nodes:
        seen.update(fewest_up=len(nodes), went_down=[])
        jobs += [(watch_nodes, (nodes, seen)), (publish, (nodes, confirmed))]
    with ThreadPoolExecutor() as pool:
        for future in [pool.submit(job, *arguments) for job, arguments in jobs]:
            future.result()
    if nodes:
        seen.update(confirmed=len(confirmed), lost=len(confirmed - read_back(nodes[0])))
    REPORT.write_text(json.dumps(seen))


def start(nodes):
    if nodes:
        subprocess.run(["rabbitmqctl", "add_user", USER, USER], check=True)
        subprocess.run(["rabbitmqctl", "set_permissions", USER, ".*", ".*", ".*"], check=True)
        with connect(nodes[0]) as connection:
            for queue, kind in ((QUEUE, "quorum"), (STREAM, "stream"), ("plain", "classic")):
                connection.channel().queue_declare(queue, durable=True, arguments={"x-queue-type": kind})
    subprocess.run(["systemd-run", "--unit=witness", sys.executable, __file__, "watch", *nodes], check=True)


def lonely():
    with connect("localhost") as connection:
        arguments = {"x-queue-type": "quorum", "x-quorum-initial-group-size": 1}
        connection.channel().queue_declare("lonely", durable=True, arguments=arguments)


def report():
    STOP.touch()
    while subprocess.run(["systemctl", "is-active", "--quiet", "witness"], check=False).returncode == 0:
        time.sleep(0.5)
    print(json.dumps({**json.loads(REPORT.read_text()), "drained": not is_up("localhost")}))


if __name__ == "__main__":
    command, *names = sys.argv[1:]
    if command in ("report", "lonely"):
        {"report": report, "lonely": lonely}[command]()
    else:
        {"start": start, "watch": watch}[command](names)
