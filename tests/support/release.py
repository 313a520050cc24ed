"""Release archives, which come with their modules compiled. No official one can be had from a package mirror."""

import io
import os
import re
import shutil
import tarfile

from ..compiler.conftest import Build
from . import WORK, need, sh
from .otp import Source, kept, real_source

CCACHE = WORK / "otp-cache" / f"ccache-{os.geteuid()}"  # Kept between runs. Delete it to compile every file anew.
_CHANGED = ("erts/emulator/beam/erl_bif_lists.c", "erts/emulator/beam/erl_process.c", "lib/crypto/c_src/hash.c")


def pack_release(build, source, path):
    """With OTP's own script for making a release archive out of a built tree."""
    packing = build.directory / "packing"
    packing.mkdir()
    pack = ["bash", build.top / "scripts/build-otp-tar", "-s", "-b", build.top, "-w", packing]
    sh(*pack, "-o", packing / "clean.tar.gz", path, source.path, cwd=build.directory)
    return Source(source.version, path)


def release_archive():
    """Of real_source(). Making it takes one whole build."""
    need("ccache")
    source = real_source()

    def make(directory):
        build = Build(directory, source)
        build(ccache_dir=CCACHE)
        pack_release(build, source, directory / "release.tar.gz")
        shutil.rmtree(build.directory)

    return Source(source.version, kept(f"release-{source.version}", make) / "release.tar.gz")


def next_patch_release(source, path):
    """The same with the next version numbers of OTP, erts and ssl, and three changed C files."""
    head, _dot, last = source.version.rpartition(".")
    version = f"{head}.{int(last) + 1}"
    with tarfile.open(source.path) as archive, tarfile.open(path, "w:gz", compresslevel=1) as output:
        for member in archive:
            name = member.name.partition("/")[2]
            data = archive.extractfile(member).read() if member.isreg() else b""
            if name == "OTP_VERSION":
                data = f"{version}\n".encode()
            elif name in ("erts/vsn.mk", "lib/ssl/vsn.mk"):
                data = re.sub(rb"(VSN *= *[\d.]+)", rb"\1.1", data, count=1)
            elif name in _CHANGED:
                data += f"int changed_{os.urandom(4).hex()};\n".encode()  # No earlier run has compiled it.
            member.size = len(data)
            output.addfile(member, io.BytesIO(data))
    return Source(version, path)
