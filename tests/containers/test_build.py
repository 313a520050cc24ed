"""Container builds, in a real Podman. The stub's make reports on the container that it runs in."""

import json
import os
import signal

import pytest

from ..support import sh, snapshot, until
from ..support.otp import running_version, stub_source

pytestmark = [pytest.mark.slow, pytest.mark.measured]
IMAGE = "localhost/bookworm"
LOOK_AROUND = """
{{ id -u; grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status; tail -n +3 /proc/net/dev | cut -d: -f1
  test -e {secret} || echo no-host-files; }} > "$prefix/seen"
ln -s "$prefix/bin/erl" "$prefix/bin/absolute"
"""
FOR_EVER = "trap '' TERM; echo under way; setsid sleep 600 & sleep 600"


@pytest.fixture
def build(engine, directory):
    def arguments(**hooks):
        src = stub_source(directory, **hooks).path
        return {"version": "25.2.3", "src": src, "build_image": IMAGE, "docker_host": engine.url}

    yield arguments
    assert engine.containers() == []


def test_through_the_role_on_a_host_with_no_compiler(engine, play, directory, home):
    (directory / "secret").touch()
    (directory / "bin").mkdir()
    for name in ("gcc", "g++", "cc", "make"):
        (directory / "bin" / name).symlink_to("/bin/false")
    source = stub_source(directory, install=LOOK_AROUND.format(secret=directory / "secret"))
    # The host's Python needs the package docker.
    settings = source.vars(otp_home=home, otp_build_image=IMAGE, otp_docker_host=engine.url)
    settings["ansible_python_interpreter"] = "{{ ansible_playbook_python }}"
    plays = [{"roles": ["erlmcp.beam.otp"], "environment": {"PATH": f"{directory}/bin:/usr/bin:/bin"}}]
    assert "compiled as root" not in play(plays, vars=settings).output
    assert running_version(home / "current") == "25.2.3"
    nothing = "0" * 16
    seen = f"65534 CapEff: {nothing} CapBnd: {nothing} NoNewPrivs: 1 lo no-host-files"
    assert (home / "current/seen").read_text().split() == seen.split()
    assert os.readlink(home / "current/bin/absolute") == "erl"
    assert {path.lstat().st_uid for path in (home / "store").rglob("*")} == {os.geteuid()}
    assert "./configure" in (home / "logs/build-25.2.3.log").read_text()
    assert engine.containers() == []


def test_an_image_of_another_release_is_a_warning(build, modules):
    result = modules("otp_build", **{**build(), "build_image": "localhost/trixie"})
    assert "localhost/trixie is debian 13" in str(result["warnings"])


def test_a_failed_build_tells_its_first_error(build, modules, home):
    result = modules.fails("otp_build", **build(make="echo 'dist.c:1: error: no good'; exit 1"))
    assert (result["error"], result["phase"]) == ("build_failed", "make") and "no good" in result["msg"]
    assert not list((home / "store").iterdir())


def test_what_is_missing_is_named(engine, build, modules, directory, home):
    for change, cause in (
        ({"build_image": engine.image_without("/usr/bin/python3")}, "It needs python3"),
        ({"build_image": engine.image_without("/usr/bin/perl")}, "cannot build OTP. It lacks perl"),
        ({"build_image": "localhost/absent"}, "has no image localhost/absent"),
        ({"docker_host": f"unix://{directory}/closed.sock"}, "Check that it runs"),
    ):
        result = modules.fails("otp_build", **{**build(), **change})
        assert result["error"] == "missing_tools" and cause in result["msg"], result
    before = snapshot(home)
    assert modules("otp_build", **build(), _check=True)["changed"] and snapshot(home) == before


def test_a_host_without_the_docker_package(build, modules, directory):
    (directory / "hidden").mkdir()
    (directory / "hidden/docker.py").write_text("raise ImportError")
    hiding = ["sh", "-c", f'PYTHONPATH="{directory}/hidden:$PYTHONPATH" exec "$@"', "sh"]
    assert "python3-docker" in modules.fails("otp_build", **build(), _prefix=hiding)["msg"]


@pytest.mark.parametrize("end", ["abort", "timeout", "worker", "worker and supervisor", "container"])
def test_no_container_survives(engine, build, modules, home, end):
    arguments, log = build(make=FOR_EVER), home / "logs/build-25.2.3.log"
    if end == "timeout":
        assert modules.fails("otp_build", **arguments, timeout=8)["error"] == "timeout"
        return
    job = modules("otp_build", **arguments, wait=0)["job"]
    until(lambda: log.exists() and "under way" in log.read_text(), 180)
    (container,) = engine.containers()
    if end == "abort":
        assert modules("otp_build", **arguments, state="aborted")["changed"]
    elif end == "container":
        # Podman's own kill reports an error if the container removes itself before that call returns.
        os.kill(engine.client.api.inspect_container(container["Id"])["State"]["Pid"], signal.SIGKILL)
    else:
        supervisor, worker = job_processes(home)
        if end != "worker":
            os.kill(supervisor, signal.SIGSTOP)
        os.kill(worker, signal.SIGKILL)
        if end != "worker":
            os.kill(supervisor, signal.SIGKILL)
            until(lambda: not engine.containers())  # Nobody is left to remove it.
    if end != "abort":
        assert modules.fails("otp_build", **arguments, job=job)["error"] == "worker_crashed"


def job_processes(home):
    (status,) = (home / "run").glob("**/*source-*/status")
    supervisor = json.loads(status.read_text())["supervisor"][0]
    return supervisor, int(sh("ps", "-o", "pid=", "--ppid", supervisor))
