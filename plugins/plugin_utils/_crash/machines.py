"""Which disposable hosts a crash test gets: from the playbook's groups, an inventory, or Molecule's platforms."""

from __future__ import annotations

import os
import re
import typing as t
from pathlib import Path

from ansible import constants
from ansible.errors import AnsibleError
from ansible.inventory.manager import split_host_pattern
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar

from ...module_utils._host.docker_api import has_image
from .._compat import load_templates, templated
from .containers import SETTINGS, Machine, engine
from .plan import Plan, invalid

_MOLECULE = "molecule"  # as the image: use the scenario's platforms
_LOCALHOST = ("localhost", "127.0.0.1")
_EVERYONE = ("all", "*")
_IMPORTS = ("import_playbook", "ansible.builtin.import_playbook")
_TYPES = {"privileged": "bool", "capabilities": "list", "volumes": "list", "env": "dict", "network_mode": "str"}


def collection_paths() -> list[str]:
    """Return the user's own paths for collections, after the one that has this very collection."""
    paths = os.environ.get("ANSIBLE_COLLECTIONS_PATH") or os.pathsep.join(constants.COLLECTIONS_PATHS)
    return list(dict.fromkeys([str(Path(__file__).parents[6]), *paths.split(os.pathsep)]))


def molecule_machines(plan: Plan) -> list[Machine]:
    """Return the scenario's platforms, if they are wanted. A test with a verify step has to ask for them."""
    unasked = plan.compares and not plan.image and not plan.inventory
    if plan.image != _MOLECULE and not unasked:
        return []
    scenario = _load(os.environ["MOLECULE_FILE"]) if "MOLECULE_FILE" in os.environ else {}
    platforms = [platform for platform in scenario.get("platforms") or () if platform.get("image")]
    if not platforms:
        if unasked:
            return []
        raise invalid("There is no Molecule scenario whose platforms have images. Run in one, or name an image.")
    machines = []
    with engine() as api:
        for platform in platforms:
            built = f"molecule_local/{platform['image']}"  # Molecule's name for the image that it derives.
            image = built if not platform.get("pre_build_image") and has_image(api, built) else platform["image"]
            own = {name: platform[name] for name in SETTINGS if name in platform}
            settings = _container_settings({**own, **plan.container})
            machines.append(Machine(str(platform["name"]), str(image), platform.get("groups") or (), **settings))
    return machines


def of_image(plan: Plan, hosts: t.Mapping[str, t.Sequence[str]]) -> list[Machine]:
    """Return a machine for each of the hosts, which are given with their groups."""
    return [Machine(name, str(plan.image), hosts[name], **_container_settings(plan.container)) for name in hosts]


def hosts_for_playbooks(plan: Plan) -> dict[str, list[str]]:
    """Make up one host for each group that a play names, so that `web` has the host `web-1`."""
    groups: dict[str, list[str]] = {}
    named = set()
    for step in (plan.run, plan.setup, plan.recover):
        if step is None or callable(step):
            continue
        for parts in _patterns(os.fspath(step), {**plan.forwarded.variables, **plan.vars}):
            also_in = [_group(part[1:]) for part in parts if part.startswith("&")]
            named.update(parts)
            for part in parts:
                if part in _EVERYONE and also_in:
                    groups.setdefault(also_in[0], []).extend(also_in)
                elif part not in (*_EVERYONE, *_LOCALHOST) and not part.startswith(("!", "&")):
                    groups.setdefault(_group(part), []).extend([_group(part), *also_in])
    if groups:
        return {f"{group}-1": list(dict.fromkeys(memberships)) for group, memberships in groups.items()}
    # A role's test playbook often names only localhost. Whoever gives an image does not mean this machine.
    only_local = named and named.issubset(_LOCALHOST)
    return {min(named) if only_local else "instance": []}


def _container_settings(given: t.Mapping[str, t.Any]) -> dict[str, t.Any]:
    spec = {name: {"type": _TYPES.get(name, "raw")} for name in SETTINGS}
    checked = ArgumentSpecValidator(spec).validate(dict(given))
    if checked.error_messages:
        raise invalid(f"The settings for containers are wrong: {' '.join(checked.error_messages)} Correct them.")
    return {name: value for name, value in checked.validated_parameters.items() if value is not None}


def _group(pattern: str) -> str:
    """Return a group's name that matches the pattern."""
    name = re.sub(r"\[[-\d:]*\]$", "", pattern).replace("*", "")
    if not re.fullmatch(r"[\w.-]+", name):
        raise invalid(f"Cannot make up a host for the pattern {pattern!r}. Give an inventory as well as the image.")
    return name


def _patterns(name: str, variables: t.Mapping[str, t.Any]) -> t.Iterator[list[str]]:
    """Yield the parts of each play's `hosts`, through imported playbooks."""
    path = _locate(name)
    plays = _load(str(path))
    for play in plays if isinstance(plays, list) else ():
        if not isinstance(play, dict):
            continue  # The run itself reports a playbook that is malformed.
        own = play.get("vars")
        known = {**(own if isinstance(own, dict) else {}), **variables}
        for key in _IMPORTS:
            if key in play:
                imported = _template(play[key], known, path)
                beside = path.parent / imported
                yield from _patterns(str(beside) if beside.is_file() else imported, known)
        if play.get("hosts"):
            yield split_host_pattern(_template(play["hosts"], known, path))


def _template(value: t.Any, variables: t.Mapping[str, t.Any], path: Path) -> t.Any:
    try:
        return templated(Templar(loader=DataLoader(), variables=dict(variables)), value)
    except AnsibleError:
        raise invalid(
            f"Cannot work out {value!r} in {path}. Pass its variables, or give an inventory as well as the image."
        ) from None


def _locate(name: str) -> Path:
    candidates = [Path(name)]
    if in_collection := re.fullmatch(r"(\w+)\.(\w+)\.(\w+)", name):
        collections = collection_paths()
        inner = "ansible_collections/{}/{}/playbooks/{}".format(*in_collection.groups())
        candidates += [Path(top, inner + suffix).expanduser() for top in collections for suffix in (".yml", ".yaml")]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise invalid(f"There is no playbook {name}. Check the path.")


def _load(path: str) -> t.Any:
    try:
        return load_templates(os.path.abspath(path))
    except AnsibleError as error:
        raise invalid(f"Cannot read {path}: {error} Correct it, or give an inventory as well as the image.") from None
