"""The distribution's epmd units, whose addresses must outlive its packages."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from ..inspection import units
from ..provided.spec import Inheritance, call

UNITS = ("epmd.socket", "epmd.service")
_ADDRESS = re.compile(r"^Listen=(\S+:\d+) \(Stream\)$", re.MULTILINE)
_WHERE = re.compile(r"^(?:ListenStream|BindIPv6Only|FreeBind|BindToDevice)=.*$", re.MULTILINE)


def is_managed(top: Path) -> bool:
    """Whether systemd runs, and for this file system."""
    return top == Path("/") and units.is_booted()


def settings(top: Path, files: set[str]) -> Inheritance:
    """`files` are those of the packages."""
    shipped = [top / name.lstrip("/") for name in sorted(files) if name.endswith("/system/epmd.socket")]
    lines = [line for path in shipped[:1] if path.is_file() for line in _WHERE.findall(path.read_text())]
    shown = _systemctl("show", "--property=Listen", "epmd.socket") if is_managed(top) else ""
    return Inheritance(epmd_socket=lines, epmd_addresses=_ADDRESS.findall(shown), without_units=not shipped)


def is_listening(top: Path) -> bool:
    return is_managed(top) and _systemctl("is-active", "epmd.socket").strip() == "active"


def stop() -> None:
    """Or the distribution's program would go on running, from a deleted file."""
    _systemctl("stop", *UNITS)


def start() -> None:
    """A package's removal masks its units, and notes that it was not the user who did."""
    for unit in UNITS:
        with contextlib.suppress(FileNotFoundError):
            note = Path("/var/lib/systemd/deb-systemd-helper-masked", unit)
            note.stat()
            _systemctl("unmask", unit)
            note.unlink()
    if _systemctl("is-enabled", "epmd.socket").strip() == "enabled":
        _systemctl("start", "epmd.socket")


def _systemctl(*arguments: str) -> str:
    """The host may have no such unit. If the service needs one that fails, its own start tells."""
    return call(["systemctl", *arguments], check=False).text
