"""A deployed release that a script restarts as its own user, and a rollout of it through the host's module alone."""

import contextlib
import functools
import os
import signal
import socket
from pathlib import Path

from ansible_collections.erlmcp.beam.plugins.module_utils._host import processes

from ..crash import quick
from ..rollout.support import rollout_arguments
from ..support import HOST_PYTHON, processes_of, sh, until
from ..support.machine import NOBODY
from .projects import ASK, NEW, NEWER, OLD, ask, ssl_of, stand_ins, start_command

AS_NOBODY = f"setpriv --reuid={NOBODY.pw_uid} --regid={NOBODY.pw_gid} --clear-groups"
# `before-<command>` is a shell script that the command runs once, as a deploy at that very moment would.
_CONTROL = """#!/bin/sh
cd {directory}
if [ -e "before-$1" ]; then mv "before-$1" once; sh -e once || exit; fi
case $1 in
  health) exec {python} -c '{ask}' {port} 2>/dev/null ;;
  restart)
    if [ -e pid ] && grep -qsa {directory} "/proc/$(cat pid)/cmdline"; then
      kill -9 "$(cat pid)"
      while grep -qsa {directory} "/proc/$(cat pid)/cmdline"; do sleep 0.02; done
    fi
    echo start >> starts
    export HOME={directory}/data PATH={directory}/home/current/bin:/usr/bin:/bin LC_ALL=C.UTF-8
    export SHOP_PORT={port} GREETING=hello RELEASE_DISTRIBUTION=none RELEASE_TMP=$HOME ERL_CRASH_DUMP_SECONDS=0
    {as_nobody} {directory}/current/bin/shop {start} > output 2>&1 < /dev/null &
    echo $! > pid ;;
esac
"""


class Shop:
    def __init__(self, directory, kind):
        self.directory, self.kind, self.built = directory, kind, stand_ins()
        self.home, self.root, self.control = directory / "home", directory / "first", directory / "control"
        quick.preload()

    def create(self, versions=(OLD, NEW)):
        """Deploy the release. One with no ERTS gets OLD as the active runtime; the others' hosts have none."""
        (self.directory / "data").mkdir()
        os.chown(self.directory / "data", NOBODY.pw_uid, NOBODY.pw_gid)
        for version in versions:
            self.tree(version)
        if "-" in self.kind:
            self.module("otp_switch", version=OLD)
        self.deploy()
        return self

    def deploy(self, name="first", built_on=OLD):
        sh("sh", "-ec", self.deploying(name, built_on))

    def deploying(self, name="first", built_on=OLD):
        """Return a script that unpacks a build, over any that has this name, and points `current` at it."""
        root = self.directory / name
        unpack = (
            f"tar -C {self.built / built_on / self.kind} --owner=nobody --group={NOBODY.pw_gid} -c . | tar -xC {root}"
        )
        return f"mkdir -p {root}; {unpack}; ln -sfn {name} {self.directory}/current"

    @functools.cached_property
    def port(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            return free.getsockname()[1]

    def write_control(self):
        values = {"python": HOST_PYTHON, "ask": ASK, "as_nobody": AS_NOBODY, "start": start_command(self.kind)}
        self.control.write_text(_CONTROL.format(directory=self.directory, port=self.port, **values))
        self.control.chmod(0o755)

    def start(self):
        """Restart the service, and return which of the three patch levels it runs. None if it does not boot."""
        self.write_control()
        sh(self.control, "restart")
        pid = int((self.directory / "pid").read_text())
        until(lambda: self.runs() or not processes.find(pid))
        return self.runs()

    def stop(self):
        for pid in processes_of(self.directory):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        until(lambda: not self.runs())

    def runs(self):
        answer = ask(self.port)
        if answer:
            _erts, ssl, greeting, number, _path = answer.split()
            assert (greeting, number) == ("hello", "42")
            return next(version for version in (OLD, NEW, NEWER) if ssl_of(version) == ssl)
        return None

    def starts(self):
        return len((self.directory / "starts").read_text().splitlines())

    def fails_on(self, version):
        (self.directory / f"data/fails-on-ssl-{ssl_of(version)}").touch()

    def before(self, command, script):
        (self.directory / f"before-{command}").write_text(script)

    def module(self, name, **args):
        return quick.module(name, self.home, **args)

    def tree(self, version):
        found = sorted(self.home.glob(f"store/{version}-*"))
        if found:
            return found[0]
        return Path(self.module("otp_unpack", version=version, method="prebuilt", url=self.builds.as_uri())["tree"])

    @property
    def builds(self):
        return self.built / "builds"

    def commands(self):
        return {purpose: [str(self.control), purpose] for purpose in ("drain", "restart", "health", "resume")}

    def vars(self):
        commands = {f"otp_rollout_{purpose}": argv for purpose, argv in self.commands().items()}
        return {"otp_home": self.home, **commands}

    def step(self, step, version=NEW, relink="true", **more):
        """Run one step of a rollout, and return its result, failed or not."""
        request = {"version": version, "tree": self.tree(version).name, "commands": self.commands(), "timeout": 30}
        arguments = rollout_arguments(step, home=str(self.home), relink=relink, **{**request, **more})
        result = quick.run_module("_otp_rollout_host", arguments)
        assert result.get("error") != "internal_error", result
        return result

    def roll(self, version=NEW, **more):
        """Run the steps of a rollout until one fails, and return the last result."""
        claim = int(self.step("read")["host"]["claim"]) + 1
        for step in ("inspect", "plan", "claim", "roll"):
            result = self.step(step, version, claim=claim, **more)
            if result.get("failed"):
                print(result["msg"])
                break
        return result

    def relinks(self, name="first"):
        return sorted(path.name for path in (self.directory / name / "releases").iterdir() if "otp" in path.name)

    def files(self, name="first"):
        """Return each of the release's files with its content, owner and mode, less what relx writes at a start."""
        root = self.directory / name
        paths = [path for path in root.rglob("*") if path.is_file() and path.name != "sys.config"]
        return {str(path.relative_to(root)): (hash(path.read_bytes()), *path.stat()[0:5:4]) for path in paths}

    @property
    def switched(self):
        return "releases/start_erl.data" if self.kind.startswith("mix") else "bin/shop"
