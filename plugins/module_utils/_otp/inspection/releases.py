"""Find what runs on top of OTP: releases, RabbitMQ with its plugins, Mix projects, and libraries in a VM's code path.

As with runtimes, this executes nothing, and files that are newer than a VM do not count for it.
"""

from __future__ import annotations

import functools
import glob
import os
import re
import typing as t
from dataclasses import dataclass, field, replace

from ..._host.change import Result
from ..model.reports import Origin, ReleaseKind
from . import applications, packaging, procfs, runtime, vms
from .applications import Application
from .procfs import Launch
from .view import View, as_text

_RABBITMQ = "/usr/lib/rabbitmq"
_PLUGINS_DIR = re.compile(r"""^[ \t]*(?:export +)?(?:RABBITMQ_)?PLUGINS_DIR=(?:"([^"\n]*)"|'([^'\n]*)'|(\S*))""", re.M)


@dataclass(frozen=True)
class _Found:
    kind: ReleaseKind
    root: str
    applications: list[Application] = field(default_factory=list)
    name: str | None = None
    version: str | None = None
    complete: bool = True  # If not, the files that the VM started from have been replaced or removed.

    def accounts_for(self, application: Application) -> bool:
        is_listed = not self.complete or any(one.name == application.name for one in self.applications)
        return is_listed and f"{application.path}/".startswith(f"{self.root}/")


def discover(running: t.Sequence[vms.Vm], roots: t.Iterable[str]) -> list[Result]:
    """Return what these VMs run, then what is on disk in these roots and in RabbitMQ's usual place."""
    found: dict[str, Result] = {}
    pids: dict[str, list[int]] = {}
    for vm in running:
        for release in vms.as_whoever_can(vm.pid, functools.partial(_of_vm, vm)):
            found.setdefault(repr(release), release)
            pids.setdefault(repr(release), []).append(vm.pid)
    in_use = {one["root"] for one in found.values() if one["complete"] and not one["container"]}
    view = View()
    for root in dict.fromkeys([*roots, *sorted(glob.glob(f"{_RABBITMQ}/lib/rabbitmq_server-*"))]):
        if root not in in_use:
            is_broker = runtime.is_rabbitmq(root, view.names(root))
            on_disk = _libraries(view, f"{root}/plugins") if is_broker else _of_root(view, root)
            found.update({repr(one): one for one in _results(view, [on_disk], container=False)})
    return [{**release, "pids": pids.get(key, [])} for key, release in found.items()]


def _of_vm(vm: vms.Vm) -> list[Result]:
    is_readable = procfs.program(vm.pid) is not None
    if not is_readable and vm.container is not False:  # The audit reports such a VM as not read.
        return []
    view = View(f"/proc/{vm.pid}/root" if is_readable else "", procfs.booted_at(vm.pid))
    launch = Launch.of(vm.pid)
    found = _booted(view, vm.runtime, launch)
    found += [_of_erl_libs(view, directory) for directory in launch.erl_libs or ()]
    found += _code_path(view, [*launch.before, *launch.after], found)
    # A VM loads these after it has started, so their files may well be newer than it.
    now = replace(view, until=None)
    brokers = [one.root for one in found if one.kind is ReleaseKind.RABBITMQ]
    if brokers and "rabbit" in procfs.arguments(vm.pid):
        found += [_libraries(now, directory) for directory in _plugin_directories(now, vm.pid, brokers[0])]
    found += _mix_project(view, vm.pid)
    if not is_readable:  # Files that seem to be gone may only be closed to us. The audit asks for root.
        found = [one for one in found if one.complete and all(each.version for each in one.applications)]
    first: dict[str, _Found] = {}
    for one in found:
        first.setdefault(one.root, one)
    return _results(view, first.values(), bool(vm.container))


def _booted(view: View, running: runtime.Runtime, launch: Launch) -> list[_Found]:
    """Return the release that a VM has booted, and what else its runtime's own lib has."""
    boot, found = launch.boot, []
    if boot and os.path.basename(os.path.dirname(boot)) == "releases":
        # The command line may lead through a link that has been moved since. The program's own path does not.
        is_own = running.origin is Origin.RELEASE and running.root
        root = running.root if is_own else view.resolve(os.path.dirname(os.path.dirname(boot)))
        root = root or os.path.dirname(os.path.dirname(boot))
        release = _of_root(view, root, f"{root}/releases/{os.path.basename(boot)}", launch.libraries)
        is_moved = not is_own and release.kind is ReleaseKind.RELEASE and view.has_newer_link(boot)
        found.append(replace(release, applications=[], complete=False) if is_moved else release)
    if running.root and running.root not in [one.root for one in found]:
        is_release = running.origin is Origin.RELEASE
        found.append(_of_root(view, running.root) if is_release else _libraries(view, f"{running.root}/lib"))
    return found


def _of_root(view: View, root: str, boot: str | None = None, libraries: t.Sequence[str] = ()) -> _Found:
    """Read the root of a release or of an installation. `boot` is the directory of the boot file that a VM used."""
    now, directory = replace(view, until=None), boot or runtime.permanent_release(view, root)
    is_gone = bool(boot) and not now.is_dir(str(boot))
    if runtime.labelled_version(now, root) or (is_gone and re.search(r"/\d\d$", str(boot))):
        return _libraries(view, f"{root}/lib")
    texts = runtime.release_files(now, directory)
    own_name, own_version = runtime.heading(texts)
    found = _Found(ReleaseKind.RELEASE, root, name=own_name or os.path.basename(root))
    if runtime.release_files(view, directory) != texts:  # Another .rel file, such as start_clean.rel, may be intact.
        return replace(found, complete=False)
    # lib may also have what only earlier versions of the release used.
    if versions := runtime.named_by_release(view, directory):
        places = [f"{root}/lib", *libraries]
        names = sorted(versions.keys() - runtime.PART_OF_OTP)
        listed = [applications.named(view, places, name, versions[name]) for name in names]
        return replace(found, applications=listed, version=own_version)
    if own_name or is_gone:
        return replace(found, complete=False)
    return replace(found, applications=applications.in_directory(view, f"{root}/lib"))


def _libraries(view: View, given: str) -> _Found:
    directory = view.resolve(given) or given
    listed = applications.in_directory(view, directory)
    home, last = os.path.split(directory)
    if last == "plugins":  # Early releases of 3.8 keep the broker itself beside its plugins.
        listed += [one for one in applications.in_ebin(view, f"{home}/ebin") if one.name == "rabbit"]
    broker = next((one for one in listed if one.name == "rabbit"), None)
    if last == "plugins" and (broker or os.path.basename(home).startswith("rabbitmq_server-")):
        version = broker.version if broker else None
        return _Found(ReleaseKind.RABBITMQ, home, listed, "RabbitMQ", version, complete=version is not None)
    return _Found(ReleaseKind.LIBRARIES, directory, listed)


def _of_erl_libs(view: View, directory: str) -> _Found:
    found = _libraries(view, directory)
    is_changed = view.has_newer_link(directory) or (view.resolve(directory) and view.has_lost_entries(directory))
    # A broker's directory has its version in its name, and people add and remove plugins there while it runs.
    return replace(found, complete=False) if is_changed and found.kind is ReleaseKind.LIBRARIES else found


def _code_path(view: View, ebins: t.Iterable[str], known: t.Sequence[_Found]) -> list[_Found]:
    """Return what -pa and -pz add to what is `known`, by the directory that holds the applications."""
    found: dict[str, dict[str, Application]] = {}
    for ebin in ebins:
        for one in applications.in_code_path(view, ebin):
            if not any(other.accounts_for(one) for other in known):
                found.setdefault(os.path.dirname(one.path), {}).setdefault(one.name, one)
    return [_Found(ReleaseKind.LIBRARIES, directory, list(listed.values())) for directory, listed in found.items()]


def _plugin_directories(view: View, pid: int, home: str) -> list[str]:
    """Return where a broker looks for plugins besides its own, by its environment, its settings, or the default."""
    settings = procfs.variable(pid, "RABBITMQ_CONF_ENV_FILE")
    settings = settings or f"{procfs.variable(pid, 'SYS_PREFIX') or ''}/etc/rabbitmq/rabbitmq-env.conf"
    assigned = ["".join(forms) for forms in _PLUGINS_DIR.findall(view.text(view.resolve(settings) or "/", 2**16))]
    path = procfs.variable(pid, "RABBITMQ_PLUGINS_DIR") or "".join(assigned[-1:])
    path = path or (f"{_RABBITMQ}/plugins" if home.startswith(f"{_RABBITMQ}/") else "")
    return [directory for directory in path.split(":")[:100] if os.path.isabs(directory)]


def _mix_project(view: View, pid: int) -> list[_Found]:
    """Return the project of a VM that runs Mix, as `mix phx.server` does."""
    argv, root = procfs.arguments(pid), procfs.directory(pid)
    if not root or "-extra" not in argv or "mix" not in map(os.path.basename, argv[argv.index("-extra") :]):
        return []
    now, lock = replace(view, until=None), f"{root}/mix.lock"
    # A deployment has removed the checkout, or has changed its dependencies.
    if root.endswith(procfs.DELETED) or (view.resolve(lock) and view.is_too_new(lock)):
        root = root.removesuffix(procfs.DELETED)
        return [_Found(ReleaseKind.PROJECT, root, name=os.path.basename(root), complete=False)]
    builds = os.path.join(procfs.variable(pid, "MIX_BUILD_ROOT") or "_build", procfs.variable(pid, "MIX_ENV") or "dev")
    build = os.path.join(root, procfs.variable(pid, "MIX_BUILD_PATH") or builds)
    return [_Found(ReleaseKind.PROJECT, root, applications.in_directory(now, f"{build}/lib"), os.path.basename(root))]


def _results(view: View, found: t.Iterable[_Found], container: bool) -> list[Result]:
    debs = packaging.DebianPackages(view)
    results: list[Result] = []
    for one in (one for one in found if one.applications or not one.complete):
        owners = [debs.owner(application.name, application.path) for application in one.applications]
        packages = [
            {"name": application.name, "version": application.version, "namespaces": application.namespaces, "deb": deb}
            for application, deb in zip(one.applications, owners)
        ]
        results.append(
            {
                "kind": one.kind.value,
                "name": one.name and as_text(one.name),
                "version": one.version,
                "root": as_text(one.root),
                "container": container,
                "complete": one.complete,
                "packages": packages,
                "backports": {deb: debs.backports(deb) for deb in dict.fromkeys(owners) if deb},
            }
        )
    return results
