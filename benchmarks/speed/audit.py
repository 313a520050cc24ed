"""The audit, from the shipped table. Every host sees one small real install, and a running VM of it."""

import contextlib
import shutil
import subprocess

from tests.support.otp import stub_source
from tests.support.ssh import ssh_hosts

from .bench import FORKS, INSTALL, PING, timed, with_controller_cost

AUDIT = "erlmcp.beam.audit"


def audit_ssh(bench):
    with _running(bench) as (directory, variables), contextlib.ExitStack() as stack:
        hosts = stack.enter_context(ssh_hosts(directory, 20))
        inventory = {host.name: host.vars for host in hosts}

        def audit():
            _check(bench.play.result(bench.play.start(AUDIT, *FORKS, vars=variables, hosts=inventory)), len(hosts))

        return bench.in_turn(
            audit_ssh=lambda: timed(audit),
            audit_ping_ssh=lambda: timed(lambda: bench.play(PING, *FORKS, hosts=inventory)),
        )


def audit_scale(bench):
    """The controller's cost for 20 and 200 local hosts, with every report written."""
    figures = {}
    with _running(bench) as (directory, variables):
        outputs = {f"otp_audit_{name}": directory / name for name in ("json", "html", "sbom")}
        given = {**variables, **outputs, "otp_audit_fail_on": "never"}
        for count in (20, 200):
            hosts = {f"host{number}": {"ansible_connection": "local"} for number in range(count)}
            played, seconds, peak = with_controller_cost(bench.play, AUDIT, *FORKS, vars=given, hosts=hosts)
            _check(played, count)
            figures.update({f"audit_{count}": seconds, f"audit_{count}_mb": peak})
    return figures


def _check(played, count):
    assert f": {count} of {count} hosts." in played.output and "running (" in played.output, played.output


@contextlib.contextmanager
def _running(bench):
    directory = bench.fresh("audit")
    home = directory / "home"
    bench.play(INSTALL, vars=stub_source(directory).vars(otp_home=home))
    argv = [home / "current/bin/erl", "+sbwt", "none", "-noshell", "-eval", 'io:get_line(""), halt().']
    with subprocess.Popen(argv, stdin=subprocess.PIPE):
        yield directory, {"otp_home": home, "otp_audit_sources": ["shipped"], "otp_audit_max_age": "never"}
    shutil.rmtree(directory)
