"""A playbook that is run several times with one journal."""

import json
import re

import yaml

RESUME = {"import_role": {"name": "erlmcp.beam.resume_handlers"}}
FAIL = {"name": "Break", "fail": {}, "when": "broken | default(false)"}
TWO_HOSTS = {name: {"ansible_connection": "local"} for name in ("a", "b")}


def change(notify, **more):
    """A task that changes something in the first run only."""
    return {"name": "Change", "debug": {}, "changed_when": "first | default(false)", "notify": notify, **more}


def handler(name, **more):
    return {"name": name, "debug": {"msg": f"ran {name} on {{{{ inventory_hostname }}}}."}, **more}


class Site:
    """One playbook, run several times with one journal."""

    def __init__(self, play, directory):
        self.play, self.journal, self.path = play, directory / "journal", directory / "site.yml"
        self.output = ""

    def write(self, *plays):
        self.path.write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, **each} for each in plays]))

    def start(self, *args, kill=None, hosts=None, env=None, **variables):
        callbacks = "erlmcp.beam.crash_point,erlmcp.beam.durable_handlers"
        env = {"ANSIBLE_CALLBACKS_ENABLED": callbacks, "ERLMCP_HANDLER_JOURNAL": self.journal, **(env or {})}
        if kill:
            env.update(FIRST_PHASE="EXECUTION", FIRST_CRASH_TARGET=kill, TMPDIR=self.path.parent)
        return self.play.start(self.path, *args, vars=variables, hosts=hosts, env=env)

    def run(self, *args, code=0, kill=None, hosts=None, **more):
        """The handlers that ran, in order."""
        played = self.play.result(self.start(*args, kill=kill, hosts=hosts, **more))
        self.output = " ".join(played.output.split())
        assert played.code == (-9 if kill else code), played.output
        assert not re.search("Callback dispatch|Failure using method", self.output), played.output
        ran = re.findall(r'"msg": "ran (.*) on (.*)\."', played.output)
        return [f"{name}@{host}" if hosts else name for name, host in ran]

    def owed(self):
        return sorted(json.loads(path.read_text())["name"] for path in self.journal.rglob("[!.]*.json"))
