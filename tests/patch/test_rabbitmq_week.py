"""A week of nightly runs, as cron starts them, on three real RabbitMQ nodes with a client that publishes."""

import json

import pytest

from ..audit.feeds import between, record, write
from ..audit.test_reports import OLDER_ONES
from ..lock.conftest import LOCK, entries
from ..rollout.support import publish
from ..rollout.test_rabbitmq import FIRST, FIXED, GUIDE, UNHEALTHY, three_brokers
from ..support import until
from ..support.ansible import Playbooks, said
from .conftest import PATCH, last_table

BETTER, LAST = "27.3.4.100", "27.3.4.101"


@pytest.mark.extended
def test_a_week_of_nights(directory, play):
    lock, elsewhere = directory / "otp.lock", directory / "elsewhere"
    elsewhere.mkdir()
    # Cron starts it in another directory, with no terminal, and it finds the lock file beside the inventory.
    cron = Playbooks(directory, prefix=["setsid", "--wait", "env", "-C", elsewhere])
    with three_brokers(directory, play) as brokers:
        first, _second, last = brokers.hosts
        for version in (BETTER, LAST):
            publish(directory / "builds", version, directory / "debian/usr/lib/erlang")
        brokers.run(GUIDE, "--skip-tags=otp")
        brokers.roll(FIRST, otp_rollout_adopt=True)
        brokers.variables.update(otp_version="27.x", otp_lock_file="otp.lock", otp_rollout_timeout=120)
        brokers.run(LOCK)
        first_lock = lock.read_text()

        def night(fixed_in, *releases):
            """Return the exit status, each host's result and the output."""
            feed = write(directory / "feed", record("CVE-2030-0001", 9.8, between("27.0", fixed_in)))
            with (directory / "feed/otp_versions.table").open("a") as table:
                table.writelines(f"OTP-{one} : erts-15.2.7 :\n" for one in releases)
            variables = {**brokers.variables, "otp_audit_sources": [feed], "otp_audit_ignore": OLDER_ONES}
            played = cron.result(cron.start(PATCH, "-b", hosts=brokers.inventory, vars=variables))
            print(played.output.rpartition("\nHOST ")[2])
            assert "Traceback" not in played.output and not list(elsewhere.iterdir()), played.output
            return played.code, [cells[-1] for cells in last_table(played).values()], said(played)

        def locked():
            return [entry["version"] for entry in entries(lock)]

        def starts():
            return [
                host.run("systemctl", "show", "--value", "-p", "InvocationID", "rabbitmq-server")
                for host in brokers.hosts
            ]

        with brokers.under_load():
            assert night(FIRST, FIRST)[:2] == (0, ["passes"] * 3)
            assert night(FIXED, FIXED)[:2] == (0, ["rolled out"] * 3) and locked() == [FIXED]

            before = starts()
            status, results, output = night(UNHEALTHY, UNHEALTHY)
            assert (status, results) == (2, ["rolled back", "not reached", "not reached"]) and locked() == [FIXED]
            assert output.count("was out of service for") == 1 and starts()[1:] == before[1:]

            before = starts()
            status, results, output = night(UNHEALTHY)
            assert (status, results) == (2, ["no fix"] * 3) and f"was rolled back on {first.name}" in output
            assert starts() == before and brokers.runtimes() == [FIXED] * 3

            assert night(UNHEALTHY, BETTER)[:2] == (0, ["rolled out"] * 3) and locked() == [BETTER]

            before = starts()
            last.run("systemctl", "stop", "rabbitmq-server")
            last.set_link("down")
            status, results, output = night(LAST, LAST)
            last.set_link("up")
            last.run("systemctl", "start", "rabbitmq-server")
            assert (status, results) == (2, ["held back", "held back", "left behind: unreachable"])
            assert f"Next: Find out why {last.name} could not be read" in output and locked() == [BETTER]
            assert starts()[:2] == before[:2]
            until(
                lambda: (
                    len(json.loads(first.run("rabbitmqctl", "cluster_status", "--formatter=json"))["running_nodes"])
                    == 3
                ),
                180,
            )

            lock.write_text(first_lock)
            assert night(BETTER)[:2] == (0, ["passes"] * 3) and locked() == [BETTER]
