"""Finding the releases that have no ERTS of their own. Each boots only with exact versions of OTP's applications."""

from __future__ import annotations

import os
import re
import typing as t
from pathlib import Path

from . import runtime, units
from .launch import Launch
from .runtime import Origin
from .view import View
from .vms import Vm

_RELATIVE_START_SCRIPT = re.compile(r"\s(\./)?bin/")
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
    return named_in(units.show([unit], "ExecStart", "WorkingDirectory")[0] if units.is_booted() else {})


def named_in(shown: t.Mapping[str, str]) -> list[str]:
    """As started_by(), from those properties of the unit."""
    command = shown.get("ExecStart", "")
    directory = [shown.get("WorkingDirectory", "")] if _RELATIVE_START_SCRIPT.search(command) else []
    return started_through([*units.paths_in(command), *directory])


def started_through(paths: t.Sequence[str]) -> list[str]:
    """Return the roots of the releases that a command with these paths starts, itself or through a script."""
    scripts = units.texts_of(filter(os.path.isabs, paths))
    return _roots_among(paths) or _roots_among(units.paths_in("\n".join(scripts.values())))


def _roots_among(paths: t.Iterable[str]) -> list[str]:
    """Return the roots of the releases to which these paths lead, if they borrow applications."""
    view = View()
    real = [Path(found) for path in paths if os.path.isabs(path) and (found := view.resolve(path))]
    above = dict.fromkeys(str(one) for path in real for one in [path, *path.parents][: _DEEPEST + 1])
    return [root for root in above if view.is_dir(f"{root}/releases") and runtime.borrowed(view, root)]


def needs_of(root: str, lent: t.Container[str], boot: str | None = None) -> dict[str, str]:
    """Return the version that a release needs of each application that a runtime lends it."""
    return {name: version for name, version in runtime.borrowed(View(), root, boot).items() if name in lent}
