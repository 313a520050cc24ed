"""Record a release's lock files, a bundle and a signed cache, made on hosts that have point releases.

record.py runs this. It needs root. lock.tar.gz holds:

    otp.lock        for Rocky 9.3 and Alpine 3.23.6, with Elixir
    bundle/         the bundle of otp.lock
    two.lock        for Rocky 9.3 and 9.4, which have different digests
    mirror.lock     made from a mirror that has a token in its path
    locked/         the cache that has the artifacts of those lock files
    builds/         the cache of an install with no lock file, signed by key.pub
"""

import json
import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import yaml

from ..support import ansible, sh
from ..support.https import Server
from ..support.otp import Source, stub_source
from ..support.platforms import host_of
from .stand_in import FILES, INSTALL, NO_COMPILER

OTP, ELIXIR, TOKEN = "27.3", "1.18.4", "t0ken-of-the-mirror"
LOCK = "erlmcp.beam.lock"
_KEPT = ("otp.lock", "bundle", "two.lock", "mirror.lock", "locked", "builds", "key.pub", "source.tar.gz", "elixir.zip")


def request(directory):
    """Return the variables that every recorded file was made with."""
    source = Source(OTP, directory / "source.tar.gz")
    return source.vars(otp_methods=["cache", "source"], otp_build_env=NO_COMPILER, otp_warn_advisories=False)


def elixir(directory):
    """Return the variables that add Elixir to the request."""
    checksum = Source(ELIXIR, directory / "elixir.zip").checksum
    return {"otp_elixir_version": ELIXIR, "otp_elixir_checksum": checksum}


def _small_collection(checkout, work):
    """Install the release with a list of files that names only one, since a bundle holds all that the list names."""
    root = work / "collections/ansible_collections/erlmcp/beam"
    root.mkdir(parents=True)
    for part in ("meta", "playbooks", "plugins", "roles"):
        (root / part).symlink_to(checkout / part)
    galaxy = yaml.safe_load((checkout / "galaxy.yml").read_text())
    info = {name: galaxy[name] for name in ("namespace", "name", "version")}
    (root / "MANIFEST.json").write_text(json.dumps({"collection_info": info}))
    (root / "FILES.json").write_text(json.dumps({"files": [{"name": "meta/runtime.yml"}]}))
    return work / "collections"


def _write_downloads(work):
    """Write the source and Elixir. The runtime records its builder's os-release, and not its own path."""
    install = INSTALL + 'cp /etc/os-release "$prefix/lib/erlang/where"\n'
    stub_source(work, OTP, files={**FILES, "install.sh": install}).path.rename(work / "source.tar.gz")
    with zipfile.ZipFile(work / "elixir.zip", "w") as archive:
        for program in ("elixir", "elixirc", "iex", "mix"):
            member = zipfile.ZipInfo(f"bin/{program}")
            member.external_attr = 0o100755 << 16
            archive.writestr(member, f'#!/bin/sh\necho "Mix {ELIXIR} (compiled with Erlang/OTP 27)"\n')


def main(checkout, release):
    work = Path(tempfile.mkdtemp(prefix="erlmcp-golden-"))
    work.chmod(0o755)
    collections, ansible.COLLECTIONS = ansible.COLLECTIONS, _small_collection(checkout, work)
    _write_downloads(work)
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "golden", "-f", work / "key")
    platforms = {"rocky": ("rocky", "9.3"), "next": ("rocky", "9.4"), "alpine": ("alpine", "3.23.6")}
    hosts = {name: {**host_of(work, *one, (3, 0)), "otp_home": work / name} for name, one in platforms.items()}

    def play(playbook, names, **more):
        signed = {"otp_artifact_cache": work / "locked", "otp_artifact_signing_key": work / "key"}
        chosen = {name: hosts[name] for name in names}
        ansible.Playbooks(work)(playbook, hosts=chosen, vars={**request(work), **signed, **more})

    play("erlmcp.beam.install", ["rocky", "alpine"], otp_artifact_cache=work / "builds")
    locked = {"otp_lock_file": "otp.lock", "otp_elixir_url": (work / "elixir.zip").as_uri(), **elixir(work)}
    play(LOCK, ["rocky", "alpine"], **locked)
    play("erlmcp.beam.bundle", ["rocky"], **locked, otp_bundle="bundle", otp_audit_sources=["shipped"])
    play(LOCK, ["rocky", "next"], otp_lock_file="two.lock")
    with Server(work / "tls") as https:
        mirror = {"otp_source_url": "otp_src_{version}.tar.gz", "otp_elixir_url": "elixir.zip"}
        mirror = {name: f"{https.url}/{TOKEN}/{file}" for name, file in mirror.items()}
        play(LOCK, ["rocky"], otp_lock_file="mirror.lock", **mirror, **elixir(work))
    ansible.COLLECTIONS = collections
    (Path(__file__).parent / release).mkdir(exist_ok=True)
    with tarfile.open(Path(__file__).parent / release / "lock.tar.gz", "w:gz") as archive:
        for name in _KEPT:
            archive.add(work / name, name)
    shutil.rmtree(work)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
