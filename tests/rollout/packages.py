"""Real packages for hosts that have no route out: Debian 13's and conda-forge's, as repositories on disk."""

import json
import os
import shutil

from ..support import need, sh
from ..support.otp import _private_apt, debian_mirror, kept
from ..support.systemd import debian_root

CONDA_OTP = "27.3.4"
_WANTED = "rabbitmq-server elixir erlang-base erlang-dev erlang-nox python3-pika"
# Downloaded without what they depend on, which is X11.
_UNPACKED_ONLY = ("erlang-common-test", "erlang-dialyzer", "erlang-megaco", "erlang-reltool")


def apt_repository():
    """A flat repository with RabbitMQ, Elixir, Erlang, and all that they need on debian_root("trixie")."""
    need("apt-get", "dpkg-scanpackages")
    status = debian_root("trixie") / "var/lib/dpkg/status"

    def make(directory):
        apt = _private_apt(directory, f"deb [trusted=yes] {debian_mirror()} trixie main")
        (directory / "partial").mkdir()
        places = ["-o", f"Dir::State::Status={status}", "-o", f"Dir::Cache::Archives={directory}"]
        sh(*apt, *places, "install", "--yes", "--download-only", "--no-install-recommends", *_WANTED.split())
        sh(*apt, "download", *_UNPACKED_ONLY, cwd=directory)
        for name in ("lists", "partial"):
            shutil.rmtree(directory / name)
        (directory / "sources.list").unlink()
        for deb in directory.glob("*%3a*.deb"):  # In a repository, apt would read the escape as a colon.
            deb.rename(deb.with_name(deb.name.replace("%3a", ".")))
        (directory / "Packages").write_text(sh("dpkg-scanpackages", ".", cwd=directory))

    return kept("trixie-repository", make)


def conda_mirror():
    """A directory with micromamba, and the channel conda-forge cut down to one Erlang and what it needs."""
    need("micromamba")

    def make(directory):
        scratch = directory / "scratch"
        create = ["micromamba", "create", "-qy", "-p", scratch / "env", "-c", "conda-forge", f"erlang=={CONDA_OTP}"]
        sh(*create, env={**os.environ, "CONDA_PKGS_DIRS": str(scratch / "pkgs")})
        indexes = {subdir: {"packages": {}, "packages.conda": {}} for subdir in ("linux-64", "noarch")}
        for subdir in indexes:
            (directory / "conda-forge" / subdir).mkdir(parents=True)
        for path in scratch.glob("env/conda-meta/*.json"):
            record = json.loads(path.read_text())
            name, subdir = record["fn"], record["subdir"]
            next(scratch.glob(f"pkgs/**/{name}")).rename(directory / "conda-forge" / subdir / name)
            keys = ("name", "version", "build", "build_number", "depends", "sha256", "size", "subdir")
            kind = "packages.conda" if name.endswith(".conda") else "packages"
            indexes[subdir][kind][name] = {key: record[key] for key in keys}
        for subdir, index in indexes.items():
            text = json.dumps({"info": {"subdir": subdir}, **index})
            (directory / "conda-forge" / subdir / "repodata.json").write_text(text)
        shutil.rmtree(scratch)
        shutil.copy(shutil.which("micromamba"), directory)

    return kept("conda-mirror", make)
