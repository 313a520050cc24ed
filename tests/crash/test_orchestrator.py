"""The orchestrator's own promises, shown on small functions."""

import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.module_utils._host import crash
from ansible_collections.erlmcp.beam.plugins.module_utils._host.crash import crash_point
from ansible_collections.erlmcp.beam.plugins.plugin_utils._crash.disk import Disk

from ..support import need, processes_of, sh, until
from ..support.ansible import environment

FIRST = "ansible_collections.erlmcp.beam.plugins.pytest.first"


def steps(*labels):
    def run(work):
        for label in labels:
            with (work / "log").open("a") as log:
                log.write(label)
            crash_point(label)

    return run


def logged(work, point):
    assert not point.crashed or (work / "log").read_text() == "".join(point.passed)


def failure(sweep, verify=logged):
    with pytest.raises(pytest.fail.Exception) as caught:
        sweep.verify(verify)
    return str(caught.value)


def numbers(report):
    return [outcome.point.number for outcome in report.outcomes]


def test_verify_is_a_new_process_that_is_told_the_point_and_sees_the_original_path(first, directory):
    def run(work):
        assert (os.environ["FIRST_PHASE"], os.environ["FIRST_WORK_DIR"]) == ("EXECUTION", str(work))
        assert os.listdir(work) == []
        (work / "link").symlink_to(work / "log")
        (work / "pid").write_text(str(os.getpid()))
        steps("a", "b", "a")(work)

    def verify(work, point):
        assert int((work / "pid").read_text()) != os.getpid() and (work / "link").exists()
        logged(work, point)
        crash_point("inert here")
        told = [os.environ[f"FIRST_{name}"] for name in ("PHASE", "CRASH_TARGET", "CRASH_LABEL")]
        (directory / f"told{point.number}").write_text(" ".join([*told, str(point.exit_code)]))

    first.run(run).verify(verify)
    assert [path.read_text() for path in sorted(directory.glob("told*"))] == [
        "VERIFY 0 uncrashed 0",
        "VERIFY 1 a -9",
        "VERIFY 2 b -9",
        "VERIFY 3 a -9",
    ]


@pytest.mark.parametrize(("target", "number"), [("2", 2), ("a", 1), ("a#2", 3)])
def test_a_target_picks_one_point(first, monkeypatch, target, number):
    monkeypatch.setenv("FIRST_CRASH_TARGET", target)
    assert numbers(first.run(steps("a", "b", "a")).verify(logged)) == [0, number]


@pytest.mark.parametrize("target", ["0", "4", "c", "b#2"])
def test_an_unreached_target_fails(planted, monkeypatch, target):
    monkeypatch.setenv("FIRST_CRASH_TARGET", target)
    assert "target_unreached" in failure(planted.run(steps("a", "b", "a")))


def test_no_points_fail(planted):
    assert "no_points" in failure(planted.run(steps()))
    assert "no_points" in failure(planted(only="z").run(steps("a")))


@pytest.mark.parametrize(
    ("later", "error"),
    [
        (steps("a", "c"), "sequence_changed"),
        (steps("a"), "target_unreached"),
        (lambda _work: os.kill(os.getpid(), signal.SIGKILL), "unplanned_death"),
    ],
)
def test_a_run_that_differs_from_the_first_fails(planted, directory, later, error):
    def run(work):
        again = (directory / "ran").exists()
        (directory / "ran").touch()
        (later if again else steps("a", "b"))(work)

    assert f"{error}: localhost 2 b" in failure(planted.run(run))


def test_a_broken_run_or_setup_fails_with_its_output(planted):
    assert re.search(r"run_failed.*ZeroDivisionError", failure(planted.run(lambda _work: 1 / 0)), re.S)
    assert "setup_failed" in failure(planted.setup(lambda _work: sys.exit(3)).run(steps("a")))


def test_a_step_that_hangs_is_ended(planted, directory):
    text = failure(planted(timeout=0.3).run(lambda work: subprocess.run(["sleep", "600"], cwd=work, check=False)))
    assert "timeout: 0 uncrashed" in text
    assert processes_of(directory) == []


def test_a_failure_keeps_its_artifacts_and_the_sweep_goes_on(planted, directory):
    def verify(work, point):
        (work / "log").write_text("changed by verify")
        print("\x1b[31m<output>")
        assert point.label != "b"

    text = failure(planted(junit=directory / "junit.xml").run(steps("a", "b", "c")), verify)
    assert "kill at 3 of 3 points: 3 trials passed, 1 failed" in text
    assert "reproduce: FIRST_CRASH_TARGET=2 pytest " in text
    (kept,) = (directory / "artifacts").glob("*/*/")
    assert f"artifacts: {kept}" in text
    assert (kept / "snapshot/log").read_text() == "ab" and "<output>" in (kept / "verify.log").read_text()
    cases = ElementTree.parse(directory / "junit.xml").findall(".//testcase")
    assert [len(case) for case in cases] == [0, 0, 1, 0] and "<output>" in cases[2][0].text


def test_a_pass_keeps_nothing_unless_asked(planted, directory, monkeypatch):
    planted.run(steps("a")).verify(logged)
    assert os.listdir(directory / "artifacts") == []
    monkeypatch.setenv("FIRST_KEEP_ARTIFACTS", "1")
    report = planted.run(steps("a")).verify(logged)
    assert [Path(outcome.artifacts, "snapshot/log").read_text() for outcome in report.outcomes] == ["a", "a"]


def test_filters_and_samples(first):
    sweep = first.run(steps(*"abcdefghijkl"))
    assert numbers(sweep(only="[a-d]", skip="b").verify(logged)) == [0, 1, 3, 4]
    sampled = numbers(sweep(sample=3, seed=5).verify(logged))
    assert [(number - 1) // 4 for number in sampled[1:]] == [0, 1, 2]
    assert numbers(sweep(sample=3, seed=5).verify(logged)) == sampled
    assert numbers(sweep(sample=3, seed=6).verify(logged)) != sampled


def test_points_run_side_by_side(first, directory):
    def meet(_work, point):
        if point.crashed:
            (directory / f"here{point.number}").touch()
            until(lambda: len(list(directory.glob("here*"))) == 3)

    first(jobs=3).run(steps("a", "b", "c")).verify(meet)


@pytest.mark.parametrize(("once", "times"), [(False, 4), (True, 1)])
def test_every_point_starts_from_the_setup(first, directory, once, times):
    def setup(work):
        (work / "log").write_text("seed ")
        with (directory / "times").open("a") as count:
            count.write(".")

    def verify(work, point):
        assert (work / "log").read_text() == "seed " + "".join(point.passed or "abc")

    first(jobs=1).setup(setup, once=once).run(steps("a", "b", "c")).verify(verify)
    assert len((directory / "times").read_text()) == times


def test_a_bug_in_recovery_needs_a_second_crash(planted, monkeypatch):
    def run(work):
        (work / "draft").write_text("data")
        crash_point("drafted")
        (work / "draft").rename(work / "file")

    def recover(work):
        data = (work / "draft").read_text()
        crash_point("read")
        (work / "draft").unlink()
        crash_point("dropped")
        (work / "file").write_text(data)

    def verify(work, point):
        if (work / "draft").exists():
            recover(work)
        assert (work / "file").exists(), point.recovery.label

    sweep = planted(recover=recover).run(run)
    sweep.verify(verify)
    text = failure(sweep(recovery_crashes="all"), verify)
    assert "4 trials passed, 1 failed" in text and "1+2 drafted, then recovery dropped" in text
    assert "AssertionError: dropped" in text and "FIRST_CRASH_TARGET=1 FIRST_RECOVERY_TARGET=2 pytest" in text
    monkeypatch.setenv("FIRST_RECOVERY_TARGET", "2")
    assert "3 trials passed, 1 failed" in failure(sweep, verify)


@pytest.mark.parametrize(
    "options",
    [
        {"fault": "flood"},
        {"only": "("},
        {"sample": 0},
        {"jobs": "2"},
        {"timeout": -1},
        {"recovery_crashes": "some"},
        {"setup": "missing.yml"},
        {"setup": 7},
        {"inventory": "missing.ini"},
        {"junit": "/missing/junit.xml"},
    ],
    ids=str,
)
def test_bad_options_are_refused(planted, options):
    assert failure(planted(**options).run(steps("a"))).startswith("invalid_input: ")


def test_a_power_cut_says_that_it_needs_root(first):
    def as_nobody(work):
        crash_point("start")
        if os.geteuid() == 0:
            os.seteuid(65534)
        del os.environ["FIRST_PHASE"]
        assert failure(first(fault="power").run(steps("a"))).startswith("needs_root: ")

    first.run(as_nobody).verify(lambda _work, _point: None)


def test_a_disk_touches_only_the_image_that_it_made(directory):
    need(root=True)
    (directory / "precious").write_text("data")
    with pytest.raises(FileExistsError), Disk(directory / "precious", directory / "mount", 16):
        pass
    assert (directory / "precious").read_text() == "data"
    with (
        Disk(directory / "outer", directory / "mount", 64),
        Disk(directory / "inner", directory / "mount/in", 16) as inner,
    ):
        sh("mount", "--bind", directory / "mount", inner.path)  # Another disk, also ours, now stands in its place.
        try:
            with pytest.raises(BeamError, match="no longer the test's image"):
                inner.cut_power()
        finally:
            sh("umount", inner.path)
        (directory / "mount/alive").write_text("yes")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_leaves_no_process(directory, number):
    (directory / "test_hang.py").write_text(
        "import subprocess\n"
        "def test(first):\n"
        f"    hang = lambda work: subprocess.run('touch {directory}/began; setsid sleep 600', shell=True)\n"
        f"    first(artifacts='{directory}').run(hang).verify(print)\n"
    )
    argv = [sys.executable, "-m", "pytest", "-p", FIRST, "test_hang.py"]
    env = environment(directory, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    with subprocess.Popen(
        argv, cwd=directory, env=env, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as sweep:
        until((directory / "began").exists)
        sweep.send_signal(number)
    until(lambda: not processes_of(directory))


@pytest.mark.parametrize("phase", [None, "VERIFY", "execution"])
def test_points_are_inert_outside_the_execution_phase(directory, phase):
    code = f"from {crash.__name__} import crash_point as p; p('a'); print('one', flush=True); p('b'); print('two')"
    env = environment(directory, FIRST_CRASH_TARGET=2, **({"FIRST_PHASE": phase} if phase else {}))
    assert sh(sys.executable, "-c", code, env=env) == "one\ntwo\n"
    armed = subprocess.run(
        [sys.executable, "-c", code], env={**env, "FIRST_PHASE": "EXECUTION"}, capture_output=True, check=False
    )
    assert (armed.returncode, armed.stdout) == (-9, b"one\n")


def test_a_journal_cut_anywhere_gives_a_prefix_of_its_entries(directory, monkeypatch):
    chance = random.Random(3)
    labels = ["".join(chance.choices('a:#"\\\n\r[]\u2028é ', k=chance.randrange(8))) for _unused in range(30)]
    monkeypatch.setenv(crash.JOURNAL, str(directory / "journal"))
    for label in labels:
        crash.pass_point(label)
    text = (directory / "journal").read_text()
    for cut in range(len(text) + 1):
        found = [entry.label for entry in crash.parse_journal(f"Welcome\r\n[1]\n{text[:cut]}".replace("\n", "\r\n"))]
        assert found == labels[: len(found)] and len(found) >= text[:cut].count("\n")
