"""From nothing to a sealed tree, in the same way for every method: fill, list, verify, sync and seal."""

from __future__ import annotations

import contextlib
import os
import stat
import typing as t
from dataclasses import dataclass

from ..._core import manifest
from ..._core.errors import BeamError, Code
from ..._core.system_links import EXTRA, OTP_PROGRAMS
from ..._core.tree import OWN_DIRECTORY, Seal, Tree
from ..._events.outbox import emit
from ..._host import clock, durable
from ..._host.change import Change
from ..._host.supervisor import stop_asked
from ..attempt.attempt import Attempt
from ..attempt.steps import JobStep, Overtaken
from ..model.options import EXPECTED
from ..model.request import Request
from ..verify.verify import Requirements, verify

_LEAST_PATIENCE = 120  # seconds
_FILE_OF = {"start_embedded": "start"}  # The name that Debian gives it on the PATH.


class Filled(t.TypedDict, total=False):
    """What a method knows of the tree that it has filled. But for `warnings`, these are fields of the seal."""

    source: str
    source_chosen: bool
    method: str  # of the original, if this is a copy of a binary
    url: str | None
    checksum: str | None
    revision: str | None
    backports: list[str] | None
    warnings: list[str]


@dataclass(frozen=True)
class Staging:
    """The body of a build's or an unpack's job."""

    attempt: Attempt
    request: Request
    step: JobStep

    def stage(self, fill: t.Callable[[Tree], Filled]) -> Change:
        store = self.attempt.store
        if tree := self.attempt.finished_tree(self.request):  # Another run's, finished while we prepared.
            return Change(values={**store.describe(tree)})
        if tree := self._resume():
            return Change(True, {**store.describe(tree)}, after={"tree": tree.target})
        tree = store.stage(self.request.name)
        try:
            with self._discarding(tree):
                filled = fill(tree)
                durable.remove(store.scratch_of(tree), "build")
                self._refuse_lesser(tree, filled)
                self._seal(tree, self._list(tree, filled), just_hashed=True)
        except Overtaken:
            return self.stage(fill)
        return Change(True, {**store.describe(tree)}, after={"tree": tree.target}, warnings=filled.get("warnings", []))

    def _resume(self) -> Tree | None:
        """Seal a tree whose verification an earlier run could not finish."""
        for tree in self.attempt.store.unpublished():
            seal = Seal.read(tree.unverified) if tree.request == self.request.name else None
            if seal and seal.method == self.step.kind:
                try:
                    with self._discarding(tree):
                        self._seal(tree, seal, just_hashed=False)
                except BeamError as error:
                    if error.code is not Code.TREE_DAMAGED:
                        raise
                else:
                    return tree
        return None

    @contextlib.contextmanager
    def _discarding(self, tree: Tree) -> t.Iterator[None]:
        try:
            yield
        except Exception as error:
            kept = isinstance(error, BeamError) and error.code is Code.VERIFY_INCONCLUSIVE and tree.unverified.exists()
            if not kept:
                with contextlib.suppress(OSError):  # The next sweep will; the first error is the one to tell.
                    self.attempt.store.discard(tree)
            raise

    def _refuse_lesser(self, tree: Tree, filled: Filled) -> None:
        """A compile has what its options ask for. Somebody else's binary has what they chose."""
        wanted = set(self.attempt.lease.read().get("applications", ()))
        if not filled.get("source") and (lost := sorted((wanted & EXPECTED) - tree.applications())):
            raise BeamError(
                Code.UNAVAILABLE,
                f"The {self.step.kind} build lacks {', '.join(lost)}, which the active OTP has.",
                "To take it all the same, set otp_allow_downgrade: true.",
            )

    def _list(self, tree: Tree, filled: Filled) -> Seal:
        """Write the manifest, and return what the seal is to say."""
        self.step.job.report(version=self.request.version, phase="test")
        if self.step.phase == "build":
            emit(self.attempt.home, "build.phase", {"version": self.request.version, "phase": "test"})
        _normalise(tree)
        _link_programs(tree)
        listing = manifest.describe(tree)
        durable.write_record(tree.manifest, listing, "manifest")
        self._refuse_other_digest(tree)
        return Seal(
            version=self.request.version,
            options=self.request.options,
            source=filled.get("source", ""),
            source_chosen=filled.get("source_chosen", bool(self.request.source)),
            method=filled.get("method", self.step.kind),
            size=sum(size for size, _sha256, _executable in listing["files"].values()),
            installed_at=clock.utc_now(),
            url=filled.get("url"),
            checksum=filled.get("checksum"),
            revision=filled.get("revision"),
            backports=filled.get("backports"),
            verify_flags=list(self.request.verify_flags) or None,
            recompiled=self.request.recompiles or None,
            patch_texts=list(self.request.patch_texts) or None,
        )

    def _refuse_other_digest(self, tree: Tree) -> None:
        """Raise if the tree is not the locked one. This comes before any of its programs is run."""
        wanted = self.request.digest
        if wanted and (found := manifest.digest(tree)) != wanted:
            raise BeamError(
                Code.DIGEST_MISMATCH,
                f"The method {self.step.kind} gave an OTP {self.request.version} with the digest {found}, and "
                f"{wanted} is locked.",
                "Put the locked artifact back in the cache. Or, to accept other files, remove the entry from the lock "
                "file and run erlmcp.beam.lock.",
                expected=wanted,
                found=found,
            )

    def _seal(self, tree: Tree, seal: Seal, just_hashed: bool) -> None:
        request = self.request
        required = Requirements(
            request.version,
            request.build_options.required_applications(),
            request.require,
            timeout=max(4 * request.verify_timeout, _LEAST_PATIENCE),  # A finished build is worth more patience.
            flags=request.verify_flags,
        )
        try:
            verify(self.attempt.home, tree.path, required, just_hashed=just_hashed)
        except BeamError as error:
            if stop_asked():
                raise BeamError(Code.ABORTED, "The install was aborted.", "Run again to start it again.") from None
            if error.code is Code.VERIFY_INCONCLUSIVE:
                durable.sync_tree(tree.path, "tree")
                durable.write_record(tree.unverified, seal.as_record(), "unverified")
                error.remedy = "The build is kept: run again, and it is verified. Or raise the timeout."
            raise
        durable.sync_tree(tree.path, "tree")
        durable.write_record(tree.seal, seal.as_record(), "seal")
        durable.remove(tree.unverified, "unverified")


def _normalise(tree: Tree) -> None:
    """Make the tree ours, readable by all, writable by nobody else, and free of links that name its own path."""
    _own(str(tree.path), tree)
    durable.remove(tree.path / OWN_DIRECTORY, "own")  # Or the build's user would choose where we write.
    for _name, entry in manifest.walk(tree.path):  # Each directory is ours before we look inside it.
        _own(entry.path, tree)


def _own(path: str, tree: Tree) -> None:
    facts = os.lstat(path)
    if facts.st_uid != os.geteuid():
        os.lchown(path, os.geteuid(), os.getegid())
    if not stat.S_ISLNK(facts.st_mode):
        mode = 0o755 if stat.S_ISDIR(facts.st_mode) or facts.st_mode & stat.S_IXUSR else 0o644
        if stat.S_IMODE(facts.st_mode) != mode:
            os.chmod(path, mode)
    elif (target := os.readlink(path)).startswith(f"{tree.path}/"):
        os.unlink(path)
        os.symlink(os.path.relpath(target, os.path.dirname(path)), path)


def _link_programs(tree: Tree) -> None:
    """Link in `bin` each program that the runtime has, and that its method has not linked."""
    directory = tree.path / "bin"
    if directory.is_symlink():
        return
    compiled = directory.exists()  # Then a missing erl, erlc or escript is the build's fault, and is reported.
    directory.mkdir(exist_ok=True)
    for name in EXTRA if compiled else OTP_PROGRAMS:
        file = _FILE_OF.get(name, name)
        places = [*tree.path.glob(f"lib/erlang/bin/{file}"), *tree.path.glob(f"lib/erlang/erts-*/bin/{file}")]
        program = next((path for path in places if path.exists()), None)
        if program and not os.path.lexists(directory / name):
            (directory / name).symlink_to(os.path.relpath(program, directory))
