"""A point release is the same platform, and a lock entry outlasts a minor update of OpenSSL."""

import json

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core import platform
from ansible_collections.erlmcp.beam.plugins.plugin_utils._lockfile.entries import Lock, LockedRuntime, RuntimeKey

from ..audit.conftest import machine  # noqa: F401  # pylint: disable=unused-import
from ..audit.test_reports import OLDER_ONES
from ..patch.conftest import PATCH, advisory, last_table
from ..rollout.support import NEW, OLD, prebuilt, publish
from ..support.platforms import host_of
from .conftest import BUNDLE, INSTALL, LOCK, entries


def label(release, openssl="3.0", libc="glibc 2.34", arch="x86_64"):
    return f"{release} {arch}, {libc}, openssl {openssl}"


@pytest.mark.parametrize(
    ("reported", "series"),
    [
        ("rocky 9.3", "rocky 9"),
        ("rhel 8.10", "rhel 8"),
        ("almalinux 10.0", "almalinux 10"),
        ("ol 9.4", "ol 9"),
        ("centos 9", "centos 9"),
        ("sles 15.6", "sles 15"),
        ("alpine 3.23.6", "alpine 3.23"),
        ("alpine 3.24.0_alpha20260127", "alpine 3.24"),
        ("darwin 24.5.0", "darwin 24"),
        ("ubuntu 22.04", "ubuntu 22.04"),
        ("ubuntu 24.10", "ubuntu 24.10"),
        ("debian 12", "debian 12"),
        ("debian forky", "debian forky"),
        ("amzn 2023", "amzn 2023"),
        ("nixos 25.05", "nixos 25.05"),
        ("opensuse-tumbleweed 20260101", "opensuse-tumbleweed rolling"),
        ("arch 6.12.1-arch1-1", "arch rolling"),
        ("arch 20260104.0.477168", "arch rolling"),
        ("linux 6.1.0-28-amd64", "linux rolling"),
    ],
)
def test_a_label_names_the_series(reported, series):
    assert platform.label(platform.from_label(label(reported))) == label(series)
    assert platform.label(platform.from_label(label(series))) == label(series)


@pytest.mark.parametrize(
    ("host", "locked", "chosen"),
    [
        (label("rocky 9.4"), [label("rocky 9")], 0),
        (label("rocky 9.2"), [label("rocky 9.3")], 0),
        (label("rocky 10.0"), [label("rocky 9"), label("rocky 9.3")], None),
        (label("almalinux 9.3"), [label("rocky 9.3")], None),
        (label("rocky 9.3", arch="aarch64"), [label("rocky 9.3")], None),
        (label("alpine 3.23.0", libc="musl"), [label("alpine 3.22.4", libc="musl")], None),
        (label("ubuntu 24.04"), [label("ubuntu 22.04"), label("ubuntu 24.10")], None),
        (label("arch 6.13.2-arch1-1", libc="glibc 2.42"), [label("arch 6.12.1-arch1-1", libc="glibc 2.41")], 0),
        (label("arch rolling", libc="glibc 2.40"), [label("arch rolling", libc="glibc 2.41")], None),
        # An earlier release locked each point release, and a later entry for the series replaces them all.
        (label("rocky 9.3"), [label("rocky 9.3"), label("rocky 9.4")], 0),
        (label("rocky 9.11"), [label("rocky 9.10"), label("rocky 9.9")], 0),
        (label("rocky 9.3"), [label("rocky 9.3"), label("rocky 9")], 1),
        # OpenSSL may have moved forwards within its major version.
        (label("rocky 9.5", "3.2"), [label("rocky 9")], 0),
        (label("rocky 9.7", "3.10"), [label("rocky 9", "3.0"), label("rocky 9.5", "3.2")], 1),
        (label("rocky 9.5", "3.2"), [label("rocky 9", "3.0"), label("rocky 9", "3.5")], 0),
        (label("rocky 9.4", "3.0"), [label("rocky 9", "3.2")], None),
        (label("rocky 9.4", "4.0"), [label("rocky 9", "3.0"), label("rocky 9", "none")], None),
        (label("rocky 9.4", "none"), [label("rocky 9", "none"), label("rocky 9", "3.0")], 0),
    ],
)
def test_the_entry_that_a_host_gets(host, locked, chosen):
    lock = Lock({RuntimeKey("27.x", "", one): LockedRuntime("27.3", "source", one) for one in locked})
    seen = lock.seen_from(platform.from_label(host)).runtimes
    own = RuntimeKey("27.x", "", platform.label(platform.from_label(host)))
    assert {key: entry.digest for key, entry in seen.items()} == ({} if chosen is None else {own: locked[chosen]})


def test_a_host_that_leaves_its_locked_point_release_does_not_fall_back_to_an_older_otp():
    versions = {label("rocky 9.3"): "27.3.4.20", label("rocky 9.4"): "27.3.4.3"}
    lock = Lock({RuntimeKey("27.x", "", one): LockedRuntime(versions[one], "source", one) for one in versions})
    (entry,) = list(lock.seen_from(platform.from_label(label("rocky 9.5"))).runtimes.values())
    assert entry.version == "27.3.4.20"


@pytest.mark.extended
def test_point_releases_share_one_build_and_one_entry_which_outlasts_their_updates(fleet, locking, play, directory):
    def put(name, release, openssl=(3, 0)):
        fleet.add(name, **host_of(directory, "rocky", release, openssl))

    put("newer", "9.4")
    put("older", "9.3")
    locking(LOCK)
    (entry,) = entries(locking.path)
    assert entry["platform"].startswith("rocky 9 ") and fleet.builders() == ["older"]
    locking(INSTALL)

    put("newer", "9.5", (3, 2))
    put("older", "9.4")
    again = locking(INSTALL)
    assert again.count("changed") == 0 and "attempt |" not in again.output
    assert locking(LOCK, "--check").count("changed") == 0

    # With no lock file, a host takes the build of another point release, and the two are compared as one platform.
    del fleet.hosts["newer"]
    put("later", "9.5")
    fleet.run()
    play("erlmcp.beam.status", hosts=fleet.hosts, vars={"otp_status_json": "status.json"})
    assert {row["platform"] for row in json.loads((directory / "status.json").read_text())} == {entry["platform"]}
    assert fleet.builders() == ["older"]


@pytest.mark.extended
def test_patch_takes_the_fix_from_a_bundle_that_was_made_on_another_point_release(play, machine, directory):  # noqa: F811
    hosts = {}
    for name, release in (("outside", "9.3"), ("inside", "9.4")):
        host = machine(name)
        (host.directory / "os-release").write_text(f"ID=rocky\nVERSION_ID={release}\n")
        host.run("mount", "--bind", host.directory / "os-release", "/etc/os-release")
        hosts[name] = host.vars(otp_home=host.directory / "home")
    (directory / "builds").mkdir()
    for version in (OLD, NEW):
        publish(directory / "builds", version)
    play(INSTALL, "--limit=inside", hosts=hosts, vars=prebuilt(directory / "builds", OLD))
    outside = prebuilt(directory / "builds", NEW, otp_lock_file="otp.lock", **advisory(directory))
    play(LOCK, "--limit=outside", hosts=hosts, vars=outside)
    play(BUNDLE, "--limit=outside", hosts=hosts, vars={**outside, "otp_bundle": "bundle"})
    closed = {"otp_version": NEW, "otp_bundle": "bundle", "otp_audit_ignore": OLDER_ONES}
    assert last_table(play(PATCH, "--limit=inside", hosts=hosts, vars=closed)) == {"inside": [OLD, NEW, "switched"]}
