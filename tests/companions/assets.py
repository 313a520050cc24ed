"""Debian's real rebar3 and Elixir, packed as upstream's release assets are."""

import shutil
import zipfile

from ..support import need, sh
from ..support.otp import _private_apt, kept

# What rebar3 loads, beyond the small runtime that stub sources install.
APPLICATIONS = "common-test dialyzer edoc eunit inets mnesia parsetools runtime-tools snmp syntax-tools tools xmerl"


def assets():
    """A directory with `rebar3` and `elixir.zip`, and below `unpacked` the packages that they came from."""
    need("apt-get", "dpkg")

    def make(directory):
        more = [f"erlang-{name}" for name in APPLICATIONS.split()]
        sh(*_private_apt(directory), "download", "rebar3", "elixir", *more, cwd=directory)
        shutil.rmtree(directory / "lists")
        for package in directory.glob("*.deb"):
            sh("dpkg", "-x", package, directory / "unpacked")
        shutil.copy(directory / "unpacked/usr/bin/rebar3", directory)
        top = directory / "unpacked/usr/lib/elixir"
        with zipfile.ZipFile(directory / "elixir.zip", "w") as archive:
            for path in sorted(top.rglob("*")):
                if path.exists():
                    archive.write(path, path.relative_to(top))

    return kept("companions", make)
