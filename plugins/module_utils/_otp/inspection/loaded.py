"""The runtime that a running VM has loaded, which may no longer be the one on disk."""

from __future__ import annotations

import os
import re
import typing as t
from dataclasses import replace

from . import packaging, runtime
from .launch import Launch
from .runtime import Origin, Runtime
from .view import View

IN_ERTS = re.compile(r"(.*)/erts-(\d[\d.]{0,30})/bin/[^/]+")
# Of what a code path adds, only these can have an advisory of OTP's.
_NAMES = (
    "asn1 common_test compiler crypto debugger dialyzer diameter edoc eldap erl_docgen erl_interface et eunit ftp "
    "inets jinterface megaco mnesia observer odbc os_mon parsetools public_key reltool runtime_tools sasl snmp ssh ssl "
    "syntax_tools tftp tools wx xmerl"
)
_OTP_APPLICATIONS = frozenset(_NAMES.split())


class Loaded(t.NamedTuple):
    runtime: Runtime
    outdated: bool = False  # Its files have changed since it started.


def read(view: View, program: str, launch: Launch, booted_at: float | None) -> Loaded:
    """Files that are newer than the VM do not count for it."""
    past = replace(view, until=booted_at)
    now, then = _on_disk(view, program, launch), _on_disk(past, program, launch)
    lost_some = bool(now.root) and past.has_lost_entries(f"{now.root}/lib")
    if then == now and not lost_some:
        return Loaded(now)
    # Something was replaced, so a file that seems to have only new metadata may have been overwritten by `cp -p`.
    then = _on_disk(replace(past, strict=True), program, launch)
    # An application that is only there in new files may have replaced one that the VM still runs, so the list is
    # unknown. The VM is then judged by its release, with all of that release's applications.
    whole = not lost_some and (then.applications or {}).keys() >= (now.applications or {}).keys()
    return Loaded(replace(now, version=then.version, applications=then.applications if whole else None), outdated=True)


def replaced(program: str) -> Loaded:
    """The files on disk, such as a newer package with its backports, say nothing of what still runs."""
    located = IN_ERTS.fullmatch(program)
    root = located[1] if located else None
    origin = Origin.PACKAGE if root == packaging.DISTRIBUTION_ROOT else Origin.OTHER
    return Loaded(Runtime(root, origin=origin), outdated=True)


def _on_disk(view: View, program: str, launch: Launch) -> Runtime:
    found = _installed(view, program, launch)
    return found if found.applications is None else _with_code_path(view, found, launch)


def _installed(view: View, program: str, launch: Launch) -> Runtime:
    """The program decides. The command line only says where a release that bundles no ERTS has its applications."""
    located = IN_ERTS.fullmatch(program)
    root, erts = (located[1] or "/", located[2]) if located else (None, None)
    claimed = view.resolve(launch.root) if launch.root else None
    if claimed and claimed != root and not any(name.startswith("erts-") for name in view.names(claimed)):
        found = runtime.read(view, claimed, launch.boot, erts)
        if found.applications or not root:
            return replace(found, version=found.version or (root and runtime.labelled_version(view, root)))
    if not root:
        return Runtime()
    found = runtime.read(view, root, launch.boot, erts)
    if found.applications is None:
        return found
    applications = dict(found.applications)
    for directory in launch.libraries:
        applications = {**runtime.libraries(view, directory, {}), **applications}
    return replace(found, applications=applications)


def _with_code_path(view: View, found: Runtime, launch: Launch) -> Runtime:
    """Add what -pa, ERL_LIBS and -pz supply. The first two come before the runtime's own applications."""

    def outside(directories: t.Iterable[str]) -> list[str]:
        resolved = filter(None, map(view.resolve, directories))
        return [path for path in resolved if not f"{path}/".startswith(f"{found.root}/lib/")]

    first: dict[str, str] = {}
    for directory in reversed(outside(launch.erl_libs or ())):
        first.update(runtime.libraries(view, directory, {}))
    first.update(_in_ebins(view, outside(launch.before)))
    own = dict(found.applications or {})
    last = {name: version for name, version in _in_ebins(view, outside(launch.after)).items() if name not in own}
    added = {name: version for name, version in {**last, **first}.items() if name in _OTP_APPLICATIONS}
    # A package's changelog says nothing of an application from elsewhere.
    return replace(found, applications={**own, **added}, backports=None) if added else found


def _in_ebins(view: View, directories: list[str]) -> dict[str, str]:
    found = {}
    for directory in directories:
        for name, suffix in map(os.path.splitext, view.names(directory)):
            if suffix == ".app" and name in _OTP_APPLICATIONS and (version := runtime.vsn(view, directory, name)):
                found[name] = version
    return found
