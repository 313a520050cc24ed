"""Running our modules: alone, which is quick, or through ansible-playbook."""

import hashlib
import json
import os
import re
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import yaml
from ansible.release import __version__ as ansible_version

from . import COLLECTIONS, HOST_PYTHON, WORK

# What to add to an environment for a package client, which must work as the machine has it set up.
ONLINE = {name: os.environ.get(name, "") for name in ("https_proxy", "no_proxy")}
# For a test that reads a playbook's output while it runs: Ansible does not flush a pipe.
LIVE = {"PYTHONUNBUFFERED": "1"}
WRAPS_MESSAGES = tuple(map(int, ansible_version.split(".")[:2])) < (2, 19)
_WARNING = re.compile(r"^\[WARNING\]: .*(?:\n(?![\[ ]|(?:ok|changed|fatal|failed|skipping|included): ).+)+", re.M)


def _unwrapped(output):
    """Put each warning back on one line. It was broken at a space, after a hyphen, or within a very long word."""
    return _WARNING.sub(lambda found: re.sub(r"(?<=\w-)\n|(?<=\S{79})\n", "", found[0]).replace("\n", " "), output)


def environment(directory, **extra):
    """Traffic that is not for loopback goes to a closed port on loopback, so no default URL is ever reached."""
    env = {key: value for key, value in os.environ.items() if not key.startswith(("ERLMCP_", "PYTHONDONTWRITE"))}
    return {
        **env,
        "PATH": f"{Path(sys.executable).parent}:{env['PATH']}",
        "PYTHONPATH": str(COLLECTIONS),
        "ANSIBLE_COLLECTIONS_PATH": str(COLLECTIONS),
        "ANSIBLE_HOME": str(directory / "ansible"),
        "ANSIBLE_NOCOLOR": "1",
        "ANSIBLE_PIPELINING": "1",
        "XDG_CACHE_HOME": str(directory / "controller"),
        "PYTHONPYCACHEPREFIX": str(WORK / "pycache"),
        "https_proxy": "http://127.0.0.1:9",
        "no_proxy": "127.0.0.1,localhost",
        **{key: str(value) for key, value in extra.items()},
    }


class Modules:
    """modules("otp_info", version="27.3") runs the module in a process of its own, and returns its result."""

    def __init__(self, directory, home):
        self.directory, self.home = directory, home

    def __call__(self, module, /, **args):
        result = self.result(self.start(module, **args))
        assert not result.get("failed"), result
        return result

    def fails(self, module, /, **args):
        result = self.result(self.start(module, **args))
        assert result.get("failed"), result
        assert "Traceback" not in result["msg"] and result.get("error") != "internal_error", result
        return result

    def start(self, module, /, _check=False, _env=None, _prefix=(), **args):
        args = {"home": str(self.home), "_ansible_check_mode": _check, "_ansible_diff": True, **args}
        path = self.directory / f"args-{uuid.uuid4().hex}.json"
        path.write_text(json.dumps({"ANSIBLE_MODULE_ARGS": args}, default=str))
        argv = [*_prefix, sys.executable, "-m", f"ansible_collections.erlmcp.beam.plugins.modules.{module}", path]
        env = environment(self.directory, **(_env or {}))
        return subprocess.Popen(argv, env=env, cwd=self.directory, stdout=subprocess.PIPE, text=True)

    @staticmethod
    def result(process):
        output = process.communicate(timeout=900)[0]
        return json.loads(output) if output.strip() else {"failed": True, "msg": "no result", "rc": process.returncode}


@dataclass
class Played:
    code: int
    output: str

    def count(self, what, host=None):
        """A figure of the recap, such as `changed`, for one host or summed."""
        rows = re.findall(rf"^(\S+)\s+:.*\b{what}=(\d+)", self.output.rpartition("PLAY RECAP")[2], re.M)
        assert rows, self.output
        return sum(int(number) for name, number in rows if host in (None, name))


class Playbooks:
    """play([plays]) or play("erlmcp.beam.install", vars={...}) runs ansible-playbook; on localhost by default."""

    def __init__(self, directory, prefix=()):
        self.directory, self.prefix = directory, prefix

    def __call__(self, *args, **options):
        played = self.result(self.start(*args, **options))
        assert played.code == 0, played.output
        return played

    def fails(self, *args, **options):
        played = self.result(self.start(*args, **options))
        assert played.code != 0, played.output
        assert "Traceback" not in played.output, played.output
        return played

    def start(self, playbook, *args, vars=None, hosts=None, env=None):
        hosts = hosts or {"localhost": {"ansible_connection": "local"}}
        inventory = self._write({"all": {"hosts": hosts, "vars": {"ansible_python_interpreter": HOST_PYTHON}}})
        if not isinstance(playbook, (str, Path)):
            playbook = self._write([{"hosts": "all", "gather_facts": False, **play} for play in playbook])
        return subprocess.Popen(
            [*self.prefix, "ansible-playbook", "-i", inventory, "-e", f"@{self._write(vars or {})}", playbook, *args],
            env=environment(self.directory, **(env or {})),
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    @staticmethod
    def result(process):
        output = process.communicate(timeout=2400)[0]
        # A later ansible-core would remove what was used. 2.16 warns of its own task that validates a role's arguments.
        assert WRAPS_MESSAGES or "[DEPRECATION WARNING]" not in output, output
        return Played(process.returncode, _unwrapped(output) if WRAPS_MESSAGES else output)

    def _write(self, data):
        """Equal data gets the same file, as a user's inventory is the same from run to run."""
        text = yaml.safe_dump(json.loads(json.dumps(data, default=str)), sort_keys=False)
        path = self.directory / f"{hashlib.sha256(text.encode()).hexdigest()[:8]}.yml"
        if not path.exists():
            path.write_text(text)
        return path


def warnings_of(result):
    return str(result.get("warnings", ""))


def said(played):
    """The output on one line: Ansible wraps long warnings."""
    return " ".join(played.output.split())
