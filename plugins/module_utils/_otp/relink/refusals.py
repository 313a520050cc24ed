"""The releases that must not be relinked. Each check only reads, and its error says what to do instead."""

from __future__ import annotations

import os
import re
import shutil
import typing as t
from dataclasses import dataclass

from ..._core.errors import BeamError
from ..._core.store import ReadOnlyStore
from ..._core.tree import COPY, Tree
from ..._core.versions import is_version, numbers
from ..._host import runner
from ..._host.home import Home
from ..inspection import relinked, relinks, runtime, units
from ..inspection.view import View, as_text
from ..methods.registry import PACKAGE
from . import comparison
from .release import BuiltRelease

# For an application that gives a vendor's product away, that product.
_VENDORS = {"emqx": "EMQX", "ejabberd": "ejabberd", "couch": "CouchDB", "vmq_server": "VerneMQ", "rabbit": "RabbitMQ"}
_HOT_UPGRADERS = ("castle", "forecastle")
_WITH_NIFS = ("crypto", "asn1")
_OWNER_QUERIES = (("dpkg-query", "--search"), ("rpm", "--query", "--file"))
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)*")
_MOST_NAMED = 5
_TRUST = "otp_rollout_relink_trust"


@dataclass(frozen=True)
class Checks:
    release: BuiltRelease
    home: Home
    trusted: t.Collection[str]  # The names of the releases that the user has built on an unchanged OTP.
    target: Tree | None = None  # None while `patch` has not chosen one. In check mode it may not be installed.

    def refuse_unfit(self, unit: str | None) -> None:
        """Make all the checks that are quick. Those that need the target are left out while that is not installed."""
        self._refuse_vendor()
        self._refuse_unknown_start(unit)
        self._refuse_hot_upgrades()
        self._refuse_fork()
        self._refuse_static_nifs()
        if self.target and self.target.record():
            self._refuse_other_versions(self.target)
            self._refuse_other_platform(self.target)
        if not self.references() and self.release.name not in self.trusted:
            raise self._cannot_tell()

    def refuse_changed(self, target: Tree) -> None:
        """Compare the release's OTP with the build that it came from, and that build's records with the target's."""
        release, references = self.release, self.references()
        results = [(tree, self._changed_modules(tree)) for tree in references]
        if results and all(changed for _tree, changed in results):
            # Two revisions of a distribution's package have one version and different modules.
            certain = [changed for tree, changed in results if not _has_backports(tree)]
            if certain:
                why = f"these modules differ from those of OTP {references[0].version}: {_some(min(certain, key=len))}."
                raise self._refusal(why, "with those changes")
            if release.name not in self.trusted:
                raise self._cannot_tell()
        old, new = _directories_in(references[0]) if references else release.bundled, _directories_in(target)
        for name in sorted(release.otp.keys() - {"erts"}):
            if name in old and (changed := comparison.changed_records(old[name], new[name])):
                why = f"its code may use records of {name} that OTP {target.version} has changed: {_some(changed)}."
                raise self._refusal(why)

    def references(self) -> list[Tree]:
        """Return the installed builds of the OTP that the release was built on, with the target's patches."""
        trees = [tree for tree in ReadOnlyStore(self.home).preferred() if tree.record()]
        alike = [tree for tree in trees if not self.target or _changes(self.target) in (None, _changes(tree))]
        return [tree for tree in alike if relinked.was_built_on(self.release.root, tree)]

    def _refuse_other_versions(self, target: Tree) -> None:
        built, offered = self.release.otp, runtime.applications_of(target)
        if numbers(built.get("erts", "0"))[0] != numbers(offered.get("erts", "0"))[0]:
            raise self._refusal(
                f"it was built on {self._built_on}, which is of another major than OTP {target.version}."
            )
        if missing := sorted(built.keys() - offered.keys()):
            raise self.lacks(missing)
        if newer := [f"{name} {one}" for name, one in built.items() if numbers(one) > numbers(offered[name])]:
            why = f"it has {_some(newer)}, and OTP {target.version} is older. Compiled code may not load on that."
            raise self.release.refusal(why, f"Choose a later version, or build it again on OTP {target.version}.")

    def lacks(self, applications: t.Sequence[str]) -> BeamError:
        version = self.target and self.target.version
        return self._refusal(f"on OTP {version} it needs {_some(applications)}, which it would not find.")

    def unreadable(self, detail: str) -> BeamError:
        return self._refusal(
            f"no new boot files could be made from those in {as_text(self.release.directory)}. {detail}"
        )

    def _refusal(self, why: str, how: str = "") -> BeamError:
        version = f"OTP {self.target.version}" if self.target else "an OTP that passes the audit"
        return self.release.refusal(
            why, f"Build it again on {' '.join(filter(None, [version, how]))}, and deploy that."
        )

    @property
    def _built_on(self) -> str:
        version = self.release.own_runtime.version
        return f"OTP {version}" if version else f"the OTP that has ERTS {self.release.otp.get('erts')}"

    def _cannot_tell(self) -> BeamError:
        error = self._refusal(
            f"no build of {self._built_on} is installed with which its modules and records could be compared, so "
            "a change of yours to OTP could be lost."
        )
        error.remedy += (
            " Or install that version beside the others, with erlmcp.beam.install and otp_activate=false. Or, if you "
            f"know that its OTP is unchanged, add {self.release.name} to {_TRUST}."
        )
        return error

    def _changed_modules(self, tree: Tree) -> list[str]:
        bundled, reference = self.release.bundled, _directories_in(tree)
        return [module for name in bundled for module in comparison.changed_modules(bundled[name], reference[name])]

    def _refuse_vendor(self) -> None:
        release = self.release
        version = f"OTP {self.target.version} or later" if self.target else "a fixed OTP"
        remedy = f"Upgrade to a release of its vendor's that is built on {version}."
        if product := next((name for key, name in _VENDORS.items() if key in release.applications), None):
            raise release.refusal(f"it is {product}, whose vendor builds and tests it with one OTP.", remedy)
        if release.name not in self.trusted and _is_packaged(f"{release.root}/{relinks.START_ERL}"):
            remedy += f" If the package is your own, add {release.name} to {_TRUST}."
            raise release.refusal("it belongs to a package of the system's.", remedy)

    def _refuse_unknown_start(self, unit: str | None) -> None:
        release = self.release
        self.refuse_edited()
        if not release.starter:
            raise self._refusal(f"bin/{as_text(release.name)} is not a start script as Mix or relx writes them.")
        shown = units.show([unit], "ExecStart", "Environment", "EnvironmentFiles")[0] if unit else {}
        files = units.texts_of(units.paths_in(f"{shown.get('EnvironmentFiles', '')} {shown.get('ExecStart', '')}"))
        settings = [*shown.values(), *(text for path, text in files.items() if not _is_inside(path, release.root))]
        if release.is_mix:
            if any(re.search(r"^[^#\n]*\bRELEASE_VSN=", text, re.M) for text in settings):
                raise self._refusal(f"{unit} sets RELEASE_VSN, and so would still start the old boot files.")
        elif any(f"bin/{release.name}-{release.version}" in text for text in settings):
            raise self._refusal(f"{unit} starts bin/{release.name}-{release.version}, and not bin/{release.name}.")

    def refuse_edited(self) -> None:
        active = self.release.active
        if active and not self.release.is_untouched(active):
            raise self.release.refusal(
                f"{active.file} has been edited since it was relinked, and that edit would be lost.",
                f"Deploy it again. The file as it was deployed is {as_text(active.directory)}/{relinks.ORIGINAL}.",
            )

    def _refuse_hot_upgrades(self) -> None:
        release, view = self.release, View()
        signs = [name for name in _HOT_UPGRADERS if name in release.applications]
        versions = view.names(f"{release.root}/releases")
        signs += (
            ["a relup file"] if any("relup" in view.names(f"{release.root}/releases/{one}") for one in versions) else []
        )
        if len(re.findall(rb"\{\s*release\s*,", release.read(f"{release.root}/releases/RELEASES"))) > 1:
            signs.append("several versions in releases/RELEASES")
        if signs:
            raise self._refusal(f"it has {signs[0]}, and a hot upgrade would put its old OTP back under the new VM.")

    def _refuse_fork(self) -> None:
        release = self.release
        odd = [f"{name} {version}" for name, version in release.otp.items() if not _NUMBER.fullmatch(version)]
        version = release.own_runtime.version
        if release.erts and not (version and is_version(version) and _NUMBER.fullmatch(version)):
            odd.append(f"OTP {version}" if version else "an emulator that names no release of OTP")
        if odd:
            raise self._refusal(f"it has {odd[0]}, and so seems to be built on a fork.", "with that fork's changes")

    def _refuse_static_nifs(self) -> None:
        for name, path in self.release.bundled.items():
            if name in _WITH_NIFS and not any(file.endswith(".so") for file in View().names(f"{path}/priv/lib")):
                raise self._refusal(f"{name} has no library in priv, so its emulator has NIFs that are linked in.")

    def _refuse_other_platform(self, target: Tree) -> None:
        if self.release.erts:
            ours = f"{target.path}/lib/erlang/erts-{runtime.applications_of(target)['erts']}"
            if _platform_of(self.release.erts) != _platform_of(ours):
                raise self._refusal("its emulator is for another C library or processor than ours, as its NIFs may be.")


def _platform_of(erts: str) -> tuple[bytes, bytes, bool]:
    """Return what the emulator's ELF header says: its word size and byte order, its processor, and if it uses glibc."""
    program = View().read(f"{erts}/bin/beam.smp", runtime.LARGEST_EMULATOR) or b""
    return program[:6], program[18:20], re.search(rb"/ld-linux|/ld64\.so", program[:4096]) is not None


def _changes(tree: Tree) -> tuple[object, object] | None:
    """Return how the tree's source differs from upstream's. None if the tree is not installed."""
    seal = tree.record()
    return (seal.options.get("patches"), seal.options.get("git_ref")) if seal else None


def _has_backports(tree: Tree) -> bool:
    seal = tree.record()
    return bool(seal and seal.method in (PACKAGE, COPY))


def _directories_in(tree: Tree) -> dict[str, str]:
    """Return the directory of each application in a tree."""
    lib = f"{tree.path}/lib/erlang/lib"
    return {name: f"{lib}/{name}-{version}" for name, version in runtime.applications_of(tree).items()}


def _is_packaged(path: str) -> bool:
    queries = [query for query in _OWNER_QUERIES if shutil.which(query[0])]
    return any(runner.run([*query, path], timeout=120).code == 0 for query in queries)


def _is_inside(path: str, root: str) -> bool:
    return f"{View().resolve(path)}".startswith(root + os.sep)


def _some(names: t.Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return as_text(", ".join(names[:_MOST_NAMED]) + more)
