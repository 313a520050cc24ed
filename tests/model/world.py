"""A real home on a small disk, with a tiny runtime and a service that runs from it."""

import contextlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..crash import invariants, quick
from ..support import sh
from ..support.machine import NOBODY, script
from ..support.otp import stub_source

VERSIONS = ["25.1", "25.2", "25.3", "25.4"]
UNHEALTHY = "25.3"  # It verifies, and the service fails its health check on it.
_EMULATOR = "lib/erlang/erts-1.0/bin/beam.smp"  # A copy of sleep, which /proc then shows as a VM of that tree.
_CONTROL = f"""cd "$(dirname "$0")"
runs() {{ readlink "/proc/$(cat pid)/exe"; }}
case $1 in
  drain) touch drained ;;
  resume) rm -f drained ;;
  health) runs | grep beam.smp | grep -qv /{UNHEALTHY}- ;;
  restart)
    if runs | grep -q beam.smp; then kill -9 "$(cat pid)"; fi
    while runs; do :; done
    program=$(readlink -e ../home/current/{_EMULATOR}) || exit 1
    setsid "$program" 3600 & echo $! > pid
    until runs | grep -q beam.smp; do :; done ;;
esac"""


@dataclass(frozen=True)
class Seen:
    """What the test itself reads of the host. Trees are their links' text, store/<name>."""

    current: str | None
    previous: str | None
    running: str | None
    trees: frozenset
    held: frozenset  # versions
    rollout: dict | None
    managed: bool
    drained: bool


def version_of(tree):
    return tree and tree.removeprefix("store/").partition("-")[0]


class World:
    def __init__(self, directory, owner_is_nobody):
        self.directory, self.home, self.service = directory, directory / "home", directory / "service"
        self.owner = NOBODY.pw_uid if owner_is_nobody else 0
        self.witness = directory / "who-ran-erl"
        self.witness.touch()
        self.witness.chmod(0o666)
        self.control = script(self.service / "control", _CONTROL)
        self.sources = {version: self._source(version) for version in VERSIONS}

    @contextlib.contextmanager
    def mounted(self):
        self.home.mkdir()
        sh("mount", "-t", "tmpfs", "-o", f"size=160m,mode=755,uid={self.owner}", "none", self.home)
        sh("chown", "-R", self.owner, self.service)
        try:
            yield self
        finally:
            sh("umount", "--lazy", self.home)

    @contextlib.contextmanager
    def full_disk(self):
        used = shutil.disk_usage(self.home).used
        sh("mount", "-o", f"remount,size={max(used, 4096)}", self.home)
        try:
            yield
        finally:
            sh("mount", "-o", "remount,size=160m", self.home)

    def module(self, name, **args):
        return quick.module(name, self.home, **args)

    def service_pid(self):
        with contextlib.suppress(OSError, ValueError):
            return int((self.service / "pid").read_text())

    def look(self):
        home, running = self.home, None
        with contextlib.suppress(OSError):
            program = os.readlink(f"/proc/{self.service_pid()}/exe")
            running = program.removeprefix(f"{home}/").partition(f"/{_EMULATOR}")[0]
        return Seen(
            current=invariants.target(home, "current"),
            previous=invariants.target(home, "previous"),
            running=running,
            trees=frozenset(f"store/{mark.parts[-3]}" for mark in home.glob("store/*/.erlmcp/published")),
            held=frozenset(hold.parent.name for hold in home.glob("holds/*/[!.]*")),
            rollout=_record(home / "rollout.json"),
            managed=(home / "service.json").exists(),
            drained=(self.service / "drained").exists(),
        )

    def _source(self, version):
        install = quick.INSTALL.format(applications=" ".join(quick.APPLICATIONS))
        install += f'mkdir -p "$prefix/{Path(_EMULATOR).parent}"; cp /usr/bin/sleep "$prefix/{_EMULATOR}"\n'
        install += 'mkdir -p "$root/releases/25"; cp OTP_VERSION "$root/releases/25"\n'
        erl = quick.ERL.replace("\n", f"\nid -u >> {self.witness}\n", 1)
        return stub_source(self.directory, version, files={"install.sh": install, "erl": erl, "payload": quick.PAYLOAD})


def _record(path):
    return json.loads(path.read_text()) if path.exists() else None
