"""The `cache` method on a host: pack a tree for others, and unpack another host's under any home."""

from __future__ import annotations

import dataclasses
import gzip
import io
import os
import tarfile
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._core import files, manifest, platform
from ..._core.errors import BeamError, Code
from ..._core.files import read_record
from ..._core.tree import BUILT_BY_1_0, OWN_DIRECTORY, Build, Seal, Tree, is_numbered, placeholder
from ..._host.durable import encode_record
from ..._host.home import Home
from ..._host.supervisor import capture
from ..model.provenance import ARTIFACT_RECORD, Provenance
from ..model.request import Request
from ..store.store import Store
from ..transfer import archive
from ..verify.probe import refuse_interrupted
from ..verify.verify import verify_tree
from .method import BinaryMethod
from .relocation import rewrite
from .staging import Filled

_LARGEST_SCRIPT = 2**20
_PLT = "lib/erlang/dialyzer/otp.plt"
_PLT_TIMEOUT = 300
_MEMBER_TIME = 1_700_000_000  # The same runtime then gives the same artifact on any day.
_MOVE_PLT = (
    "[File, Old, New] = init:get_plain_arguments(), {ok, Bytes} = file:read_file(File), Plt = binary_to_term(Bytes), "
    "Moved = [{lists:flatten(string:replace(Path, Old, New)), Hash} || {Path, Hash} <- element(3, Plt)], "
    "ok = file:write_file(File, term_to_binary(setelement(3, Plt, Moved), [compressed])), io:write(plt_moved), halt()."
)


@dataclass(frozen=True)
class ArtifactRecord(Build):
    """The record in an artifact's artifact.json."""

    prefix: str  # the path that stands for the tree's
    scripts: list[str]  # the files that name that path
    provenance: dict[str, t.Any]

    @classmethod
    def read(cls, path: Path) -> ArtifactRecord | None:
        record = {"provenance": {}, **(read_record(path) or {})}
        keys = [field.name for field in dataclasses.fields(cls)]
        return cls(**{key: record[key] for key in keys}) if record.keys() >= set(keys) else None


class CacheMethod(BinaryMethod):
    def check(self) -> None:
        self.require_file("otp_artifact gives both for you.")

    def unpack(self, tree: Tree) -> Filled:
        with files.open_regular(self.checked_file(tree, "the artifact's manifest")) as stream:
            archive.extract(stream, tree.path)
        record = ArtifactRecord.read(tree.path / ARTIFACT_RECORD)
        if not record or not self.request.is_met_by(record):
            raise BeamError(
                Code.ARTIFACT_MISMATCH,
                f"The artifact is not OTP {self.request.version} with these options.",
                "Remove it from the cache.",
            )
        if self.request.recompiles and not is_numbered(os.path.basename(record.prefix)):
            raise BeamError(Code.TREE_DAMAGED, f"The artifact {BUILT_BY_1_0}.", "Build it again.")
        (tree.path / ARTIFACT_RECORD).unlink()
        (tree.path / OWN_DIRECTORY).rmdir()
        scripts = [tree.path / name for name in record.scripts]
        inside = [path for path in scripts if path.resolve().is_relative_to(tree.path.resolve())]
        rewrite(inside, record.prefix, str(tree.path))
        self._move_plt(tree, record.prefix)
        if record.source:
            return {"source": record.source, "source_chosen": record.source_chosen}
        return t.cast("Filled", Provenance.from_record(record.provenance)._asdict())

    def _move_plt(self, tree: Tree, old_prefix: str) -> None:
        """A PLT names each module by its full path, in a compressed term that only a VM can rewrite."""
        plt = tree.path / _PLT
        if not plt.is_file():
            return
        argv = [str(tree.path / "bin/erl"), *self.request.verify_flags, "+fnu", "-noinput", "-boot", "no_dot_erlang"]
        argv += ["-eval", _MOVE_PLT, "-extra", str(plt), old_prefix, str(tree.path)]
        ended = capture(argv, {"PATH": os.defpath, "ERL_CRASH_DUMP_SECONDS": "0"}, _PLT_TIMEOUT, str(plt.parent))
        if ended.code == 0 and "plt_moved" in ended.output:
            return
        cause = f"The artifact's PLT cannot be moved to {tree.path}:"
        refuse_interrupted(ended, f"{cause} its VM", _PLT_TIMEOUT)
        if ended.code == 0:  # A VM that gets SIGTERM ends so.
            raise BeamError(Code.VERIFY_INCONCLUSIVE, f"{cause} its VM was stopped.", "Run again.")
        raise BeamError(Code.SMOKE_FAILED, f"{cause} {ended.output[:300]}")


def pack(home: Home, request: Request, binaries: t.Collection[str], dest: Path, check_mode: bool) -> dict[str, object]:
    """Write a compile of the request, or a binary of one of those methods, to `dest`. Every file is checked."""
    tree, seal, listed = _shareable(home, request, binaries, check_mode)
    result = {
        "changed": True,
        "version": tree.version,
        "platform": platform.describe(),
        "digest": manifest.digest(tree),
        "provenance": Provenance.of(seal)._asdict(),
    }
    if check_mode:
        return result
    # Not durable, and not ours to keep: the controller takes it at once, and checks its hash.
    with files.create(dest) as stream, gzip.GzipFile("", "wb", 1, stream, mtime=0) as compressed:
        scripts = _write_tar(t.cast("t.BinaryIO", compressed), tree, seal, listed)
    return {
        **result,
        "dest": str(dest),
        "checksum": f"sha256:{manifest.sha256_file(dest)}",
        "unmovable": [name for name in scripts if not manifest.HOLDS_OWN_PATH.fullmatch(name)],
    }


def _write_tar(stream: t.BinaryIO, tree: Tree, seal: Seal, listed: manifest.Manifest) -> list[str]:
    """Returns the scripts that name the tree's path."""
    prefix, scripts = _prefix_in_artifact(tree), []
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, entry in manifest.walk(tree.path):
            if name in listed["links"]:
                tar.addfile(_member(name, tarfile.SYMTYPE, linkname=listed["links"][name]))
            elif entry.is_dir(follow_symlinks=False):
                tar.addfile(_member(name, tarfile.DIRTYPE))
            elif name in listed["files"]:
                data = Path(entry.path).read_bytes()
                if len(data) < _LARGEST_SCRIPT and bytes(tree.path) in data and b"\0" not in data:
                    scripts.append(name)
                    data = data.replace(bytes(tree.path), os.fsencode(prefix))
                tar.addfile(_member(name, size=len(data), executable=listed["files"][name][2]), io.BytesIO(data))
        provenance = Provenance.of(seal)._asdict()
        record = ArtifactRecord(
            seal.version, seal.options, seal.source, seal.source_chosen, prefix, scripts, provenance
        )
        data = encode_record(dataclasses.asdict(record))
        tar.addfile(_member(ARTIFACT_RECORD, size=len(data), executable=False), io.BytesIO(data))
    return scripts


def _prefix_in_artifact(tree: Tree) -> str:
    """The same for every home, unless the real path matters: a PLT holds it, and a name tells that 1.0.0 built it."""
    if (tree.path / _PLT).exists() or not is_numbered(tree.path.name):
        return str(tree.path)
    return f"/erlmcp-home/store/{placeholder(tree.version)}"


def _member(
    name: str, kind: bytes = tarfile.REGTYPE, size: int = 0, executable: bool = True, linkname: str = ""
) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.type, member.size, member.linkname = kind, size, linkname
    member.mode, member.mtime = 0o755 if executable else 0o644, _MEMBER_TIME
    return member


def _shareable(
    home: Home, request: Request, binaries: t.Collection[str], check_mode: bool
) -> tuple[Tree, Seal, manifest.Manifest]:
    def matches(tree: Tree, seal: Seal) -> bool:
        is_asked_for = bool(request.digest or seal.source) or seal.method in binaries
        return is_asked_for and request.is_met_by_tree(tree, seal) and request.can_donate(seal, seal.method)

    def check(tree: Tree) -> None:
        verify_tree(home, tree, request, hashes=True, remember=not check_mode)

    tree = Store(home).find(matches, check, unpublished=True).tree
    if tree and (seal := tree.record()) and (listed := manifest.read(tree)):
        return tree, seal, listed
    raise BeamError(
        Code.NOT_INSTALLED,
        f"{home.root} has no sound OTP {request.version} that was compiled from this source with these options.",
        "Install it with the method source.",
        platform=platform.describe(),
    )
