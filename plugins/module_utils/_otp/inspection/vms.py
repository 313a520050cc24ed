"""The Erlang VMs and the epmd that run on a host, managed or not. This reads /proc, and executes nothing.

The runtime that a VM has loaded may no longer be the one on disk.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import typing as t
from dataclasses import dataclass, replace

from ..._core.errors import BeamError
from ..._core.owners import User
from ..._core.tree import Name
from ..._host import holds, privilege, processes, runner
from ..._host.home import Home
from ..model.reports import Origin
from . import packaging, procfs, relinks, runtime, units
from .procfs import Launch
from .runtime import Emulator, Runtime
from .view import View, as_text

IN_ERTS = re.compile(r"(.*)/erts-(\d[\d.]{0,30})/bin/[^/]+")
_Json = t.TypeVar("_Json")


class Loaded(t.NamedTuple):
    runtime: Runtime
    outdated: bool = False  # Its files have changed since it started.


def read_loaded(view: View, program: str, launch: Launch, booted_at: float | None) -> Loaded:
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


def replaced_runtime(program: str) -> Loaded:
    """The files on disk, such as a newer package with its backports, say nothing of what still runs."""
    located = IN_ERTS.fullmatch(program)
    root = located[1] if located else None
    origin = Origin.PACKAGE if root == packaging.DISTRIBUTION_ROOT else Origin.OTHER
    return Loaded(Runtime(root, origin=origin), outdated=True)


def _installed(view: View, program: str, launch: Launch) -> Runtime:
    """The program decides. The command line only says where a release that bundles no ERTS has its applications."""
    located = IN_ERTS.fullmatch(program)
    root, erts = (located[1] or "/", located[2]) if located else (None, None)
    if root and relinks.is_relink(launch.boot):
        return runtime.read(view, root, launch.boot, erts)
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


def _on_disk(view: View, program: str, launch: Launch) -> Runtime:
    """Return the runtime with what -pa, ERL_LIBS and -pz supply. The first two come before its own applications."""
    found = _installed(view, program, launch)
    if found.applications is None:
        return found

    def outside(directories: t.Iterable[str]) -> list[str]:
        resolved = filter(None, map(view.resolve, directories))
        return [path for path in resolved if not f"{path}/".startswith(f"{found.root}/lib/")]

    first: dict[str, str] = {}
    for directory in reversed(outside(launch.erl_libs or ())):
        first.update(runtime.libraries(view, directory, {}))
    first.update(_in_ebins(view, outside(launch.before)))
    own = found.applications
    last = {name: version for name, version in _in_ebins(view, outside(launch.after)).items() if name not in own}
    added = {name: version for name, version in {**last, **first}.items() if name in runtime.REPLACEABLE}
    # A package's changelog says nothing of an application from elsewhere.
    return replace(found, applications={**own, **added}, backports=None) if added else found


def _in_ebins(view: View, directories: list[str]) -> dict[str, str]:
    found = {}
    for directory in directories:
        for name, suffix in map(os.path.splitext, view.names(directory)):
            if suffix == ".app" and name in runtime.REPLACEABLE and (version := runtime.vsn(view, directory, name)):
                found[name] = version
    return found


@dataclass(frozen=True)
class Vm:
    """A running VM, or an epmd. None means unknown, or for `unit`, `node` and `tree` that there is none."""

    pid: int
    user: str | None
    unit: str | None  # The service that contains it, which may be cron or a user's whole session.
    node: str | None
    container: bool | None
    tree: str | None  # The managed tree that it runs.
    restart_needed: bool | None
    runtime: Runtime
    session: str | None = None  # The id of the session whose tool started it.
    in_job: bool = False  # A tool, a handler or a build of ours started it, so it is no part of a service.
    runs_unit: bool = True  # The unit's main process is this one, or its launcher.
    oneshot: bool = False  # It ends by itself, so it is no service. Only services.mark_oneshots() sets this.
    fully_read: bool = True  # If not, there was only its command line to go by.
    runs_replaced_files: bool = False  # This is one cause of restart_needed. The other is a tree that is not active.

    @property
    def ours(self) -> bool:
        return self.tree is not None

    def as_result(self) -> dict[str, object]:
        private = ("runtime", "in_job", "runs_unit", "fully_read", "runs_replaced_files")
        own = {name: value for name, value in vars(self).items() if name not in private}
        return {**own, "unit": self.unit if self.runs_unit else None, "ours": self.ours, **self.runtime.as_result()}

    def as_record(self) -> dict[str, t.Any]:
        """As JSON, for another process of ours."""
        return {**vars(self), "runtime": {**vars(self.runtime), "origin": self.runtime.origin.value}}

    @classmethod
    def from_record(cls, record: dict[str, t.Any]) -> Vm:
        found = Runtime(**{**record["runtime"], "origin": Origin(record["runtime"]["origin"])})
        return cls(**{**record, "runtime": found})


def discover(*homes: Home) -> list[Vm] | None:
    """Every VM that /proc shows, by pid; None where there is no /proc. A managed VM runs a tree of these homes.

    Without root, procfs.hides_processes() tells whether other users' VMs are missing from the list.
    """
    return _find(procfs.is_emulator, lambda pid: _read_vm(pid, homes)) if processes.HAS_PROC else None


def discover_epmd(*homes: Home) -> list[Vm] | None:
    """As discover(), for the port mappers. One outlives the VM that started it, and so every upgrade."""
    return _find(procfs.is_epmd, lambda pid: _read_epmd(pid, homes)) if processes.HAS_PROC else None


def ps_shows_no_vm() -> bool:
    """For a system with no /proc, where a VM can be noticed but not read."""
    try:
        listing = runner.run(["ps", "-axww", "-o", "args="], timeout=60)
    except OSError:
        return False
    return not listing.code and not re.search(rb" -- -root .* -progname ", listing.stdout)


def _find(matches: t.Callable[[int], bool], read: t.Callable[[int], Vm | None]) -> list[Vm]:
    def record(pid: int) -> dict[str, t.Any] | None:
        vm = read(pid)
        return vm.as_record() if vm else None

    records = (as_whoever_can(pid, functools.partial(record, pid)) for pid in procfs.all_pids() if matches(pid))
    found = map(Vm.from_record, filter(None, records))
    alive = [vm for vm in found if processes.find(vm.pid)]  # One that ended meanwhile would read as unknown.
    return [replace(vm, runs_unit=units.is_run_by(vm.pid, vm.unit)) if vm.unit else vm for vm in alive]


def as_whoever_can(pid: int, read: t.Callable[[], _Json]) -> _Json:
    """In a container root usually lacks CAP_SYS_PTRACE, and only a process's own user can read its program."""
    if os.geteuid() == 0 and not procfs.program(pid):
        with contextlib.suppress(OSError, BeamError):  # It has ended, or root may not change its user either.
            facts = os.stat(f"/proc/{pid}")
            if facts.st_uid != 0:
                return privilege.run_as(User.of(facts.st_uid)._replace(gid=facts.st_gid), read)
    return read()


def _read_vm(pid: int, homes: t.Sequence[Home]) -> Vm | None:
    """None for a program that only has a VM's name."""
    started = Launch.of(pid)
    claimed = started.bindir and f"{started.bindir}/{os.path.basename(started.program)}"
    vm, _program = _read(pid, started, claimed, homes)
    if not vm.runtime.version and (emulator := Emulator.of_process(pid)):
        if not emulator.erts and not vm.runtime.applications and not procfs.is_started_as_vm(pid):
            return None
        return replace(vm, runtime=replace(vm.runtime, version=emulator.otp))
    return vm


def _read_epmd(pid: int, homes: t.Sequence[Home]) -> Vm:
    """Its program has no version in it, so its path tells: the directory of ERTS, and the name of a managed tree."""
    program = procfs.arguments(pid)[0]
    vm, path = _read(pid, Launch(program), program if os.path.isabs(program) else None, homes)
    located, tree = IN_ERTS.fullmatch(path or ""), packaging.tree_of(path or "")
    found = vm.runtime
    if path and not located:  # A copy in the runtime's own bin, where there is usually a link.
        found = runtime.read(View(f"/proc/{pid}/root", procfs.booted_at(pid)), os.path.dirname(os.path.dirname(path)))
        found = replace(found, origin=Origin.OURS) if vm.ours else found
    erts = located[2] if located else (found.applications or {}).get("erts")
    version = found.version or (Name.parse(os.path.basename(tree)).version if tree else None)
    return replace(vm, runtime=replace(found, version=version, applications={"erts": erts} if erts else None))


def _read(pid: int, started: Launch, claimed: str | None, homes: t.Sequence[Home]) -> tuple[Vm, str | None]:
    """Return the process, and the path of its program.

    `claimed` is the program by the command line, which is all there is of another user's process.
    """
    container, program, booted_at = procfs.has_own_root(pid), procfs.program(pid), procfs.booted_at(pid)
    path, found = None, Loaded(Runtime())
    if program:
        path, view = program.path, View(f"/proc/{pid}/root")
        # NFS and some installers keep a program that is in use under another name.
        renamed = os.path.basename(path) != os.path.basename(started.program)
        if program.deleted or (renamed and replace(view, until=booted_at).is_too_new(path)):
            found = replaced_runtime(path)
        else:
            found = read_loaded(view, path, started, booted_at)
    elif claimed and container is False and os.geteuid() != 0:  # Root never depends on a command line.
        path = View().resolve(claimed) or claimed
        if not View(until=booted_at).is_too_new(path):
            found = read_loaded(View(), path, started, booted_at)
    tree = packaging.tree_of(path) if path and container is False else None
    home = next((home for home in homes if tree and os.path.dirname(tree) == str(home.root / "store")), None)
    reasons = [found.outdated or (False if program else None), procfs.maps_deleted_library(pid)]
    runs_replaced_files = any(reasons)
    mark = procfs.variable(pid, processes.MARKER)
    session = as_text(procfs.variable(pid, processes.SESSION) or "") if mark else None
    if home and tree:
        reasons.append(_is_left_behind(home, tree, None if mark is None else bool(session)))
    restart_needed = True if any(reasons) else None if None in reasons else False
    vm = Vm(
        pid,
        procfs.user(pid),
        procfs.unit(pid),
        started.node,
        container,
        tree if home else None,
        restart_needed,
        replace(found.runtime, origin=Origin.OURS) if home else found.runtime,
        session=session or None,
        in_job=bool(mark),
        fully_read=bool(program) and started.erl_libs is not None,
        runs_replaced_files=runs_replaced_files,
    )
    return vm, path


def _is_left_behind(home: Home, tree: str, in_session: bool | None) -> bool | None:
    """Tell whether a VM should have moved on from a tree that is no longer active. A session's VM need not.

    `in_session` is None if the VM's environment cannot be read.
    """
    if os.path.realpath(home.root / "current") == tree:
        return False
    if in_session is False:
        return True
    try:
        is_held = Name.parse(os.path.basename(tree)).version in holds.held_versions(home)
    except (OSError, BeamError):
        return None
    return True if not is_held else False if in_session else None
