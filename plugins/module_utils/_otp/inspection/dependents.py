"""Finding what relies on a home's active runtime. This reads files and /proc, and runs no Erlang.

A release that has no ERTS of its own boots only with exact versions of OTP's applications.
"""

from __future__ import annotations

import os
import re
import typing as t
from pathlib import Path

from ..._core import rollout_record
from ..._core.files import read_rebuildable
from ..._core.intent import Dependents
from ..._core.tree import Tree
from ..._core.versions import numbers
from ..._host.home import Home
from ..model.reports import Origin
from . import runtime, services, units
from .procfs import Launch
from .view import View
from .vms import Vm

_RELATIVE_START_SCRIPT = re.compile(r"\s(\./)?bin/")
_PROGRAM = re.compile(r"\{ path=(/.*?) ; argv")  # In ExecStart, as systemctl shows it. The path may have spaces.
_DEEPEST = 3  # A start script or a boot file is at most this far below its release's root.


class Booted(t.NamedTuple):
    root: str
    boot: str  # the directory of its boot file


def booted_by(vm: Vm) -> Booted | None:
    """Return the release that a VM runs on somebody else's ERTS."""
    boot = None if vm.container or vm.runtime.origin is Origin.RELEASE else Launch.of(vm.pid).boot
    return Booted(os.path.dirname(os.path.dirname(boot)), boot) if boot else None


def started_by(unit: str) -> list[str]:
    """Return the roots of the releases that a unit would start now, whether or not it runs."""
    return _roots_among(start_paths(unit))


def named_in(shown: t.Mapping[str, str]) -> list[str]:
    """As started_by(), from the unit's properties ExecStart and WorkingDirectory."""
    return _roots_among(_start_paths_in(shown))


def start_paths(unit: str) -> list[str]:
    """Return the paths through which a unit starts releases, with their links unresolved."""
    return _start_paths_in(units.show([unit], "ExecStart", "WorkingDirectory")[0] if units.is_booted() else {})


def _start_paths_in(shown: t.Mapping[str, str]) -> list[str]:
    """Return the unit's programs that are in a release, or else the paths in its command that lead into one."""
    command = shown.get("ExecStart", "")
    programs = _PROGRAM.findall(command)
    directory = [shown.get("WorkingDirectory", "")] if _RELATIVE_START_SCRIPT.search(command) else []
    direct = [path for path in programs if _roots_among([path])]
    return direct or leading_to_releases(list(dict.fromkeys([*programs, *units.paths_in(command), *directory])))


def started_through(paths: t.Sequence[str]) -> list[str]:
    """Return the roots of the releases that a command with these paths starts, itself or through a script."""
    return _roots_among(leading_to_releases(paths))


def leading_to_releases(paths: t.Sequence[str]) -> list[str]:
    """Return those of a command's paths that lead into a release, or else those in its scripts that do."""
    if direct := [path for path in paths if _roots_among([path])]:
        return direct
    scripts = units.texts_of(filter(os.path.isabs, paths))
    return [path for path in units.paths_in("\n".join(scripts.values())) if _roots_among([path])]


def _roots_among(paths: t.Iterable[str]) -> list[str]:
    """Return the roots of the releases to which these paths lead."""
    view = View()
    real = [Path(found) for path in paths if os.path.isabs(path) and (found := view.resolve(path))]
    above = dict.fromkeys(str(one) for path in real for one in [path, *path.parents][: _DEEPEST + 1])
    return [root for root in above if view.is_dir(f"{root}/releases") and runtime.is_release(view, root)]


def needs_of(root: str, lent: t.Container[str], boot: str | None = None) -> dict[str, str]:
    """Return the version that a release needs of each application that a runtime lends it."""
    return {name: version for name, version in runtime.borrowed(View(), root, boot).items() if name in lent}


def boots_on(root: str, tree: Tree) -> bool:
    """Tell whether a tree has all of OTP that a release borrows from the active runtime."""
    return needs_of(root, runtime.PART_OF_OTP).items() <= runtime.applications_of(tree).items()


def observe_dependents(
    home: Home, broken_packages: t.Sequence[str], linked: bool, root: Path = Path("/")
) -> Dependents:
    """`linked` says that something outside the home is to lead to it."""
    system_erl = root / "usr/bin/erl"
    is_another = system_erl.exists() and not Path(os.path.realpath(system_erl)).is_relative_to(home.root)
    return Dependents(
        service=_running_service(home),
        rabbitmq=_rabbitmq(root),
        system_elixir=_system_elixir(root),
        other_erlang=is_another and not linked,
        companions=_companions(home),
        broken_packages=broken_packages,
    )


def versions_of_dependents(home: Home, root: Path = Path("/")) -> dict[str, object]:
    """The RabbitMQ, and the Elixir for each OTP major, that a new version must suit."""
    managed = {str(major): version for (name, major), version in _companions(home).items() if name == "elixir"}
    return {"rabbitmq": _rabbitmq(root), "system_elixir": _system_elixir(root), "elixir": managed}


def _running_service(home: Home) -> str | None:
    service = rollout_record.read_service(home)
    if service and any(vm.ours for vm in services.service_vms(home, service.unit)):
        return service.unit or "this host's service"
    return None


def _rabbitmq(root: Path) -> str | None:
    """Where the debs and the rpms put it. An upgrade may leave an old directory behind, with no programs."""
    programs = root.glob("usr/lib/rabbitmq/lib/rabbitmq_server-[0-9]*/sbin/rabbitmq-server")
    return max((path.parents[1].name.partition("-")[2] for path in programs), key=numbers, default=None)


def _companions(home: Home) -> dict[tuple[str, int], str]:
    found = {}
    for link in home.root.glob("companions/*-otp-*"):
        named = re.fullmatch(r"(\w+)-otp-([0-9]+)", link.name)
        if named and (seal := read_rebuildable(Tree(link).seal)):
            found[named[1], int(named[2])] = str(seal.get("version"))
    return found


def _system_elixir(root: Path) -> str | None:
    directories = [root / "usr/lib/elixir/lib", *root.glob("usr/share/elixir/*/lib")]
    found = (runtime.libraries(View(), str(directory), {}).get("elixir") for directory in directories)
    return next(filter(None, found), None)
