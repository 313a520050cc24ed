"""A trial's work directory: copying and removing it, and giving it a file system of our own.

That is on a loop device, so it can be full, and it can lose power.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import struct
import sys
import typing as t
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host import runner
from ...module_utils._host.processes import libc

_SHUT_DOWN, _FLUSH_LOG, _FLUSH_NOTHING = 0x8004587D, 1, 2
_NEW_MOUNT_NAMESPACE = 0x20000
# Without ext4's favours to programs that forget fsync, and without its commit every five seconds.
_OPTIONS = "loop,data=writeback,noauto_da_alloc,commit=3600,noinit_itable"


def remove(directory: Path) -> None:
    """Remove a directory of ours, but nothing that a step has mounted inside it."""
    command = ["rm", "-rf", *(["--one-file-system"] if sys.platform == "linux" else ["-x"]), str(directory)]
    if directory.exists() and runner.run(command).code:
        runner.run(["chmod", "-R", "u+rwX", directory])
        runner.run(command)


def copy(source: Path, target: Path) -> None:
    clone = "--reflink=auto" if sys.platform == "linux" else "-c"
    done = runner.run(["cp", "-a", clone, f"{source}/.", target])
    if done.code:
        raise BeamError(Code.IO_ERROR, f"Cannot copy {source}: {done.complaint}. Check the space and the rights.")


class Disk:
    """A new ext4 image at `image`, mounted on the directory `path` for the length of a `with` block."""

    def __init__(self, image: Path, path: Path, megabytes: int) -> None:
        self.image, self.path, self.megabytes = image, path, megabytes
        self._device: int | None = None

    def __enter__(self) -> Disk:
        require()
        # Exclusive, so that we never format a file or a device that was there before.
        with open(os.open(self.image, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
            stream.truncate(self.megabytes * 2**20)
        try:
            lazy = "lazy_itable_init=1,lazy_journal_init=1,nodiscard"
            _run("mkfs.ext4", "-q", "-m", "0", "-b", "4096", "-O", "^resize_inode", "-E", lazy, self.image)
            self.path.mkdir(exist_ok=True)
            self._mount()
            (self.path / "lost+found").rmdir()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_error: object) -> None:
        if self._device is not None:
            _run("umount", "--lazy", self.path)
        self.image.unlink()

    def sync(self) -> None:
        with self._root() as descriptor:
            libc("syncfs", descriptor)

    def cut_power(self, keep_names: bool = False) -> None:
        """Lose all that was not synced; or, with `keep_names`, only the content of files. Then call reboot()."""
        with self._root() as descriptor:
            fcntl.ioctl(descriptor, _SHUT_DOWN, struct.pack("I", _FLUSH_LOG if keep_names else _FLUSH_NOTHING))

    def reboot(self) -> None:
        """Mount what reached the image. No process may still use the directory."""
        _run("umount", self.path)
        self._device = None
        self._mount()

    def _mount(self) -> None:
        _run("mount", "-t", "ext4", "-o", _OPTIONS, self.image, self.path)
        self._device = self.path.stat().st_dev

    @contextlib.contextmanager
    def _root(self) -> t.Iterator[int]:
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            # Were the image unmounted, this would be the machine's own disk.
            if os.fstat(descriptor).st_dev != self._device:
                raise BeamError(Code.DISK_UNAVAILABLE, f"{self.path} is no longer the test's image. Leave it mounted.")
            yield descriptor
        finally:
            os.close(descriptor)


def require() -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise BeamError(
            Code.NEEDS_ROOT,
            "A power cut needs root on Linux, to mount a disk image. Run as root, or use another fault.",
        )


def hide_mounts() -> None:
    """Keep this process's later mounts to itself and its children. They then vanish with it, however it ends."""
    try:
        libc("unshare", _NEW_MOUNT_NAMESPACE)
    except OSError as error:
        message = f"Cannot make a mount namespace: {error.strerror}. In a container, run privileged."
        raise BeamError(Code.DISK_UNAVAILABLE, message) from None
    _run("mount", "--make-rprivate", "/")


def _run(program: str, *args: str | Path) -> None:
    found = shutil.which(program, path=runner.environment()["PATH"])
    if not found:
        raise BeamError(Code.DISK_UNAVAILABLE, f"{program} is missing. Install e2fsprogs and util-linux.")
    done = runner.run([found, *args])
    if done.code:
        raise BeamError(Code.DISK_UNAVAILABLE, f"{program} failed: {done.complaint} Check that loop devices work.")
