"""`audit`, `lock` and `patch`. Every host sees one small real install, and a running VM of it."""

import contextlib
import shutil
import subprocess

from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.table import shipped

from tests.audit.feeds import between, record, write
from tests.audit.test_reports import OLDER_ONES
from tests.rollout.support import NEW, OLD, prebuilt, publish
from tests.support.ssh import ssh_hosts

from .bench import FORKS, INSTALL, PING, timed, with_controller_cost

AUDIT, LOCK, PATCH = (f"erlmcp.beam.{name}" for name in ("audit", "lock", "patch"))
SIZES = (100, 1000)


def audit_ssh(bench):
    """The hosts pass. The shipped table is read and matched, and its advisories are excepted."""
    with _running(bench) as (directory, variables), contextlib.ExitStack() as stack:
        hosts = stack.enter_context(ssh_hosts(directory, 20))
        inventory = {host.name: host.vars for host in hosts}
        excepted = [
            {"id": name, "reason": "A benchmark."} for name in ("OTP-25", *(one.id for one in shipped().claims))
        ]
        given = {**variables, "otp_audit_sources": ["shipped"], "otp_audit_ignore": excepted}

        def run(playbook):
            assert f": 0 of {len(hosts)} hosts." in bench.play(playbook, *FORKS, vars=given, hosts=inventory).output

        return bench.in_turn(
            audit_ssh=lambda: timed(lambda: run(AUDIT)),
            patch_ssh=lambda: timed(lambda: run(PATCH)),
            audit_ping_ssh=lambda: timed(lambda: bench.play(PING, *FORKS, hosts=inventory)),
        )


def scale(bench):
    """The controller's cost for 100 and 1,000 local hosts, all exposed, with every report written."""
    figures = {}
    with _running(bench) as (directory, variables):
        feed = write(directory / "feed", record("CVE-2030-0001", 9.8, between("25.0", NEW)))
        given = {
            **variables,
            "otp_audit_sources": [feed],
            "otp_audit_ignore": OLDER_ONES,
            "otp_rollout_restart": ["true"],
        }
        given.update(otp_version="25.x", otp_lock_file=directory / "otp.lock")
        reports = {f"otp_audit_{name}": directory / name for name in ("json", "html", "sbom", "metrics")}
        runs = {
            "lock": ([LOCK], given, "Write the lock file"),
            "audit": ([AUDIT], {**given, **reports, "otp_audit_fail_on": "never"}, "Patch to OTP"),
            "patch": ([PATCH, "--check"], given, "take from prebuilt, roll out"),
        }
        for count in SIZES:
            hosts = {f"host{number}": {"ansible_connection": "local"} for number in range(count)}
            for name, (arguments, settings, expected) in runs.items():
                played, seconds, peak = with_controller_cost(bench.play, *arguments, *FORKS, vars=settings, hosts=hosts)
                assert expected in played.output, played.output
                figures.update({f"{name}_{count}": seconds, f"{name}_{count}_mb": peak})
                print(name, count, seconds, peak, flush=True)
    return figures


@contextlib.contextmanager
def _running(bench):
    directory = bench.fresh("audit")
    home = directory / "home"
    for version in (OLD, NEW):
        publish(directory / "builds", version)
    variables = prebuilt(directory / "builds", OLD, otp_home=home, otp_audit_max_age="never")
    bench.play(INSTALL, vars=variables)
    argv = [home / "current/bin/erl", "+sbwt", "none", "-noshell", "-eval", 'io:get_line(""), halt().']
    with subprocess.Popen(argv, stdin=subprocess.PIPE):
        yield directory, variables
    shutil.rmtree(directory)
