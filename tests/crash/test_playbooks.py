"""Crash tests of playbooks: the callback by hand, the playbook crash_test, Molecule, and an installed collection."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from ..support import HOST_PYTHON, ROOT, need, processes_of, sh
from ..support.ansible import environment
from . import quick
from .test_orchestrator import FIRST, failure

SCENARIO = ROOT / "molecule/crash"
CALLBACK = {"ANSIBLE_CALLBACKS_ENABLED": "erlmcp.beam.crash_point"}
TWO_HOSTS = {name: {"ansible_connection": "local"} for name in ("a", "b")}
NOTHING = {"name": "Nothing", "debug": {}}


def write(path, *tasks, **play):
    path.write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": list(tasks), **play}]))
    return path


def listed(output, host):
    return re.findall(rf"^crash point: {host} (\d+) (.*)$", output, re.M)


@pytest.mark.parametrize("strategy", ["linear", "free"])
@pytest.mark.compat
def test_every_task_and_handler_has_two_points_on_each_host(play, directory, strategy):
    (directory / "more.yml").write_text(yaml.safe_dump([{"name": "Included {{ 9 | random }}", "debug": {}}]))
    tasks = [
        {"name": "Change", "debug": {}, "changed_when": True, "notify": "Handle"},
        {"name": "Skip", "debug": {}, "when": False},
        {"block": [{"fail": {}}], "rescue": [{"name": "Include", "include_tasks": "more.yml"}]},
        {"name": "Loop", "debug": {}, "loop": [1, 2]},
    ]
    plays = [{"strategy": strategy, "tasks": tasks, "handlers": [{"name": "Handle", "debug": {}}]}]
    output = play(plays, hosts=TWO_HOSTS, env={**CALLBACK, "FIRST_PHASE": "EXECUTION"}).output
    names = ["Change", "Skip", "fail", "Include", "Included {{ 9 | random }}", "Loop", "Handle"]
    labels = [f"{side}:{name}" for name in names for side in ("before", "after")]
    assert listed(output, "a") == listed(output, "b") == [(str(n), label) for n, label in enumerate(labels, 1)]


@pytest.mark.parametrize(
    ("settings", "code", "made"),
    [
        ({"FIRST_PHASE": "EXECUTION", "FIRST_CRASH_TARGET": "2"}, -9, ["one"]),
        ({"FIRST_PHASE": "EXECUTION", "FIRST_CRASH_TARGET": "before:one"}, -9, []),
        ({"FIRST_PHASE": "EXECUTION", "FIRST_CRASH_TARGET": "9"}, 0, ["one", "two"]),
        ({"FIRST_CRASH_TARGET": "2"}, 0, ["one", "two"]),
    ],
)
@pytest.mark.compat
def test_the_callback_by_hand(play, directory, home, settings, code, made):
    home.mkdir()
    tasks = [{"name": name, "raw": f"touch {home}/{name}"} for name in ("one", "two")]
    played = play.result(play.start([{"tasks": tasks}], env={**CALLBACK, **settings, "TMPDIR": directory}))
    assert (played.code, sorted(path.name for path in home.iterdir())) == (code, made)
    assert ("never reached" in played.output) == (settings["FIRST_CRASH_TARGET"] == "9")
    assert not list(directory.glob("first-*"))


@pytest.mark.slow
def test_the_guides_playbook_loses_its_handler(play, directory):
    guide = re.findall(r"```yaml\n# (\S+)\n(.*?)```", (ROOT / "docs/tools/crash-testing.md").read_text(), re.S)
    for name, text in guide:
        (directory / name).write_text(text)
    options = {"run": "site.yml", "verify": "recovered.yml", "artifacts": "kept", "junit": "junit.xml"}
    output = play.fails("erlmcp.beam.crash_test", vars={f"crash_test_{key}": options[key] for key in options}).output
    assert re.findall(r"^localhost +(\d) +verify_failed +\S+ +(.*?)  +(.*)$", output, re.M) == [
        ("2", "after:Write the settings", "site.yml:4"),
        ("3", "before:Reload the service", "site.yml:10"),
    ]
    assert "handler `Reload the service` is lost if the run dies after site.yml:4, before site.yml:10" in output
    assert 'failures="2"' in (directory / "junit.xml").read_text()
    line = re.search(r"^reproduce: (.*)$", output, re.M)[1]
    again = subprocess.run(
        ["env", *shlex.split(line)],
        cwd=directory,
        env=environment(directory),
        input="",
        capture_output=True,
        text=True,
        check=False,
    )
    assert again.returncode and "kill at 1 of 4 points: 1 trials passed, 1 failed" in again.stdout


@pytest.mark.extended
def test_the_molecule_scenario_passes_the_mended_playbook(directory):
    shutil.copytree(SCENARIO, directory / "molecule/crash")
    done = subprocess.run(
        ["molecule", "test", "-s", "crash"],
        cwd=directory,
        env=environment(directory),
        input="",
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "kill at 6 of 6 points: 7 trials passed, 0 failed" in done.stdout + done.stderr


@pytest.mark.compat
def test_the_callers_inventory_is_not_inherited_and_text_stays_text(play, directory):
    text = "{{ 1 + 1 }}"
    run = write(directory / "run.yml", {"name": "Run " + text, "assert": {"that": "groups.all == ['localhost']"}})
    checks = [
        "groups.all == ['localhost']",
        "note | length == 11",
        "not crash_test_point.crashed or '1 + 1' in crash_test_point.label",
        "crash_test_work_dir is directory",
    ]
    verify = write(directory / "verify.yml", {"assert": {"that": checks}})
    (directory / "callers.ini").write_text("production ansible_connection=local\n")
    variables = {"run": run, "verify": verify, "sample": "1", "vars": {"note": "{% raw %}" + text + "{% endraw %}"}}
    output = play(
        "erlmcp.beam.crash_test",
        vars={f"crash_test_{key}": value for key, value in variables.items()},
        hosts={"production": {"ansible_connection": "local"}},
        env={"ANSIBLE_INVENTORY": directory / "callers.ini"},
    ).output
    assert "[2/2] ok: localhost" in output and "kill at 1 of 2 points: 2 trials passed" in output


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"crash_test_run": ""}, "crash_test_run is not set"),
        ({"crash_test_falt": "power"}, "There is no option crash_test_falt"),
    ],
)
def test_a_missing_or_misspelt_variable_is_named(play, more, said):
    assert said in play.fails("erlmcp.beam.crash_test", vars={"crash_test_run": "x", **more}).output


@pytest.mark.compat
def test_a_module_that_becomes_another_user_has_its_points(first, directory):
    need("su", root=True)
    source = quick.source(directory, "27.3")
    args = {"version": "27.3", "url": [source.path.as_uri()], "checksum": source.checksum}
    fetch = {"erlmcp.beam.otp_fetch": {**args, "home": "{{ crash_test_work_dir }}/home"}}
    become = {"become": True, "become_user": "nobody", "become_method": "su", "become_flags": "-s /bin/sh"}
    settings = {"ansible_python_interpreter": HOST_PYTHON, "ansible_pipelining": True}

    def verify(work, point):
        (download,) = work.glob("home/cache/downloads/*")
        assert download.owner() == "nobody" and download.name.endswith(".part") == point.crashed

    sweep = first(only="download:sync", vars=settings).setup(lambda work: work.chmod(0o777))
    sweep.run(write(directory / "run.yml", fetch, **become)).verify(verify)


def test_without_an_inventory_ssh_is_never_started(planted, directory, monkeypatch):
    (directory / "ssh").write_text(f"#!/bin/sh\ntouch {directory}/called\nexit 255\n")
    (directory / "ssh").chmod(0o755)
    monkeypatch.setenv("ANSIBLE_SSH_EXECUTABLE", str(directory / "ssh"))
    elsewhere = {"raw": "true", "delegate_to": "elsewhere.invalid", "vars": {"ansible_connection": "ssh"}}
    assert "run_failed" in failure(planted.run(write(directory / "run.yml", elsewhere)))
    assert not (directory / "called").exists()


def test_remote_hosts_need_a_reset_playbook(planted, directory):
    (directory / "hosts.ini").write_text("here ansible_connection=local\nfar.invalid\n")
    text = failure(planted(inventory=directory / "hosts.ini").run(print))
    assert text.startswith("invalid_input: far.invalid cannot") and "reset playbook" in text


def test_each_host_has_its_own_points_and_a_busy_worker_dies_too(planted, directory):
    (directory / "hosts.ini").write_text("a ansible_connection=local\nb ansible_connection=local\n")
    # When b is through and the run is crashed there, a's worker is in the middle of its task.
    script = "cd {{ crash_test_work_dir }}; touch {{ inventory_hostname }}; until [ -e a ]; do sleep 0.1; done"
    hang = "; {{ 'sleep 600' if inventory_hostname == 'a' and lookup('env', 'FIRST_CRASH_TARGET') else 'true' }}"
    run = write(directory / "run.yml", {"name": "Work", "raw": script + hang})

    def verify(work, point):
        assert processes_of(work) == []
        assert not point.crashed

    sweep = planted(inventory=directory / "hosts.ini", only="after", sample=1, seed=0).run(run)
    text = failure(sweep, verify)
    assert "at 1 of 4 points" in text and "assert not point.crashed" in text
    assert "reproduce: FIRST_CRASH_TARGET=2 FIRST_CRASH_HOST=b pytest" in text


@pytest.mark.slow
def test_both_ways_in_work_from_an_installed_collection(directory):
    env = environment(directory, ANSIBLE_COLLECTIONS_PATH=directory / "installed", PYTHONPATH=directory / "installed")
    sh("ansible-galaxy", "collection", "install", ROOT, "-p", directory / "installed", env=env, input="")
    write(directory / "site.yml", NOTHING)
    (directory / "conftest.py").write_text(f"pytest_plugins = [{FIRST!r}]\n")
    (directory / "test_site.py").write_text(
        "def test_swept(first):\n    first.run('site.yml').verify('site.yml')\n"
        "def test_forgotten(first):\n    first.run('site.yml')\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v"], cwd=directory, env=env, capture_output=True, text=True, check=False
    )
    assert "kill at 2 of 2 points: 3 trials passed" in done.stdout, done.stdout + done.stderr
    assert "ERROR test_site.py::test_forgotten" in done.stdout and "Nothing was crashed" in done.stdout
    options = ["-e", "crash_test_run=site.yml crash_test_verify=site.yml crash_test_sample=1"]
    assert "2 trials passed" in sh(
        "ansible-playbook", "erlmcp.beam.crash_test", *options, cwd=directory, env=env, input=""
    )
