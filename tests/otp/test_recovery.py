"""Each failure leaves the earlier install active, and the next run succeeds."""

import os
import shutil
import signal
import sys

import pytest

from ..support import until
from ..support.https import answer
from ..support.installs import Gate, ancestors, assert_tidy
from ..support.otp import running_version, stub_source


@pytest.fixture
def survives(install, role, modules, home):
    install("25.1")

    def survives(played, error, then):
        assert f'"error": "{error}"' in played.output.rpartition("fatal:")[2], played.output
        assert running_version(home / "current") == "25.1"
        info = modules("otp_info", version="25.2.3")
        assert (info["status"], info["failure"]["error"]) == ("failed", error)
        assert_tidy(home, trees=1)
        assert "The last attempt at OTP 25.2.3 failed" in role(then()).output
        assert (running_version(home / "current"), running_version(home / "previous")) == ("25.2.3", "25.1")
        assert_tidy(home, trees=2)

    return survives


@pytest.mark.compat
@pytest.mark.slow
@pytest.mark.measured
def test_network_failure(survives, role, https, source):
    https.routes["/otp"] = [answer(503)] * 4 + [source.path]
    variables = source.vars(otp_source_url=f"{https.url}/otp", otp_ca_path=https.ca, otp_download_retry_delay=0.01)
    played = role.fails(variables)
    assert len(https.requests) == 4
    survives(played, "download_failed", lambda: variables)


@pytest.mark.slow
@pytest.mark.measured
def test_missing_dependency(survives, role, https, source, directory):
    (directory / "bin").mkdir()
    for program in os.scandir("/usr/bin"):
        if not program.name.startswith(("perl", "make", "gmake")):
            (directory / "bin" / program.name).symlink_to(program.path)
    variables = source.vars(otp_source_url=f"{https.url}/otp", otp_ca_path=https.ca)
    https.routes["/otp"] = source.path
    played = role.fails(variables, env={"PATH": f"{directory}/bin:{os.path.dirname(sys.executable)}"})
    assert "perl" in played.output and "make" in played.output and https.requests == []
    survives(played, "missing_tools", lambda: variables)


@pytest.mark.slow
@pytest.mark.measured
def test_a_build_error_is_not_retried(survives, role, source, home, directory):
    gate = Gate(directory, is_open=True)
    played = role.fails(stub_source(directory, make=f"{gate.hook}; echo 'beam.c:1:1: error: broken'; false").vars())
    assert gate.count() == 1
    assert "beam.c:1:1: error: broken" in played.output and f"{home}/logs/build-25.2.3.log" in played.output
    assert "broken" in (home / "logs/build-25.2.3.log").read_text()
    survives(played, "build_failed", source.vars)


@pytest.mark.extended
@pytest.mark.measured
def test_version_mismatch_fetches_again_once(survives, role, https, source, directory):
    wrong = stub_source(directory, label="25.2.2")
    https.routes["/otp"] = wrong.path
    played = role.fails(wrong.vars(otp_source_url=f"{https.url}/otp", otp_ca_path=https.ca))
    assert len(https.requests) == 2 and "holds OTP 25.2.2, not 25.2.3" in played.output
    survives(played, "version_mismatch", source.vars)


@pytest.mark.compat
def test_killed_workers_restart_the_block(role, play, install, home, directory):
    install("25.1")
    gate = Gate(directory)
    run = role.start(stub_source(directory, make=gate.hook).vars())
    for times, victim in ((1, 0), (2, 1)):  # The worker, then the supervisor.
        os.kill(ancestors(gate.reached(times)[0])[victim], signal.SIGKILL)
        assert running_version(home / "current") == "25.1"
    gate.reached(3)
    gate.open()
    played = play.result(run)
    assert (played.code, played.count("rescued")) == (0, 2), played.output
    assert running_version(home / "current") == "25.2.3"
    assert_tidy(home, trees=2)


@pytest.mark.extended
@pytest.mark.measured
def test_a_worker_that_is_always_killed_is_given_up(survives, role, source, directory):
    played = role.fails(stub_source(directory, configure="kill -9 $PPID").vars())
    assert played.count("rescued") in (4, 5, 6)  # 4, unless the machine is so slow that the total cap ends it.
    survives(played, "worker_crashed", source.vars)


@pytest.mark.slow
def test_a_killed_playbook_leaves_a_build_that_the_next_run_attaches_to(role, play, home, directory):
    gate = Gate(directory)
    variables = stub_source(directory, make=gate.hook).vars()
    first = role.start(variables)
    gate.reached()
    first.kill()
    first.wait()
    second = role.start(variables)
    until(lambda: len(list(home.glob("run/otp/attempt-*"))) == 2)
    gate.open()
    assert play.result(second).code == 0 and gate.count() == 1
    first.stdout.close()
    assert running_version(home / "current") == "25.2.3"


@pytest.mark.slow
@pytest.mark.measured
def test_a_full_disk(small_disk, role, modules, source, home, directory):
    small = {"otp_build_min_free_mb": 1}
    role(stub_source(directory, "25.1").vars(**small))
    assert "needs 2048 MB free" in role.fails(source.vars()).output
    played = role.fails(stub_source(directory, make="cat /dev/zero > big").vars(**small))
    assert '"error": "no_space"' in played.output.rpartition("fatal:")[2]
    assert modules("otp_info", version="25.2.3")["failure"]["error"] == "no_space"
    assert running_version(home / "current") == "25.1" and shutil.disk_usage(home).free > 50 * 2**20
    assert_tidy(home, trees=1)
    role(source.vars(**small))
    assert running_version(home / "current") == "25.2.3"
