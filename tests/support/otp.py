"""Real OTP for the tests, from the machine's own apt sources, kept between runs."""

import fcntl
import hashlib
import inspect
import io
import re
import shutil
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

from . import WORK, need, sh

PACKAGES = ["erlang-base", "erlang-crypto", "erlang-ssl", "erlang-public-key", "erlang-asn1"]


def kept(name, make):
    """The directory that make(directory) fills, made once however many test processes ask."""
    # Made again after an edit, or a broken recipe would pass everywhere but in a fresh clone.
    recipe = hashlib.sha256(Path(__file__).read_bytes() + Path(inspect.getfile(make)).read_bytes()).hexdigest()
    directory = WORK / "kept" / name
    directory.parent.mkdir(parents=True, exist_ok=True)
    done = directory.with_name(f"{name}.done")
    with directory.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists() or done.read_text() != recipe:
            done.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            make(directory)
            done.write_text(recipe)
    return directory


def debian_mirror():
    need("apt-get")
    rows = sh("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    return next((row for row in rows if row.rstrip("/").endswith("/debian")), rows[0])


def _private_apt(directory, line=None, options=()):
    """apt-get with lists of its own, which needs no root."""
    (directory / "lists/partial").mkdir(parents=True)
    argv = ["apt-get", "-qq", "-o", f"Dir::State::Lists={directory}/lists", "-o", f"Dir::Cache={directory}/lists"]
    argv += [word for option in options for word in ("-o", option)]
    if line:
        (directory / "sources.list").write_text(line + "\n")
        argv += ["-o", f"Dir::Etc::SourceList={directory}/sources.list", "-o", "Dir::Etc::SourceParts=-"]
    sh("sh", "-c", '"$@" update || true', "sh", *argv)  # One unreachable source among several does no harm.
    return argv


def debs():
    """A directory with the distribution's Erlang packages."""
    need("apt-get", "dpkg")

    def make(directory):
        sh(*_private_apt(directory), "download", *PACKAGES, cwd=directory)
        shutil.rmtree(directory / "lists")

    return kept("debs", make)


def runtime():
    """The root directory (bin, erts-*, lib, releases) of a real, small Erlang, which has not been installed."""
    packages = debs()

    def make(directory):
        for package in packages.glob("*.deb"):
            sh("dpkg", "-x", package, directory)
        for link in [path for path in (directory / "usr/lib/erlang").rglob("*") if path.is_symlink()]:
            if not link.exists():
                link.unlink()

    return kept("runtime", make) / "usr/lib/erlang"


@dataclass
class Source:
    version: str
    path: Path

    def __post_init__(self):
        self.checksum = "sha256:" + hashlib.sha256(self.path.read_bytes()).hexdigest()

    def vars(self, **more):
        """The role's variables that build this source."""
        return {
            "otp_version": self.version,
            "otp_source_url": self.path.as_uri(),
            "otp_source_checksum": self.checksum,
            "otp_methods": ["source"],
            **more,
        }

    def as_release(self, **more):
        """As vars(), for a version with no pin, whose checksum comes from the list beside it."""
        self.path.with_name("SHA256.txt").write_text(f"{self.checksum[7:]}  {self.path.name}\n")
        return self.vars(otp_source_checksum="", **more)


def real_source(suite="trixie"):
    """Debian's copy of a real tag archive: 25 in bookworm, 27 in trixie, 29 or later in forky."""

    def make(directory):
        apt = _private_apt(directory, f"deb-src [trusted=yes] {debian_mirror()} {suite} main")
        sh("sh", "-c", '"$@" || true', "sh", *apt, "source", "--download-only", "--tar-only", "erlang", cwd=directory)
        (original,) = directory.glob("*.orig.tar.*")
        (directory / "tree").mkdir()
        sh("tar", "-xf", original, "-C", directory / "tree")
        (top,) = (directory / "tree").iterdir()
        for name in ("jquery-latest.js", "jquery.tablesorter.min.js"):  # Debian removes these; make install wants them.
            (top / "lib/common_test/priv" / name).touch()
        version = (top / "OTP_VERSION").read_text().strip()
        sh("tar", "-I", "gzip -1", "-cf", directory / f"OTP-{version}.tar.gz", "-C", top.parent, top.name)
        shutil.rmtree(directory / "tree")
        shutil.rmtree(directory / "lists")

    (path,) = kept(f"source-{suite}", make).glob("OTP-*.tar.gz")
    return Source(re.fullmatch(r"OTP-(.*)\.tar\.gz", path.name)[1], path)


CONFIGURE = """#!/bin/sh
set -e
for arg in "$@"; do case $arg in --prefix=*) echo "${{arg#--prefix=}}" > prefix;; esac; done
echo "$@" > configure.args
{configure}
"""
INSTALL = """set -e
prefix=$(cat prefix); root=$prefix/lib/erlang
mkdir -p "$prefix/lib" "$prefix/bin"
if [ -d {runtime} ]; then cp -RL {runtime} "$root"; else cp -RL {spare} "$root"; fi
sed -i "s;/usr/lib/erlang;$root;" "$root"/bin/erl "$root"/erts-*/bin/erl
for name in erl erlc escript epmd; do ln -s ../lib/erlang/bin/$name "$prefix/bin/$name"; done
for file in "$root"/releases/*/OTP_VERSION; do echo {label} > "$file"; done
{install}
"""
MAKEFILE = "all:\n\tsh make.sh\ninstall:\n\tsh install.sh\n"


def stub_source(
    directory, version="25.2.3", *, label=None, configure="", make="", install="", compression="gz", files=None
):
    """A tiny source tarball that installs the real runtime, labelled as `version`. The hooks are shell text."""
    real, spare = runtime(), Path(directory) / "runtime"  # Containers have the first. Another user may not reach it.
    if not all(parent.stat().st_mode & 0o001 for parent in real.parents):
        shutil.copytree(real, spare, dirs_exist_ok=True)
    members = {
        "OTP_VERSION": version + "\n",
        "configure": CONFIGURE.format(configure=configure),
        "Makefile": MAKEFILE,
        "make.sh": f"set -e\n{make}\n",
        "install.sh": INSTALL.format(runtime=real, spare=spare, label=label or version, install=install),
        **(files or {}),
    }
    directory = Path(directory) / f"source-{time.monotonic_ns()}"
    directory.mkdir(parents=True)
    path = directory / f"otp_src_{version}.tar.{compression}"
    with tarfile.open(path, f"w:{compression}") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(f"otp_src_{version}/{name}")
            member.size, member.mode, member.mtime = len(text.encode()), 0o755, 1700000000
            archive.addfile(member, io.BytesIO(text.encode()))
    return Source(version, path)


def erl(prefix, expression):
    """What a real VM of this install prints for an expression."""
    return sh(Path(prefix) / "bin/erl", "-noinput", "-eval", f'io:format("~p", [{expression}]), halt().')


def running_version(prefix):
    """The version of a VM started from this install, which must also have working crypto."""
    path = 'filename:join([code:root_dir(), "releases", erlang:system_info(otp_release), "OTP_VERSION"])'
    text = f"string:trim(binary_to_list(element(2, file:read_file({path}))))"
    return erl(prefix, f"begin <<_:32/binary>> = crypto:hash(sha256, <<>>), {text} end").strip('"')
