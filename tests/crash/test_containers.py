"""Crash tests on disposable hosts, with no verify step."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from ..support import ROOT, processes_of, sh, until
from ..support.ansible import environment
from ..support.otp import stub_source
from .images import OFFLINE, ROLES, SYSTEMD, engine_with_images
from .test_orchestrator import failure
from .test_playbooks import write

MAKE_A_FILE = {"name": "Make", "copy": {"content": "text", "dest": "/etc/made", "mode": "0644"}}


@pytest.fixture(scope="module")
def engine():
    directory = Path(tempfile.mkdtemp(prefix="eb-"))
    try:
        with engine_with_images(directory) as running:
            yield running
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture(autouse=True)
def private_engine(engine, directory, monkeypatch):
    for name, value in environment(directory, DOCKER_HOST=engine.url, ANSIBLE_ROLES_PATH=ROLES).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    yield
    assert engine.containers() == []


@pytest.fixture
def disposable(planted):
    return planted(image=SYSTEMD, container=OFFLINE)


def options(directory, **more):
    given = {"run": "site.yml", "image": SYSTEMD, "container": OFFLINE, "artifacts": directory / "artifacts", **more}
    return {f"crash_test_{name}": value for name, value in given.items()}


def web_site(directory, *more_roles):
    return write(directory / "site.yml", hosts="web", become=True, gather_facts=True, roles=["web", *more_roles])


@pytest.mark.slow
@pytest.mark.measured
def test_one_command_names_the_lost_handler(play, directory):
    web_site(directory)
    output = play.fails("erlmcp.beam.crash_test", vars=options(directory, skip="Install")).output
    cause = "handler `Reload webd` is lost if the run dies after tasks/main.yml:43 of web\n"
    assert f"{cause}effect: port tcp/8080 is closed\nfix: enable the callback" in output
    assert "kill at 2 of " in output and "3 trials passed, 1 failed" in output and "TASK [web" not in output
    (kept,) = directory.glob("artifacts/*/*")
    assert "TASK [web" in (kept / "rerun.log").read_text() and "8080" in (kept / "differences.txt").read_text()


@pytest.mark.extended
def test_the_cure_ends_it(disposable, directory, monkeypatch):
    monkeypatch.setenv("ANSIBLE_CALLBACKS_ENABLED", "erlmcp.beam.durable_handlers")
    disposable(only="Write the settings").run(web_site(directory, "erlmcp.beam.resume_handlers")).verify()


@pytest.mark.extended
@pytest.mark.measured
def test_a_reboot_stops_what_is_not_enabled(disposable, directory):
    start = {
        "name": "Start",
        "shell": "systemd-run --unit=idle sleep 600; touch /opt/done",
        "args": {"creates": "/opt/done"},
    }
    sweep = disposable.run(write(directory / "site.yml", start))
    assert "unit idle.service is not running if the run dies after" in failure(sweep(fault="reboot"), None)


@pytest.mark.extended
@pytest.mark.measured
def test_a_package_install_is_killed_in_mid_task(disposable, directory):
    install = {"name": "Install", "apt": {"name": "webd", "update_cache": True}}
    text = failure(disposable(points="during").run(write(directory / "site.yml", install)), None)
    assert re.search(
        r"task `Install` \(.*\) then fails if the run dies during .*\neffect: .*dpkg was interrupted", text
    )
    assert "FIRST_CRASH_TARGET=during:Install pytest" in text


@pytest.mark.extended
@pytest.mark.measured
def test_groups_are_filled_in_and_a_daemon_lives_on_without_systemd(engine, disposable, directory):
    image = engine.without("plain", "/lib/systemd/systemd")
    listen = "import socket, time; server = socket.create_server(('', 81)); time.sleep(600)"
    start = {"shell": f'python3 -c "{listen}" & touch /opt/done', "args": {"creates": "/opt/done"}}
    checks = ["groups.web == ['web-1']", "groups.db == groups.live == ['db-1']", "lookup('file', copy) == 'text'"]
    fetch = {"fetch": {"src": "/etc/made", "dest": "{{ copy }}", "flat": True}, "changed_when": False}
    write(
        directory / "db.yml",
        MAKE_A_FILE,
        fetch,
        {"assert": {"that": checks}},
        hosts="db:&live",
        vars={"copy": "{{ crash_test_work_dir }}/copy"},
    )
    site = write(directory / "site.yml", start, hosts="{{ target | default('web') }}")
    site.write_text(site.read_text() + "- import_playbook: db.yml\n")
    report = disposable(image=image).run(site).verify()
    assert [outcome.point.host for outcome in report.outcomes] == ["", "", "db-1", "web-1"]


@pytest.mark.slow
@pytest.mark.measured
def test_an_inventory_gives_names_and_variables_but_never_a_real_host(disposable, directory):
    (directory / "hosts.ini").write_text("[app]\nlive ansible_connection=local colour=blue\n")
    check = {"assert": {"that": "colour == 'blue'"}}
    sweep = disposable(inventory=directory / "hosts.ini").run(
        write(directory / "site.yml", check, {"raw": f"test ! -e {directory}"}, hosts="app")
    )
    assert sweep.verify().outcomes[-1].point.host == "live"
    (directory / "host_vars").mkdir()
    (directory / "host_vars/live.yml").write_text("ansible_connection: local\n")
    assert "live would not be a container" in failure(sweep, None)


@pytest.mark.slow
def test_a_task_leaves_its_container_for_the_controller_only_if_allowed(disposable, directory):
    look = {"stat": {"path": str(directory)}, "delegate_to": "localhost"}
    drain = {"name": "Drain", "raw": f"touch {directory}/drained", "delegate_to": "{{ item }}", "loop": ["localhost"]}
    sweep = disposable.run(write(directory / "site.yml", look, drain))
    assert re.search("at `Drain`.* set crash_test_local=true", failure(sweep, None))
    assert not (directory / "drained").exists()
    sweep(local=True).verify()
    assert (directory / "drained").exists()


@pytest.mark.extended
@pytest.mark.measured
def test_a_molecule_scenario_gives_its_platforms(directory):
    scenario = directory / "molecule/default"
    scenario.mkdir(parents=True)
    guide = (ROOT / "docs/tools/crash-testing.md").read_text()
    (scenario / "side_effect.yml").write_text(re.search(r"# side_effect.yml\n(.*?)```", guide, re.S)[1])
    write(scenario / "converge.yml", {"assert": {"that": "colour == 'blue'"}}, MAKE_A_FILE, hosts="app")
    config = {
        "dependency": {"name": "galaxy", "enabled": False},
        "platforms": [{"name": "debian", "image": "${IMAGE}", "groups": ["app"], **OFFLINE}],
        "provisioner": {"name": "ansible", "inventory": {"group_vars": {"app": {"colour": "blue"}}}},
        "scenario": {"test_sequence": ["side_effect"]},
    }
    (scenario / "molecule.yml").write_text(yaml.safe_dump(config))
    env = environment(directory, IMAGE=SYSTEMD)
    done = subprocess.run(
        ["molecule", "test"], cwd=directory, env=env, input="", capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 and "rerun: debian 4 after:Make" in done.stdout + done.stderr, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_sweep_leaves_nothing(play, engine, directory, number):
    write(directory / "site.yml", {"raw": "sleep 600"})
    signal_before = signal.signal(signal.SIGINT, signal.default_int_handler)  # An ignored signal would be inherited.
    try:
        process = play.start("erlmcp.beam.crash_test", vars=options(directory))
    finally:
        signal.signal(signal.SIGINT, signal_before)
    until(lambda: any(b"TASK" in log.read_bytes() for log in directory.glob("artifacts/*/*/run.log")))
    assert len(engine.containers()) == 1
    process.send_signal(number)
    assert play.result(process).code != 0
    until(lambda: not processes_of(directory))
    assert os.listdir(directory / "artifacts") == []


@pytest.mark.slow
@pytest.mark.measured
def test_what_cannot_work_is_refused(engine, disposable, directory, monkeypatch):
    sweep = disposable.run(write(directory / "site.yml", MAKE_A_FILE))
    assert "has no image localhost/absent" in failure(sweep(image="localhost/absent"), None)
    assert "Python 3.9 or later" in failure(sweep(image=engine.without("bare", "/usr/bin/python3")), None)
    assert "cannot strike a container" in failure(sweep(fault="power"), None)
    assert "out of their containers" in failure(sweep(vars={"ansible_connection": "local"}), None)
    escape = write(
        directory / "escape.yml", {"raw": f"touch {directory}/escaped"}, vars={"ansible_connection": "local"}
    )
    assert "would run this task elsewhere" in failure(sweep.run(escape), None) and not (directory / "escaped").exists()
    assert "netwrk" in failure(sweep(container={"netwrk": "none"}), None)
    assert "no Molecule scenario" in failure(sweep(image="molecule"), None)
    for hosts, said in [("~web.*", "Cannot make up a host"), ("{{ unset }}", "Cannot work out")]:
        assert said in failure(sweep.run(write(directory / "other.yml", MAKE_A_FILE, hosts=hosts)), None)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{directory}/absent.sock")
    assert "set DOCKER_HOST" in failure(sweep, None)


@pytest.mark.extended
@pytest.mark.parametrize("role", ["accounts", "service", "release", "secrets"])
def test_a_sound_role_raises_no_alarm(disposable, directory, role):
    points = "changes,during" if role == "release" else "changes"
    report = disposable(points=points).run(write(directory / "site.yml", roles=[role])).verify()
    assert len(report.outcomes) >= 5


@pytest.mark.extended
def test_our_own_role_raises_no_alarm(disposable, play, directory, home):
    """The image has no compiler, so this machine builds for it. That needs both to be Debian 12."""
    settings = stub_source(directory).vars(otp_methods=["cache", "source"], otp_artifact_cache=directory / "cache")
    # A trial would otherwise make a key of its own, and not trust this build.
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / "key")
    settings["otp_artifact_signing_key"] = directory / "key"
    play("erlmcp.beam.install", vars={**settings, "otp_home": home})
    report = disposable(vars={**settings, "otp_methods": ["cache"]}).run("erlmcp.beam.install").verify()
    assert len(report.outcomes) >= 3
