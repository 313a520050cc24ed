"""The harness must bite: each planted bug is caught by the fault that should catch it, and its cure passes."""

import errno
import os
import subprocess
import sys
import time

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._host import crash, durable, processes
from ansible_collections.erlmcp.beam.plugins.pytest.first import crash_point

from ..support import need, until
from ..support.ansible import environment

OLD, NEW = b"old" * 3000, b"new" * 3000


def caught(sweep, verify):
    """The labels at which a sweep fails."""
    with pytest.raises(pytest.fail.Exception) as failure:
        sweep.verify(verify)
    lines = str(failure.value).splitlines()
    return [line.split()[-1] for line in lines if line.startswith("verify_failed: ")]


def sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def seed(work):
    (work / "file").write_bytes(OLD)


def whole(work, point):
    assert (work / "file").read_bytes() in ([OLD, NEW] if point.crashed else [NEW])


def replace(work, sync_file=True, sync_directory=True):
    (work / "draft").write_bytes(NEW)
    if sync_file:
        sync(work / "draft")
    crash_point("written")
    (work / "draft").rename(work / "file")
    crash_point("renamed")
    if sync_directory:
        sync(work)
    crash_point("done")


@pytest.mark.parametrize("fault", ["kill", "kill_worker", "error", "error_io", "power", "power_data"])
def test_our_durable_write_survives(first, fault):
    need(root=fault.startswith("power"))
    report = first(fault=fault).setup(seed).run(lambda work: durable.write_file(work / "file", NEW, "f")).verify(whole)
    assert [outcome.point.label for outcome in report.outcomes] == [
        "uncrashed",
        *(f"f:{step}" for step in ("write", "sync", "rename", "renamed", "done")),
    ]


@pytest.mark.parametrize("fault", ["kill", "kill_worker", "error"])
def test_a_write_in_place_is_caught(planted, fault):
    def run(work):
        crash_point("start")
        with open(work / "file", "wb", buffering=0) as stream:
            stream.write(NEW[:100])
            crash_point("midway")
            stream.write(NEW[100:])
        crash_point("end")

    assert caught(planted(fault=fault).setup(seed).run(run), whole) == ["midway"]


def test_a_missing_fsync_passes_every_kill_and_is_caught_by_a_power_cut(planted):
    need(root=True)
    unsynced = planted.setup(seed).run(lambda work: replace(work, sync_file=False))
    unsynced(fault="kill").verify(whole)
    assert caught(unsynced(fault="power"), whole) == ["uncrashed", "done"]
    assert caught(unsynced(fault="power_data"), whole) == ["uncrashed", "renamed", "done"]
    planted(fault="power").setup(seed).run(replace).verify(whole)


def test_a_missing_fsync_of_the_directory_is_caught(planted):
    need(root=True)
    unsynced = planted(fault="power").setup(seed).run(lambda work: replace(work, sync_directory=False))
    assert caught(unsynced, whole) == ["uncrashed"]


def test_a_publish_before_verify_is_caught(planted):
    def install(work, publish_first):
        durable.write_file(work / "tree/erl", b"broken", "tree")
        if publish_first:
            durable.replace_link(work / "current", "tree", "publish")
        if (work / "tree/erl").read_bytes() != b"sound":
            durable.remove(work / "current", "rollback")

    def nothing_broken_is_published(work, _point):
        assert not (work / "current").exists()

    assert caught(planted.run(lambda work: install(work, True)), nothing_broken_is_published) == [
        "publish:renamed",
        "publish:done",
        "rollback:remove",
    ]
    planted.run(lambda work: install(work, False)).verify(nothing_broken_is_published)


@pytest.mark.parametrize(("fault", "number"), [("error", errno.ENOSPC), ("error_io", errno.EIO)])
def test_an_error_strikes_once(first, fault, number):
    def run(work):
        try:
            crash_point("write")
        except OSError as error:
            (work / "errno").write_text(str(error.errno))
            crash_point("write")

    def verify(work, point):
        assert point.exit_code == 0
        assert not point.crashed or (work / "errno").read_text() == str(number)

    first(fault=fault).run(run).verify(verify)


@pytest.mark.parametrize("fault", ["kill", "kill_worker"])
def test_a_kill_ends_everything_or_the_worker_alone(first, fault):
    def run(work):
        if (worker := os.fork()) == 0:
            crash_point("in the worker")
            os._exit(0)
        (work / "seen").write_text(str(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])))

    def verify(work, point):
        if point.crashed and fault == "kill":
            assert point.exit_code == -9 and not (work / "seen").exists()
        else:
            assert point.exit_code == 0 and (work / "seen").read_text() == ("-9" if point.crashed else "0")

    first(fault=fault).run(run).verify(verify)


def daemon(path):
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            path.write_text(str(os.getpid()))
            time.sleep(600)
        os._exit(0)
    until(lambda: path.exists() and path.read_text())


def test_a_kill_ends_the_daemons_of_the_run_and_spares_those_of_the_setup(first, directory):
    def run(work):
        daemon(work / "run")
        crash_point("started")

    def verify(work, point):
        pids = [(work / name).read_text() for name in ("setup", "run")]
        assert [os.path.exists(f"/proc/{pid}") for pid in pids] == [True, not point.crashed]
        (directory / f"pids{point.number}").write_text(" ".join(pids))

    first.setup(lambda work: daemon(work / "setup")).run(run).verify(verify)
    assert [processes.find(int(pid)) for path in directory.glob("pids*") for pid in path.read_text().split()] == [
        None
    ] * 4


def test_a_worker_that_dies_with_its_parent_leaves_nothing_frozen_on_a_remote_host(directory):
    armed = {"FIRST_PHASE": "EXECUTION", "FIRST_CRASH_TARGET": 1, crash.FAULT: "kill", crash.REMOTE: directory.name}
    env = environment(directory, **armed)
    script = f"from {crash.__package__} import crash, supervisor; supervisor.supervise(lambda: crash.crash_point('a'))"
    run = [subprocess.Popen(["sleep", "60"], env=env) for _other in range(100)]
    run.append(subprocess.Popen([sys.executable, "-c", script], env=env))
    try:
        assert {process.wait(30) for process in run} == {-9}
    finally:
        for process in run:
            process.kill()
