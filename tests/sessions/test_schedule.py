"""The scheduled sweep. The programs `crontab` and `systemctl` are stand-ins; what they are given is real."""

import os
import shlex

import pytest

from ..events.support import until_idle
from ..support import need, sh, snapshot

CRONTAB = """#!/bin/sh
table=${0%/*}/table
[ -e "${0%/*}/denied" ] && { echo "You are not allowed to use this program" >&2; exit 1; }
[ "$1" = -l ] || exec cp "$1" "$table"
[ -e "$table" ] || { echo "no crontab for you" >&2; exit 1; }
cat "$table"
"""
SYSTEMCTL = """#!/bin/sh
cd "${0%/*}"
[ -e denied ] && { echo "Failed to connect to bus" >&2; exit 1; }
case $2 in enable) touch enabled;; disable) rm enabled;; is-*) test -e enabled;; esac
"""


@pytest.fixture
def home(directory):
    return directory / "a 100% odd 'home' $x"


@pytest.fixture
def programs(directory):
    (directory / "bin").mkdir()
    for name, text in (("crontab", CRONTAB), ("systemctl", SYSTEMCTL)):
        (directory / "bin" / name).write_text(text)
        (directory / "bin" / name).chmod(0o755)
    return directory / "bin"


@pytest.fixture
def schedule(modules, programs):
    env = {"PATH": f"{programs}:{os.environ['PATH']}"}
    return lambda kind, run=modules, **more: run("session_backend", state="cleaned", schedule=kind, _env=env, **more)


def test_the_cron_entry_sweeps_and_announces_without_ansible(modules, play, home, directory, programs, inbox):
    task = {
        "erlmcp.beam.session_backend": {"home": "{{ at }}", "state": "cleaned", "schedule": "cron"},
        "environment": {"PATH": f"{programs}:{os.environ['PATH']}"},
    }
    assert play([{"tasks": [task, task]}], vars={"at": home}).count("changed") == 1
    inbox.register(home, events=["session.expired"])
    modules("session_backend", id="s", timeout_ms=1)
    *times, command = (programs / "table").read_text().split(" ", 5)
    assert times == ["*/5", "*", "*", "*", "*"] and "%" not in command.replace("\\%", "")
    assert sh("/bin/sh", "-c", command, env={"PATH": "/usr/bin:/bin"}) == ""
    assert inbox.wait_for("session.expired")["data"]["session"] == "s"
    until_idle(directory)
    (home / "sessions/sessions.db").write_text("torn" * 100)
    assert "is corrupt" in sh("/bin/sh", "-c", f"exec 2>&1; ! {command}", env={})


def test_the_users_own_cron_lines_are_kept(home, programs, schedule):
    own = b"MAILTO=me\n\n# caf\xe9\n@daily true\n"
    (programs / "table").write_bytes(own)
    assert schedule("cron", _check=True)["changed"] and not home.exists()
    schedule("cron")
    assert schedule("cron", schedule_minutes=10)["changed"]
    assert (programs / "table").read_bytes().removeprefix(own).count(b"\n") == 1
    assert (home / "sweepers/disk.pyz").stat().st_mode & 0o777 == 0o600
    assert schedule("none")["changed"] and not schedule("none")["changed"]
    assert (programs / "table").read_bytes() == own and not list((home / "sweepers").iterdir())


def test_the_timer(modules, home, directory, programs, schedule):
    need("unshare", "systemd-analyze", root=True)
    units = directory / "units"
    units.mkdir()
    private = {"_prefix": ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc/systemd/system && exec "$@"', units]}
    assert schedule("systemd", **private)["changed"] and not schedule("systemd", **private)["changed"]
    service, timer = sorted(units.iterdir())
    assert timer.name not in sh("sh", "-c", 'systemd-analyze verify "$@" 2>&1', "sh", service, timer)
    (line,) = [line for line in service.read_text().splitlines() if line.startswith("ExecStart=")]
    modules("session_backend", id="s", timeout_ms=1)
    sh(*shlex.split(line.removeprefix("ExecStart=").replace("%%", "%").replace("$$", "$")))
    assert modules("session_backend", state="cleaned")["removed"] == []
    (programs / "enabled").unlink()
    before = snapshot(units)
    assert schedule("systemd", **private)["changed"] and (programs / "enabled").exists() and snapshot(units) == before
    assert schedule("cron", **private)["changed"]
    assert not list(units.iterdir()) and not (programs / "enabled").exists()


def test_a_scheduler_that_is_missing_or_refuses_is_reported(modules, programs, schedule):
    missing = modules.fails("session_backend", state="cleaned", schedule="cron", _env={"PATH": "/no/such"})
    assert missing["error"] == "unsupported"
    assert schedule("cron", modules.fails, schedule_minutes=60)["error"] == "invalid_input"
    (programs / "denied").touch()
    assert "not allowed" in schedule("cron", modules.fails)["msg"]
    assert schedule("none")["changed"]
