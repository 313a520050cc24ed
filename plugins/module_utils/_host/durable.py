"""The one place that changes the disk: durably, with crash points at each step, or else as a note.

`what` names the thing changed, for the points' labels. It must not vary from run to run.

A note is a small JSON file about running processes. A reboot ends its meaning, so it is never synced. Notes have no
lock: all users may read a note, so any of them could hold its lock and stop us.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import stat
import typing as t
from pathlib import Path

from .._core.files import FORMAT
from .crash import crash_point
from .processes import libc

# A note is padded and overwritten in place, so that it can still report that the disk is full.
_ROOM = 8192


def make_dirs(path: Path, what: str, mode: int = 0o755) -> bool:
    """Create a directory with `mode` whatever the umask; missing parents are readable by all. False if it exists."""
    if path.is_dir():
        return False
    make_dirs(path.parent, what)
    crash_point(f"{what}:mkdir")
    try:
        path.mkdir(mode)
    except FileExistsError:
        if not path.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "Not a directory", str(path)) from None
        created = False
    else:
        path.chmod(mode)
        created = True
    _sync(path.parent)
    return created


def write_file(path: Path, data: bytes, what: str, mode: int = 0o644) -> None:
    with new_file(path, what, mode) as stream:
        stream.write(data)


@contextlib.contextmanager
def new_file(path: Path, what: str, mode: int = 0o644) -> t.Iterator[t.BinaryIO]:
    """Yield a stream whose content replaces `path`, whole, when the block ends well.

    Callers hold a lock: the draft's name is fixed, so that the next writer replaces a dead one's.
    """
    make_dirs(path.parent, what)
    draft = draft_of(path)
    crash_point(f"{what}:write")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode), "wb") as stream:
            os.fchmod(stream.fileno(), mode)
            yield stream
        publish_file(draft, path, what)
    finally:
        draft.unlink(missing_ok=True)


def publish_file(draft: Path, path: Path, what: str) -> None:
    """Give a finished file its final name, on the same file system."""
    crash_point(f"{what}:sync")
    _sync(draft)
    _rename(draft, path, what)


def publish_directory(draft: Path, path: Path, what: str) -> None:
    """Give a small, finished directory its final name, unless another run has just made the same one."""
    crash_point(f"{what}:sync")
    _sync_each(draft)
    try:
        _rename(draft, path, what)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def replace_link(path: Path, target: str, what: str) -> None:
    draft = draft_of(path)
    crash_point(f"{what}:link")
    draft.unlink(missing_ok=True)
    try:
        draft.symlink_to(target)
        _rename(draft, path, what)
    finally:
        draft.unlink(missing_ok=True)


def add_link(path: Path, target: str, what: str) -> None:
    """Make a link where there is none. This needs no lock: another run can only have made the same one."""
    crash_point(f"{what}:link")
    with contextlib.suppress(FileExistsError):
        path.symlink_to(target)
    crash_point(f"{what}:sync")
    _sync(path.parent)


def remove(path: Path, what: str) -> bool:
    """Remove a file, link or directory. A directory goes piece by piece: unpublish it first."""
    if not os.path.lexists(path):
        return False
    crash_point(f"{what}:remove")
    if path.is_dir() and not path.is_symlink():
        _remove_directory(path)
    else:
        path.unlink(missing_ok=True)
    _sync(path.parent)
    crash_point(f"{what}:removed")
    return True


def remove_empty_directory(path: Path, what: str) -> None:
    """Unlike remove(), this fails if something has been put in it meanwhile."""
    crash_point(f"{what}:remove")
    path.rmdir()
    _sync(path.parent)
    crash_point(f"{what}:removed")


def sync_tree(path: Path, what: str) -> None:
    """Put all of a directory on disk: with one call where the kernel has it, else file by file."""
    crash_point(f"{what}:sync")
    with opened(path, os.O_RDONLY) as descriptor:
        synced = libc("syncfs", descriptor)
    if not synced:
        _sync_each(path)
    crash_point(f"{what}:synced")


@contextlib.contextmanager
def opened(path: Path | str, flags: int, dir_fd: int | None = None) -> t.Iterator[int]:
    descriptor = os.open(path, flags, dir_fd=dir_fd)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


def encode_record(record: t.Mapping[str, t.Any]) -> bytes:
    return json.dumps({"format": FORMAT, **record}, sort_keys=True).encode() + b"\n"


def write_record(path: Path, record: t.Mapping[str, t.Any], what: str, mode: int = 0o644) -> None:
    """Write a JSON file that carries the format version."""
    write_file(path, encode_record(record), what, mode)


def _rename(draft: Path, path: Path, what: str) -> None:
    crash_point(f"{what}:rename")
    os.replace(draft, path)
    crash_point(f"{what}:renamed")
    _sync(path.parent)
    crash_point(f"{what}:done")


def _sync(path: Path) -> None:
    with opened(path, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


def _sync_each(top: Path) -> None:
    for directory, _directories, names in os.walk(top):
        for name in (*names, "."):
            if not Path(directory, name).is_symlink():
                _sync(Path(directory, name))


def _remove_directory(path: Path) -> None:
    try:
        shutil.rmtree(path)
    except PermissionError:
        # Archives and builds leave read-only directories.
        path.chmod(stat.S_IRWXU)
        for directory, directories, _names in os.walk(path):
            for name in directories:
                if not Path(directory, name).is_symlink():
                    Path(directory, name).chmod(stat.S_IRWXU)
        shutil.rmtree(path)


def write_note(path: Path, note: t.Mapping[str, object], mode: int = 0o644) -> None:
    # One system call, which the kernel does not interleave with another writer's.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, mode), "wb") as stream:
        stream.write(json.dumps(note).encode().ljust(max(_ROOM, os.fstat(stream.fileno()).st_size)))
