"""The `cache` method on a host: pack a tree for others, and unpack another host's under any home."""

from __future__ import annotations

import dataclasses
import io
import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

from ..._core import files, manifest, platform
from ..._core.errors import BeamError, Code
from ..._core.files import read_record
from ..._core.tree import BUILT_BY_1_0, OWN_DIRECTORY, Build, Seal, Tree, is_numbered
from ..._host.home import Home
from ..._host.records import encode_record
from ..._host.supervisor import capture
from ..attempt.staging import Filled
from ..model.request import Request
from ..store.store import Store
from ..transfer import archive
from ..verify.probe import refuse_interrupted
from ..verify.verify import Requirements, verify
from .common import rewrite
from .method import BinaryMethod

_RECORD = f"{OWN_DIRECTORY}/artifact.json"
_LARGEST_SCRIPT = 2**20
_PLT_TIMEOUT = 300
_MOVE_PLT = (
    "[File, Old, New] = init:get_plain_arguments(), {ok, Bytes} = file:read_file(File), Plt = binary_to_term(Bytes), "
    "Moved = [{lists:flatten(string:replace(Path, Old, New)), Hash} || {Path, Hash} <- element(3, Plt)], "
    "ok = file:write_file(File, term_to_binary(setelement(3, Plt, Moved), [compressed])), io:write(plt_moved), halt()."
)


@dataclass(frozen=True)
class ArtifactRecord(Build):
    """The record in an artifact's artifact.json."""

    prefix: str  # where the tree was
    scripts: list[str]  # the files that name that path

    @classmethod
    def read(cls, path: Path) -> ArtifactRecord | None:
        record = read_record(path) or {}
        keys = [field.name for field in dataclasses.fields(cls)]
        return cls(**{key: record[key] for key in keys}) if record.keys() >= set(keys) else None


class CacheMethod(BinaryMethod):
    def check(self) -> None:
        self.require_file("otp_artifact gives both for you.")

    def unpack(self, tree: Tree) -> Filled:
        with files.open_regular(self.checked_file(tree, "the artifact's manifest")) as stream:
            archive.extract(stream, tree.path)
        record = ArtifactRecord.read(tree.path / _RECORD)
        if not record or not self.request.is_met_by(record):
            raise BeamError(
                Code.ARTIFACT_MISMATCH,
                f"The artifact is not OTP {self.request.version} with these options.",
                "Remove it from the cache.",
            )
        if self.request.recompiles and not is_numbered(os.path.basename(record.prefix)):
            raise BeamError(Code.TREE_DAMAGED, f"The artifact {BUILT_BY_1_0}.", "Build it again.")
        (tree.path / _RECORD).unlink()
        (tree.path / OWN_DIRECTORY).rmdir()
        scripts = [tree.path / name for name in record.scripts]
        inside = [path for path in scripts if path.resolve().is_relative_to(tree.path.resolve())]
        rewrite(inside, record.prefix, str(tree.path))
        self._move_plt(tree, record.prefix)
        return {"source": record.source, "source_chosen": record.source_chosen}

    def _move_plt(self, tree: Tree, old_prefix: str) -> None:
        """A PLT names each module by its full path, in a compressed term that only a VM can rewrite."""
        plt = tree.path / "lib/erlang/dialyzer/otp.plt"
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


def pack(home: Home, request: Request, dest: Path, check_mode: bool) -> dict[str, object]:
    """Write a tree that is what building the request gives, every file hash-checked, to `dest`."""
    tree, seal, listed = _shareable(home, request, check_mode)
    result = {"changed": True, "version": tree.version, "platform": platform.describe(), "source": seal.source}
    if check_mode:
        return result
    prefix = bytes(tree.path)
    scripts = []
    # Not durable, and not ours to keep: the controller takes it at once, and checks its hash.
    with files.create(dest) as stream, tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as tar:
        for name, entry in manifest.walk(tree.path):
            if name in listed["files"] or name in listed["links"] or entry.is_dir(follow_symlinks=False):
                tar.add(entry.path, name, recursive=False, filter=_anonymous)
            if name in listed["files"] and listed["files"][name][0] < _LARGEST_SCRIPT:
                data = Path(entry.path).read_bytes()
                if prefix in data and b"\0" not in data:
                    scripts.append(name)
        record = ArtifactRecord(seal.version, seal.options, seal.source, seal.source_chosen, str(tree.path), scripts)
        data = encode_record(dataclasses.asdict(record))
        member = tarfile.TarInfo(_RECORD)
        member.size = len(data)
        tar.addfile(member, io.BytesIO(data))
    return {**result, "dest": str(dest), "checksum": f"sha256:{manifest.sha256_file(dest)}"}


def _shareable(home: Home, request: Request, check_mode: bool) -> tuple[Tree, Seal, manifest.Manifest]:
    def matches(tree: Tree, seal: Seal) -> bool:
        return tree.version == request.version and request.can_share(seal)

    def check(tree: Tree) -> None:
        verify(home, tree.path, Requirements.of(tree, request, hashes=True), remember=not check_mode)

    tree = Store(home).find(matches, check, unpublished=True).tree
    if tree and (seal := tree.record()) and (listed := manifest.read(tree)):
        return tree, seal, listed
    raise BeamError(
        Code.NOT_INSTALLED,
        f"{home.root} has no sound OTP {request.version} that was compiled from this source with these options.",
        "Install it with the method source.",
        platform=platform.describe(),
    )


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = int(member.mtime)  # A fraction would cost an extra header for each file.
    return member
