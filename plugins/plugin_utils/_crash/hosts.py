"""The hosts of a crash test, and the Ansible commands that reach them. The caller's inventory is never one."""

from __future__ import annotations

import json
import os
import shutil
import sys
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ansible import constants

from ...module_utils._host import crash, runner
from .containers import Machine, examine
from .machines import collection_paths, hosts_for_playbooks, molecule_machines, of_image
from .plan import Plan, invalid
from .relay import CONNECTION
from .workers import LOCAL, Boundary, remote_journal, remote_mark

_CALLBACK = "erlmcp.beam.crash_point"


@dataclass(frozen=True)
class Hosts:
    inventories: tuple[str, ...]
    options: tuple[str, ...]  # for every playbook
    remote: tuple[str, ...] = ()  # hosts that the reset step restores
    machines: tuple[Machine, ...] = ()  # hosts that are containers
    local: tuple[str, ...] = ()  # hosts that are this machine

    @classmethod
    def of(cls, plan: Plan, directory: Path, sweep: str) -> Hosts:
        """`directory` gets files that may hold secrets. `sweep` labels containers."""
        options = (*plan.forwarded.vault_options, *plan.forwarded.become_options, *_extra_vars(plan, directory))
        from_molecule = molecule_machines(plan)
        if from_molecule or plan.image:
            return cls._of_containers(plan, directory, sweep, options, from_molecule)
        if plan.container:
            raise invalid("There are settings for containers, but no image. Name one.")
        if not plan.inventory:
            # A function or a verify step was written for the test. A playbook alone may be meant for production.
            if not (plan.local or plan.verify or callable(plan.run)):
                raise invalid(
                    "With no image, the playbook would really run on this machine, many times, and be killed midway. "
                    "Set crash_test_image or crash_test_inventory, or crash_test_local=true to allow that."
                )
            here = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
            inventory = json.dumps({"all": {"hosts": {"localhost": here}}})
            return cls((_write(directory / "inventory.json", inventory),), options)
        inventories = (os.path.abspath(plan.inventory),)
        connections = _connections(inventories, plan)
        remote = tuple(name for name, kind in connections.items() if kind not in LOCAL)
        if remote and not plan.reset:
            raise invalid(
                f"{', '.join(remote)} cannot be given a fresh work directory. "
                "Name an image, or a reset playbook that puts remote hosts back to their first state."
            )
        if remote and plan.cuts_power:
            raise invalid("A power cut needs a disk image on this machine. Use local hosts, or another fault.")
        if remote and (plan.fault == "reboot" or plan.traces):
            raise invalid("A reboot and the points during tasks need local hosts or containers. Name an image.")
        return cls(inventories, options, remote, local=tuple(name for name in connections if name not in remote))

    @classmethod
    def _of_containers(
        cls, plan: Plan, directory: Path, sweep: str, options: tuple[str, ...], wanted: list[Machine]
    ) -> Hosts:
        if plan.cuts_power:
            raise invalid("A power cut cannot strike a container. Use the fault reboot, or drop the image.")
        if "ansible_connection" in {**plan.forwarded.variables, **plan.vars}:
            raise invalid("The variable ansible_connection would take the tasks out of their containers. Drop it.")
        given: tuple[str, ...] = (os.path.abspath(plan.inventory),) if plan.inventory else ()
        if wanted and not given and os.path.isfile(os.environ.get("MOLECULE_INVENTORY_FILE", "")):
            given = (os.path.dirname(os.environ["MOLECULE_INVENTORY_FILE"]),)  # It has the scenario's variables.
        if not wanted and given:
            wanted = of_image(plan, dict.fromkeys(_connections(given, plan), ()))
        elif not wanted:
            wanted = of_image(plan, hosts_for_playbooks(plan))
        inventories = (*given, _write(directory / "inventory.json", json.dumps(_inventory(wanted))))
        if given:
            for name, kind in _connections(inventories, plan).items():
                if kind != CONNECTION:
                    raise invalid(
                        f"The host {name} would not be a container. Remove its ansible_connection from host_vars, "
                        "or give an inventory without that host."
                    )
        return cls(inventories, options, machines=examine(wanted, sweep))

    def boundary(self, local: bool) -> Boundary:
        """`local` is the option that lets any task run on this machine."""
        is_only_local = not self.remote and not self.machines
        return Boundary(None if local or is_only_local else self.local, self.remote)

    def playbook(self, playbook: str, variables: t.Mapping[str, t.Any], file: Path) -> list[str]:
        """The command that runs a playbook, with its variables kept in `file`."""
        if not self.remote:
            # A play can name a machine that no inventory has, with delegate_to or add_host.
            variables = {**variables, "ansible_ssh_executable": shutil.which("false") or "false"}
        _write(file, json.dumps(_as_data(variables)))
        name = os.path.abspath(playbook) if os.path.isfile(playbook) else playbook
        return [*_program("playbook", self.inventories), *self.options, "-e", f"@{file}", name]

    def end_tasks(self, tasks: t.Iterable[str]) -> list[str]:
        """The command that ends the processes of these tasks on the remote hosts."""
        return self._on_remote_hosts(_kill_script(crash.TASK, tasks))

    def clean_up(self, journal: str) -> list[str]:
        """The command that ends all that a run left on the remote hosts, and removes its journals there."""
        mark = remote_mark(journal)
        return self._on_remote_hosts(f"{_kill_script(crash.REMOTE, [mark])}; rm -f {remote_journal(mark, '*')}")

    def environment(self, scratch: Path) -> dict[str, str]:
        """Settings for every step, also one that is a function and starts Ansible by itself."""
        settings = {
            **_settings(),
            "ANSIBLE_INVENTORY": ",".join(self.inventories),
            "ANSIBLE_LOCAL_TEMP": str(scratch),  # A killed Ansible does not remove its temporary files.
            "ANSIBLE_CACHE_PLUGIN": "memory",  # Facts must not pass from one point to the next, or to real runs.
        }
        return settings if self.remote or self.machines else {**settings, "ANSIBLE_REMOTE_TMP": str(scratch)}

    def _on_remote_hosts(self, script: str) -> list[str]:
        command = [*_program("adhoc", self.inventories), *self.options]
        return [*command, "-m", "raw", "-a", f"{script}; true", ",".join(self.remote)]


def _kill_script(variable: str, marks: t.Iterable[str]) -> str:
    patterns = " ".join(f"-e {variable}={mark}" for mark in marks)
    return f"for pid in $(grep -lszxF {patterns} /proc/[0-9]*/environ | cut -d/ -f3); do kill -9 $pid; done"


def _write(path: Path, text: str) -> str:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as stream:
        stream.write(text)
    return str(path)


def _extra_vars(plan: Plan, directory: Path) -> t.Iterator[str]:
    """Always as files: any user can read a command line."""
    for number, text in enumerate(plan.forwarded.extra_vars):
        yield "-e"
        yield text if text.startswith("@") else "@" + _write(directory / f"extra-vars{number}.yml", text)


def _inventory(wanted: t.Sequence[Machine]) -> dict[str, object]:
    groups: dict[str, dict[str, dict[str, object]]] = {}
    for machine in wanted:
        for group in machine.groups:
            groups.setdefault(group, {"hosts": {}})["hosts"][machine.name] = None
    hosts = {each.name: {"ansible_connection": CONNECTION, "_crash_container": each.name} for each in wanted}
    groups.pop("all", None)
    return {"all": {"hosts": hosts, "children": groups}}


def _as_data(value: t.Any) -> t.Any:
    """Ansible would read text in a variables file as a template."""
    if isinstance(value, t.Mapping):
        return {str(key): _as_data(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_as_data(item) for item in value]
    return value if value is None or isinstance(value, (int, float)) else {"__ansible_unsafe": str(value)}


def _program(name: str, inventories: t.Iterable[str]) -> list[str]:
    # Nothing may be imported from the working directory, and Python 3.10 has no option -P to say so.
    start = f"import sys; sys.path[:] = filter(None, sys.path); from ansible.cli.{name} import main; main()"
    return [sys.executable, "-c", start, *(f"--inventory={each}" for each in inventories)]


def _settings() -> dict[str, str]:
    """Return the user's own settings, with this very collection and its callback added."""
    callbacks = os.environ.get("ANSIBLE_CALLBACKS_ENABLED") or ",".join(constants.CALLBACKS_ENABLED or ())
    return {
        "ANSIBLE_COLLECTIONS_PATH": os.pathsep.join(collection_paths()),
        "ANSIBLE_CALLBACKS_ENABLED": ",".join(filter(None, [_CALLBACK, callbacks])),
        "ANSIBLE_FORCE_COLOR": "0",
    }


def _connections(inventories: t.Sequence[str], plan: Plan) -> dict[str, object]:
    """Each host's ansible_connection, in the order of their names."""
    done = runner.run(
        [*_program("inventory", inventories), *plan.forwarded.vault_options, "--list"],
        env={**os.environ, **_settings(), "ANSIBLE_INVENTORY_UNPARSED_FAILED": "1"},
        timeout=plan.timeout,
    )
    if done.code:
        said = done.stderr.decode(errors="replace").strip()[-1000:]
        raise invalid(f"Ansible cannot read the inventory {inventories[0]}. Correct it.\n{said}")
    groups = json.loads(done.stdout)
    variables = groups.pop("_meta")["hostvars"]
    names = {name for group in groups.values() for name in group.get("hosts", ())}
    return {name: variables.get(name, {}).get("ansible_connection") for name in sorted(names)}
