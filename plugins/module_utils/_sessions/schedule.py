"""The scheduled sweep: a copy of this code that runs without Ansible, and a systemd timer or cron entry for it."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
import shlex
import shutil
import sys
import tempfile
import typing as t
from pathlib import Path

from .._core.errors import BeamError, Code, explain
from .._host import bundle, durable, runner
from .._host.home import Home
from . import lifecycle
from .backend import Backend
from .host import SessionHost

_MAIN = "from beam._sessions.schedule import main\nraise SystemExit(main({home!r}, {backend!r}))\n"
_SERVICE = """[Unit]
Description=Sweep expired erlmcp.beam sessions

[Service]
Type=oneshot
{user}ExecStart={command}
# The deliveries that a sweep starts must outlive it.
KillMode=process
"""
_TIMER = """[Unit]
Description=Sweep expired erlmcp.beam sessions every {minutes} minutes

[Timer]
OnCalendar=*:0/{minutes}

[Install]
WantedBy=timers.target
"""


def main(home: str, backend: dict[str, t.Any]) -> str | None:
    """What the timer runs. Returns the message of a failure."""
    os.umask(0o022)
    try:
        lifecycle.sweep(SessionHost(Home.at(home), Backend(**backend), check_mode=False))
    except Exception as error:
        return explain(error).message
    return None


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Has `scheduler` (systemd, cron or none), and no other, sweep a store.

    Call arrange_in_home() as the home's owner, then arrange_timer() as the task's user. Each is true after a change.
    """

    host: SessionHost
    scheduler: str
    minutes: int

    @property
    def _program(self) -> Path:
        return self.host.home.root / "sweepers" / f"{self.host.backend.key}.pyz"

    @property
    def _name(self) -> str:
        return "erlmcp-sweep-" + hashlib.sha256(os.fsencode(self._program)).hexdigest()[:12]

    def _argv(self, scheduler: str) -> list[str] | None:
        return [sys.executable, "-E", str(self._program)] if scheduler == self.scheduler else None

    def check(self) -> None:
        if not 1 <= self.minutes <= 59:
            raise BeamError(Code.INVALID_INPUT, f"schedule_minutes is {self.minutes}.", "Give 1 to 59.")
        if "\n" in str(self._program):
            raise BeamError(
                Code.INVALID_INPUT, "A scheduler cannot name a home with a line break in it.", "Choose another."
            )
        needed = {"systemd": "systemctl", "cron": "crontab"}.get(self.scheduler)
        if needed and not shutil.which(needed):
            raise BeamError(
                Code.UNSUPPORTED, f"{needed} is not on this host.", "Install it, or choose another schedule."
            )

    def arrange_in_home(self) -> bool:
        """The program, and the owner's own crontab."""
        host = self.host
        program = None
        if self.scheduler != "none":
            main = _MAIN.format(home=str(host.home.root), backend=dataclasses.asdict(host.backend))
            program = bundle.pack(("_core", "_host", "_events", "_sessions"), main)
        # In check mode we are still root.
        whose = ["-u", host.home.owner.name] if host.home.owner and host.check_mode else []
        with host.lock():
            changed = _put(self._program, program, 0o600, host.check_mode)
            changed |= _cron(self._name, self._argv("cron"), self.minutes, host.check_mode, whose)
        return changed

    def arrange_timer(self) -> bool:
        """The owner can replace the program, so root's timer runs it as the owner, and root's crontab not at all."""
        owner, check_mode = self.host.home.owner, self.host.check_mode
        user = f"User={owner.uid}\n" if owner else ""
        with contextlib.nullcontext() if owner else self.host.lock():
            changed = _timer(self._name, self._argv("systemd"), user, self.minutes, check_mode)
        if owner:
            changed |= _cron(self._name, None, self.minutes, check_mode)
        return changed


def _timer(name: str, argv: list[str] | None, user: str, minutes: int, check_mode: bool) -> bool:
    as_root = os.geteuid() == 0
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    directory = Path("/etc/systemd/system") if as_root else Path(config, "systemd/user")
    systemctl = ["systemctl", "--system" if as_root else "--user"]
    service, timer = directory / f"{name}.service", directory / f"{name}.timer"
    if argv is None:
        if not timer.exists() and not service.exists():
            return False
        if not check_mode:
            if timer.exists():
                _run(*systemctl, "disable", "--now", timer.name)
            durable.remove(timer, "schedule")
            durable.remove(service, "schedule")
            _run(*systemctl, "daemon-reload")
        return True
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"})
    command = " ".join(f'"{word.translate(escapes)}"' for word in argv)
    changed = _put(service, _SERVICE.format(user=user, command=command).encode(), 0o644, check_mode)
    changed |= _put(timer, _TIMER.format(minutes=minutes).encode(), 0o644, check_mode)
    changed = changed or any(_ask(*systemctl, query, timer.name)[0] for query in ("is-enabled", "is-active"))
    if changed and not check_mode:
        _run(*systemctl, "daemon-reload")
        _run(*systemctl, "enable", "--now", timer.name)
    return changed


def _cron(name: str, argv: list[str] | None, minutes: int, check_mode: bool, whose: t.Sequence[str] = ()) -> bool:
    if not shutil.which("crontab"):
        return False
    code, table, complaint = _ask("crontab", *whose, "-l")
    if code and "no crontab" not in complaint and "No such file" not in complaint:
        if argv is None:
            return False  # A user who may not use cron has no entry of ours.
        raise BeamError(Code.SCHEDULE_FAILED, f"crontab -l failed: {complaint}.", "Fix that, or use systemd.")
    old = table.removesuffix("\n").split("\n") if table else []
    new = [line for line in old if not line.endswith(f" # {name}")]
    if argv:
        # To cron a bare % is a line break. Outside the quotes, the shell drops a backslash if cron has not.
        command = " ".join("\\%".join(map(shlex.quote, word.split("%"))) for word in argv)
        new.append(f"*/{minutes} * * * * {command} # {name}")
    if sorted(new) == sorted(old):
        return False
    if not check_mode:
        with tempfile.NamedTemporaryFile() as stream:
            stream.writelines(os.fsencode(f"{line}\n") for line in new)
            stream.flush()
            _run("crontab", stream.name)
    return True


def _put(path: Path, content: bytes | None, mode: int, check_mode: bool) -> bool:
    if content == (path.read_bytes() if path.exists() else None):
        return False
    if check_mode:
        return True
    if content is None:
        durable.remove(path, "schedule")
    else:
        durable.write_file(path, content, "schedule", mode)
    return True


def _ask(*argv: str) -> tuple[int, str, str]:
    """The exit status, stdout as it was written, and stderr."""
    done = runner.run(argv, timeout=60)
    return done.code, os.fsdecode(done.stdout), done.complaint


def _run(*argv: str) -> None:
    code, _output, complaint = _ask(*argv)
    if code:
        raise BeamError(Code.SCHEDULE_FAILED, f"Cannot schedule the sweep: {complaint}.", "Fix that, then run again.")
