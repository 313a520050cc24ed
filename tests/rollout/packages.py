"""Real packages for hosts that have no route out: Debian's, as a repository on disk."""

import shutil

from ..support import need, sh
from ..support.otp import _private_apt, debian_mirror, kept
from ..support.systemd import debian_root

_WANTED = "rabbitmq-server elixir erlang-base erlang-dev erlang-nox python3-pika libpam-systemd"
# Downloaded without what they depend on, which is X11.
_UNPACKED_ONLY = ("erlang-common-test", "erlang-dialyzer", "erlang-megaco", "erlang-reltool")


def apt_repository(suite="trixie"):
    """A flat repository with RabbitMQ, Elixir, Erlang, and all that they need on debian_root(suite)."""
    need("apt-get", "dpkg-scanpackages")
    status = debian_root(suite) / "var/lib/dpkg/status"

    def make(directory):
        apt = _private_apt(directory, f"deb [trusted=yes] {debian_mirror()} {suite} main")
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

    return kept(f"repository-{suite}", make)
