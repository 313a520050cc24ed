import os
import signal
import subprocess
import sys

from ansible_collections.erlmcp.beam.plugins.module_utils._host import processes
from ansible_collections.erlmcp.beam.plugins.module_utils._host.jobs import Job
from ansible_collections.erlmcp.beam.plugins.module_utils._host.supervisor import command, supervise

from .support import processes_of, until

STUBBORN = "setsid sh -c 'trap \"\" TERM; touch escaped; sleep 600' & sleep 600"


def start(directory, script, **limits):
    job = Job(directory / "job")
    job.start(lambda: supervise(command(["sh", "-c", script], os.environ, str(directory)), grace=0.2, **limits).reason)
    return job


def test_stopping_takes_children_that_left_the_session_and_ignore_sigterm(directory):
    job = start(directory, STUBBORN)
    until((directory / "escaped").exists)
    assert job.stop(0.2)
    assert (job.status().result, processes_of(directory)) == ("stopped", [])


def test_a_timeout_ends_the_worker(directory):
    assert start(directory, STUBBORN, timeout=0.3).wait(30).result == "timeout"
    assert processes_of(directory) == []


def test_a_second_start_attaches(directory):
    job = start(directory, "sleep 600")
    assert job.start(lambda: "second") == (job.status().ref, False)
    job.stop(0.2)


def test_what_a_killed_supervisor_left_is_ended_by_the_next_visitor(directory):
    job = Job(directory / "job")

    def body():
        job.report(pid=os.getpid())
        supervise(command(["sh", "-c", STUBBORN], os.environ, str(directory)))

    job.start(body)
    until((directory / "escaped").exists)
    os.kill(job.status().progress["pid"], signal.SIGKILL)
    assert job.wait(30).state == "crashed"
    assert processes_of(directory) == []


def test_a_reused_pid_is_not_signalled():
    with subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as other:
        processes.send([other.pid, "an earlier process"], signal.SIGKILL)
    assert other.returncode == 0
