"""A built release, read as data. Nothing here writes, or runs any of its code."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import typing as t
from dataclasses import dataclass

from ..._core.errors import BeamError, Code
from ..._core.tree import Tree
from ..._core.versions import numbers
from ..inspection import relinked, relinks, runtime
from ..inspection.relinks import Relink
from ..inspection.view import View, as_text
from . import start_scripts

_LARGEST_FILE = 16 * 2**20
_WORD = re.compile(r"\w[\w.+-]{0,99}", re.ASCII)
_MIX_SCRIPTS = ("elixir", "iex")  # They find each other by their real paths, so a link would not do.


class Starter(t.NamedTuple):
    """How a release starts."""

    file: str  # The one that a relink renames over, relative to the root.
    libraries: str  # How a boot file names the lib directory of the runtime whose emulator it runs.

    @property
    def is_mix(self) -> bool:
        return self.file == relinks.START_ERL


@dataclass(frozen=True)
class BuiltRelease:
    root: str

    def refusal(self, why: str, remedy: str) -> BeamError:
        return BeamError(Code.CANNOT_RELINK, f"The release in {as_text(self.root)} cannot be relinked: {why}", remedy)

    @functools.cached_property
    def relinks(self) -> list[Relink]:
        """Our directories in it. Raises if a later version of the collection has made one."""
        found = (relinks.read(View(), directory) for directory in relinks.directories_in(View(), self.root))
        return list(filter(None, found))

    @functools.cached_property
    def active(self) -> Relink | None:
        """The relink from which it would boot."""
        return relinks.active(View(), self.root) if self.relinks else None

    @functools.cached_property
    def directory(self) -> str:
        """The directory with the boot files that were deployed."""
        return runtime.deployed_release(View(), self.root) or f"{self.root}/releases"

    @property
    def version(self) -> str:
        return os.path.basename(self.directory)

    @functools.cached_property
    def name(self) -> str:
        return runtime.heading(runtime.release_files(View(), self.directory))[0] or os.path.basename(self.root)

    @functools.cached_property
    def applications(self) -> dict[str, str]:
        return runtime.named_by_release(View(), self.directory)

    @functools.cached_property
    def otp(self) -> dict[str, str]:
        """The versions of ERTS and of OTP's applications that it was built with."""
        return relinked.as_built(self.root)

    @functools.cached_property
    def bundled(self) -> dict[str, str]:
        """The directory of each of OTP's applications of which it has a copy."""
        paths = {name: f"{self.root}/lib/{name}-{version}" for name, version in self.otp.items() if name != "erts"}
        return {name: path for name, path in paths.items() if View().is_dir(path)}

    @functools.cached_property
    def erts(self) -> str | None:
        """The directory of its own ERTS, if it has one."""
        path = f"{self.root}/erts-{self.otp.get('erts')}"
        return path if View().is_dir(path) else None

    @functools.cached_property
    def own_runtime(self) -> runtime.Runtime:
        """The runtime that it was deployed with, as far as it has one."""
        found = runtime.read(View(), self.root, self.directory)
        return runtime.Runtime(self.root, found.version, self.otp, found.origin, found.revision)

    @functools.cached_property
    def starter(self) -> Starter | None:
        """How it starts. This is None unless Mix or relx has written its start script."""
        if not (_WORD.fullmatch(self.name) and _WORD.fullmatch(self.version)):
            return None
        script = self.original(f"bin/{self.name}").decode("latin-1")
        if start_scripts.is_mix(script, self.read(f"{self.directory}/elixir").decode("latin-1")):
            return Starter(relinks.START_ERL, "$ROOT/lib") if self.original(relinks.START_ERL) else None
        variable = start_scripts.relx_libraries(script, self.version)
        return Starter(f"bin/{self.name}", f"${variable}") if variable else None

    @property
    def is_mix(self) -> bool:
        return bool(self.starter and self.starter.is_mix)

    def known_starter(self) -> Starter:
        if not self.starter:
            why = f"bin/{as_text(self.name)} is not a start script as Mix or relx writes them."
            raise self.refusal(why, "Build it again on the new OTP, and deploy that.")
        return self.starter

    @functools.cached_property
    def boot_files(self) -> dict[str, bytes]:
        """The files in its directory of which a relink makes new ones, by their names."""
        names = View().names(self.directory)
        wanted = [name for name in names if name.endswith((".boot", ".rel")) or name in _MIX_SCRIPTS]
        return {name: self.read(f"{self.directory}/{name}") for name in wanted}

    def read(self, path: str) -> bytes:
        """Return a regular file's content, or nothing. A link is not followed."""
        return View().read(path, _LARGEST_FILE) or b""

    def original(self, file: str) -> bytes:
        """Return a file as it was deployed, even if a relink has been renamed over it."""
        if self.active and self.active.file == file:
            return self.read(f"{self.active.directory}/{relinks.ORIGINAL}")
        return self.read(f"{self.root}/{file}")

    def is_untouched(self, relink: Relink) -> bool:
        """Tell whether the release's file is exactly what this relink has put there."""
        ours = self.read(f"{relink.directory}/{relinks.RELINKED}")
        return bool(ours) and ours == self.read(f"{self.root}/{relink.file}")

    def needs_relink(self, tree: Tree) -> bool:
        """Tell whether its next start would run anything but this tree's OTP."""
        if self.active:
            return self.active.tree != tree
        offered = runtime.applications_of(tree)
        if not offered:  # In check mode the tree may be yet to be installed.
            return self.own_runtime.version != tree.version
        differs = any(offered.get(name) != version for name, version in self.otp.items() if self.erts or name != "erts")
        return differs or bool(self.erts and relinked.is_older_release(self.own_runtime, tree))

    def is_ahead_of(self, tree: Tree | None) -> bool:
        """Tell whether the OTP that it has brought along is a later release than the tree."""
        version = self.own_runtime.version
        return bool(tree and version and numbers(version) > numbers(tree.version))

    def relink_to(self, tree: Tree) -> Relink:
        """Return the relink of this deployment to a tree, which may be yet to be made.

        Its name covers all that it is made from, since many projects deploy every build under one version.
        """
        starter = self.known_starter()
        modules = [_stamps(f"{path}/ebin") for path in self.bundled.values()]
        sources = [str(tree.path), self.original(starter.file), self.boot_files, modules]
        sources += [View().names(self.directory)] if starter.is_mix else []
        digest = hashlib.sha256(ascii(sources).encode()).hexdigest()[:8]
        return Relink(self.root, f"{self.version}+otp{tree.version}-relink-{digest}", tree, starter.file)


def _stamps(directory: str) -> list[tuple[str, int, int]]:
    facts = {name: os.lstat(f"{directory}/{name}") for name in View().names(directory)}
    return [(name, one.st_size, one.st_mtime_ns) for name, one in facts.items()]
