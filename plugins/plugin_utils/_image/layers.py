"""Taking OTP out of an image's layers. Nothing is unpacked here: members are copied from archive to archive."""

from __future__ import annotations

import contextlib
import copy
import posixpath
import tarfile
import typing as t
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._otp.transfer.archive import MAX_BYTES, MAX_MEMBERS

LARGEST = MAX_BYTES  # of a layer or a runtime, unpacked: what a host would refuse anyway
_MOST_MEMBERS = 10 * MAX_MEMBERS  # of a layer, which may hold a whole system
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_LONGEST_VERSION = 100

Parts = tuple[str, ...]  # a path below the image's /


@dataclass
class Inode:
    """A file, link or directory of the image, as the layers so far leave it."""

    member: tarfile.TarInfo | None = None  # None for a directory
    layer: Path | None = None
    version: str | None = None  # the text of a file named OTP_VERSION
    children: dict[str, Inode] = field(default_factory=dict)

    def find(self, parts: t.Iterable[str]) -> Inode | None:
        node = self
        for part in parts:
            if part not in node.children:
                return None
            node = node.children[part]
        return node

    def directory(self, parts: Parts) -> Inode:
        """The directory at this path. Whatever else was there is replaced."""
        node = self
        for part in parts:
            if part not in node.children or node.children[part].member:
                node.children[part] = Inode()
            node = node.children[part]
        return node

    def walk(self, parts: Parts = ()) -> t.Iterator[tuple[Parts, Inode]]:
        found = [(parts, self)]
        for path, node in found:  # Breadth first, so that an installed OTP comes before a release's copy of one.
            yield path, node
            found += [((*path, name), child) for name, child in node.children.items()]


def flatten(layers: t.Iterable[Path]) -> Inode:
    """The image's /, from its layers, lowest first."""
    top = Inode()
    for layer in layers:
        with _opened(layer) as archive:
            added = [(_parts(member.name), _inode(archive, member, layer)) for member in _members(archive, layer)]
        # A whiteout hides only what is in lower layers, wherever it stands in its own.
        for parts, _node in added:
            if parts and parts[-1].startswith(_WHITEOUT):
                _white_out(top, parts)
        for parts, node in added:
            if parts and not any(part.startswith(_WHITEOUT) for part in parts):
                _add(top, parts, node)
    return top


def runtimes(top: Inode) -> dict[str, Parts]:
    """The root directory of each OTP in the image, by its version."""
    found: dict[str, Parts] = {}
    for parts, node in top.walk():
        root = parts[:-3]
        if node.version and parts[-3:-2] == ("releases",) and top.find((*root, "bin", "erl")):
            found.setdefault(node.version, root)
    return found


def write_runtime(top: Inode, root: Parts, target: t.BinaryIO) -> None:
    """Write what is below `root` as a gzipped tar, with the paths that it has in the image."""
    nodes = list(top.directory(root).walk(root))
    if len(nodes) > MAX_MEMBERS or sum(node.member.size for _parts, node in nodes if node.member) > LARGEST:
        raise too_large("The image's OTP")
    with tarfile.open(fileobj=target, mode="w:gz", compresslevel=1) as output:
        for parts, node in nodes:
            if parts and node.member is None:
                directory = tarfile.TarInfo("/".join(parts))
                directory.type, directory.mode = tarfile.DIRTYPE, 0o755
                output.addfile(directory)
        for layer in dict.fromkeys(node.layer for _parts, node in nodes if node.layer):
            members = [(parts, node.member) for parts, node in nodes if node.member and node.layer == layer]
            _copy_members(layer, members, output)


def too_large(what: str) -> BeamError:
    cause = f"{what} holds over {LARGEST >> 30} GB, or too many files."
    return BeamError(Code.BAD_ARCHIVE, cause, "Use an image that has little besides OTP, such as a slim one.")


def _members(archive: tarfile.TarFile, layer: Path) -> t.Iterator[tarfile.TarInfo]:
    """By their headers, so that a huge member is refused before any of it is decompressed."""
    total = 0
    for count, member in enumerate(archive, 1):
        total += member.size
        if total > LARGEST or count > _MOST_MEMBERS:
            raise too_large(f"The image's layer {layer.name}")
        yield member


def _copy_members(layer: Path, members: list[tuple[Parts, tarfile.TarInfo]], output: tarfile.TarFile) -> None:
    written: dict[int, str] = {}
    with _opened(layer) as archive:
        for parts, member in sorted(members, key=lambda pair: pair[1].offset):  # gzip reads only forwards.
            renamed = copy.copy(member)
            renamed.name, renamed.pax_headers = "/".join(parts), {}
            if member.issym():
                output.addfile(renamed)
            elif member.offset in written:
                renamed.type, renamed.linkname, renamed.size = tarfile.LNKTYPE, written[member.offset], 0
                output.addfile(renamed)
            elif member.isreg():
                renamed.type, written[member.offset] = tarfile.REGTYPE, renamed.name
                output.addfile(renamed, archive.extractfile(member))


def _inode(archive: tarfile.TarFile, member: tarfile.TarInfo, layer: Path) -> Inode:
    if member.isdir():
        return Inode()
    is_version = member.isreg() and posixpath.basename(member.name) == "OTP_VERSION"
    stream = archive.extractfile(member) if is_version else None
    return Inode(member, layer, stream.read(_LONGEST_VERSION).decode(errors="replace").strip() if stream else None)


def _white_out(top: Inode, parts: Parts) -> None:
    if directory := top.find(parts[:-1]):
        if parts[-1] == _OPAQUE:
            directory.children.clear()
        else:
            directory.children.pop(parts[-1].removeprefix(_WHITEOUT), None)


def _add(top: Inode, parts: Parts, node: Inode) -> None:
    if node.member is None:
        top.directory(parts)
    elif not node.member.islnk():
        top.directory(parts[:-1]).children[parts[-1]] = node
    elif (linked := top.find(_parts(node.member.linkname))) and linked.member:
        top.directory(parts[:-1]).children[parts[-1]] = linked


def _parts(name: str) -> Parts:
    return tuple(filter(None, posixpath.normpath(f"/{name}").split("/")))


@contextlib.contextmanager
def _opened(layer: Path) -> t.Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(layer) as archive:
            yield archive
    except (tarfile.TarError, zlib.error, EOFError):
        raise BeamError(
            Code.UNAVAILABLE,
            f"The image's layer {layer.name} is not a tar archive that this Python can read.",
            "Layers that are compressed with zstd need Python 3.14 on the controller. Or push the image with gzip.",
        ) from None
