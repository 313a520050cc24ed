"""Read what a host has, writing nothing and starting no VM."""

from __future__ import annotations

import glob
import os
import pwd
import shutil
import typing as t
from dataclasses import replace
from pathlib import Path

from ..._core import manifest, platform, rollout_record
from ..._core.errors import BeamError, Code
from ..._core.home import SYSTEM_HOME, listed
from ..._core.store import ReadOnlyStore, read_history, read_state
from ..._core.tree import Tree, is_name
from ..._core.versions import Wanted
from ..._host import locks
from ..._host.change import Result
from ..._host.home import Home
from ..attempt.lease import Lease, job_named, status_of
from ..methods import clients
from ..model.reports import Origin
from . import procfs, releases, relinked, relinks, runtime, services, vms
from .dependents import booted_by, named_in, needs_of, versions_of_dependents
from .runtime import Runtime
from .view import View, as_text

_FROM_SEAL = ("options", "patch_texts", "source", "source_chosen", "url", "checksum", "size", "installed_at")
_USUAL_ROOTS = ("usr/lib/erlang", "usr/lib64/erlang", "usr/local/lib/erlang", "opt/homebrew/lib/erlang")
_MANAGERS = (".asdf/installs/erlang/*", ".local/share/mise/installs/erlang/*")


def answer(default: Home, options: t.Mapping[str, t.Any]) -> Result:
    """Return what the module otp_info returns for these options. Any of them may be missing.

    The first home that is found is the subject. The installs of any other are listed in `runtimes`.
    """
    homes = _homes_with_installs(default) if options.get("find_home") and not options.get("home") else [default]
    paths = [path.strip() for path in options.get("paths") or ()]
    version, service, hashes = options.get("version"), options.get("service"), bool(options.get("hashes"))
    home, store = homes[0], ReadOnlyStore(homes[0])
    for path in paths:
        if not os.path.isabs(path):
            raise BeamError(Code.INVALID_INPUT, f"{path!r} is not an absolute path.", "Begin it with / or ~/.")
    linked = store.links()
    current, previous = linked.get("current"), linked.get("previous")
    installs = [_install(home, tree, tree == current, hashes) for tree in store.preferred()]
    known = {*read_state(home)["versions"], *(lease.name.version for lease in Lease.all_of(home))}
    statuses = {name: status_of(home, name) for name in sorted(known | {entry["version"] for entry in installs})}
    if version is None:
        subject = current.version if current else Wanted(None).newest(statuses)
    else:
        wanted = Wanted.parse(version)
        subject = wanted.exact or wanted.newest(entry["version"] for entry in installs) or wanted.newest(statuses)
    status, failure = statuses.get(subject or "", ("not_installed", None))
    install = next((entry for entry in installs if entry["version"] == subject), {})
    others = _others(home)
    shadow = next((other["erl"] for other in others if other["first_on_path"]), None) if current else None
    running, epmds = vms.discover(*homes), vms.discover_epmd(*homes)
    managed, history = rollout_record.read_service(home), read_history(home)
    searched = runtime.search_below(paths)
    if running is not None:
        running = services.mark_oneshots(running, [service, managed.unit if managed else None])
        searched.unseen += _unseen(running)
    elif vms.ps_shows_no_vm():
        running = []
    searched.unseen += [
        f"A rollout is unfinished in {as_text(str(other.root))}. Set otp_home to that, to see its state."
        for other in homes[1:]
        if View().resolve(str(rollout_record.progress_file(other)))
    ]
    warnings = [f"{path} does not exist on some hosts, so it was not searched there." for path in searched.missing]
    warnings += [
        f"{as_text(str(other.root))} has installs too. Set otp_home to see their status." for other in homes[1:]
    ]
    if shadow:
        warnings.append(f"{shadow} comes before the managed one on PATH. Source {home.root}/env.sh first.")
    next_to_start = relinked.next_to_start(home, managed)
    on_disk = [*(_root_of(other["erl"]) for other in others), *searched.roots]
    state = services.ServiceFacts() if running is None else services.read_state(home, service, managed, running)
    of_idle_unit = named_in(state.properties)
    runtimes = _runtimes(homes, on_disk, [*next_to_start, *of_idle_unit])
    borrowers = _borrowers(running or [], searched.roots, of_idle_unit, current)
    if options.get("offers"):
        _add_offers([*installs, *runtimes])
    return {
        "home": str(home.root),
        "version": subject,
        "status": status,
        "failure": failure,
        **{name: install.get(name) for name in ("path", "method", "digest", "last_verified", "drift")},
        "current": current and current.version,
        "previous": previous and previous.version,
        "installs": installs,
        "failures": {name: found[1] for name, found in statuses.items() if found[1]},
        "jobs": _jobs(home),
        "downloads": [
            {"path": str(path), "size": path.stat().st_size}
            for path in sorted(home.cache_dir.glob("downloads/OTP-*.tar*"))
        ],
        "platform": platform.describe(),
        "others": others,
        "vms": None if running is None else [vm.as_result() for vm in running],
        "epmd": None if epmds is None else [epmd.as_result() for epmd in epmds],
        "runtimes": runtimes,
        "releases": releases.discover(running or [], [*searched.roots, *searched.brokers]),
        "dependents": {**versions_of_dependents(home), "releases": borrowers},
        "relinks": [relinked.describe(root, current) for root in next_to_start],
        "rollout": _rollout(home, managed, state),
        "rolled_back": [one._asdict() for one in history.rolled_back],
        "from_lock": history.is_from_lock(current),
        "unseen": searched.unseen,
        "warnings": warnings,
    }


def _homes_with_installs(default: Home) -> list[Home]:
    """Of the user's default home and the system's, which an install with `become` uses, those that have an install.

    Root also gets the default homes of other users, always after the first: only their runtimes are read.
    """
    homes = [default] if ReadOnlyStore(default).published() else []
    system = Home.at(SYSTEM_HOME)
    try:
        if system.root != default.root and ReadOnlyStore(system).published():
            homes.append(system)
    except PermissionError:
        if not homes:  # It may hold the install that the user is asking about.
            raise
    homes = homes or [default]
    known = {str(home.root) for home in homes}
    return homes + [Home.at(path) for path in _users_homes() if path not in known and _published(path)]


def _users_homes() -> list[str]:
    if os.geteuid() != 0:
        return []
    # A directory service may not list its users.
    directories = [*(entry.pw_dir for entry in pwd.getpwall()), *glob.glob("/home/*")]
    return sorted(set(filter(None, (View().resolve(f"{directory}/.erlmcp") for directory in directories))))


def _published(home: str) -> list[Tree]:
    """Through a View, since the home may be another user's, who must not be able to block or crash this read."""
    trees = [Tree(Path(home, "store", name)) for name in View().names(f"{home}/store") if is_name(name)]
    return [tree for tree in trees if View().resolve(str(tree.mark))]


def _borrowers(running: list[vms.Vm], on_disk: list[str], of_unit: list[str], current: Tree | None) -> list[Result]:
    """Return the releases that boot a runtime's applications: those that run, and those on disk that fit ours."""
    ours = (_runtime_of(current).applications or {}) if current and (on_disk or of_unit) else {}
    found: dict[str, Result] = {}
    for root in [*on_disk, *of_unit]:
        needs = needs_of(root, ours)
        if needs.items() <= ours.items():  # Or else it is for another Erlang.
            found[root] = {"applications": needs, "ours": True, "running": False, "in_unit": root in of_unit}
    for vm in running:
        if booted := booted_by(vm):
            needs = needs_of(booted.root, vm.runtime.applications or {}, booted.boot)
            in_unit = bool(vm.unit and vm.runs_unit)
            found[booted.root] = {"applications": needs, "ours": vm.ours, "running": True, "in_unit": in_unit}
    return [{"root": as_text(root), **release} for root, release in found.items() if release["applications"]]


def _rollout(home: Home, managed: rollout_record.ManagedService | None, service: services.ServiceFacts) -> Result:
    progress = rollout_record.read_progress(home)
    return {
        "managed": managed is not None,
        "unit": managed.unit if managed else None,
        "service_unit": service.unit,
        "service_state": service.state and service.state.value,
        "interrupted": progress and str(progress.target.path),
        "phase": progress and progress.phase.value,
        "under_way": locks.is_held(rollout_record.lock_file(home)) if progress else False,
    }


def _unseen(running: list[vms.Vm]) -> list[str]:
    if procfs.hides_processes():
        return ["/proc hides the processes of other users. Run with -b."]
    # A VM with no version is reported as such. These would look complete.
    partly = [str(vm.pid) for vm in running if vm.runtime.version and not vm.fully_read]
    return [f"The code path of another user's VM (pid {', '.join(partly)}) is hidden. Run with -b."] if partly else []


def _install(home: Home, tree: Tree, active: bool, hashes: bool) -> Result:
    seal, note = tree.record(), manifest.read_pass(home, tree.path)
    return {
        **_runtime_of(tree).as_result(),
        **ReadOnlyStore(home).describe(tree),
        **{name: getattr(seal, name, None) for name in _FROM_SEAL},
        "active": active,
        "last_verified": note.get("on"),
        "drift": manifest.compare_unless_vouched(tree, hashes, note).problems[:100],
    }


def _add_offers(entries: list[Result]) -> None:
    """For the active install and the distribution's own Erlang. A conda build matches nothing that apt offers."""
    for entry in entries:
        in_use = entry["active"] or entry["origin"] == Origin.PACKAGE.value
        entry["newer_revision"] = clients.newer_deb_revision(entry["revision"]) if in_use else None


def _runtime_of(tree: Tree) -> Runtime:
    found = runtime.read(View(), os.path.realpath(tree.path / "lib/erlang"))
    return replace(found, version=found.version or tree.version, origin=Origin.OURS)


def _runtimes(homes: t.Sequence[Home], roots: list[str], next_to_start: list[str]) -> list[Result]:
    """Return what is on disk, apart from the first home's installs.

    A release that the service's next start would boot counts as active, if it would run an OTP of its own.
    """
    own_otp = [root for root in next_to_start if not relinks.active(View(), root)]
    found_on_disk: list[Result] = []
    for other in homes[1:]:
        current = View().resolve(f"{other.root}/current")
        for tree in _published(str(other.root)):
            found_on_disk.append({**_runtime_of(tree).as_result(), "active": str(tree.path) == current})
    for root in dict.fromkeys([*roots, *own_otp]):
        if not any(Path(root).is_relative_to(home.root) for home in homes):
            found = runtime.read(View(), root)
            if found.version or found.applications:
                found_on_disk.append({**found.as_result(), "active": root in own_otp})
    return found_on_disk


def _root_of(erl: str) -> str:
    return str(Path(os.path.realpath(erl)).parent.parent)


def _jobs(home: Home) -> list[Result]:
    statuses = [job_named(home, name).status() for name in listed(home, "job")]
    return [{**status.progress, "job": status.ref} for status in statuses if status.state == "running"]


def _others(home: Home) -> list[Result]:
    first = shutil.which("erl")
    programs = [Path(directory, "erl") for directory in os.get_exec_path() if directory]
    programs += [Path("/", root, "bin/erl") for root in _USUAL_ROOTS]
    user = Path(os.path.expanduser("~"))
    programs += [root / "bin/erl" for pattern in _MANAGERS for root in sorted(user.glob(pattern))]
    found: dict[Path, Result] = {}
    for program in programs:
        real = Path(os.path.realpath(program))
        if os.access(real, os.X_OK) and not real.is_relative_to(home.root):
            version = runtime.labelled_version(View(), _root_of(str(real)))
            found.setdefault(real, {"erl": str(program), "version": version, "first_on_path": str(program) == first})
    return list(found.values())
