"""Real Mix and relx releases through a host's turn. The patch levels are stand-ins; test_real.py has real ones."""

import os
import struct

import pytest

from ..crash.quick import Failed
from ..support import sh
from ..support.installs import small_disk_at
from ..support.machine import NOBODY
from .projects import NEW, NEWER, OLD, ask, boot_terms

ACL = "system.posix_acl_access"
slow = pytest.mark.slow


def kinds(*quick, more=()):
    return pytest.mark.parametrize("kind", [*quick, *(pytest.param(kind, marks=pytest.mark.extended) for kind in more)])


def kept(shop):
    return {one["version"]: one["reason"] for one in shop.module("otp_prune", keep=0)["kept"]}


@kinds("mix", more=["mix-bare", "relx", "relx-minimal", "relx-bare"])
def test_a_release_is_relinked_twice_and_then_undone(shop, kind):
    shop = shop(kind)
    assert shop.start() == OLD
    deployed = shop.files()

    assert shop.roll()["outcome"] == "upgraded" and shop.runs() == NEW
    assert str(shop.tree(NEW)) in ask(shop.port)
    relinked = shop.files()
    assert [name for name in deployed if relinked[name] != deployed[name]] == [shop.switched]
    assert {owner for _content, _mode, owner in relinked.values()} == {NOBODY.pw_uid}
    assert shop.roll()["outcome"] == "unchanged" and shop.starts() == 2

    refused = shop.roll(NEWER, relink="false")
    assert refused["error"] == "incompatible" and "otp_rollout_relink=true" in refused["msg"]
    assert shop.roll(NEWER)["outcome"] == "upgraded" and shop.runs() == NEWER

    undone = shop.roll(NEWER if "-" not in kind else OLD, relink="undo", allow_downgrade=True)
    assert undone["outcome"] == "upgraded" and shop.runs() == OLD, undone
    assert shop.files() == deployed and shop.relinks() == [] and not (shop.home / "relinks.json").exists()
    again = shop.roll(NEWER if "-" not in kind else OLD, relink="undo")
    assert (
        again["outcome"] == "unchanged"
        and {"version": NEWER, "revision": None} in shop.module("otp_info")["rolled_back"]
    )


@pytest.mark.parametrize("kind", ["mix-bare", "relx-bare"])
def test_the_new_boot_files_are_those_of_a_rebuild(shop, kind):
    shop = shop(kind)
    assert shop.step("plan")["changed"] and not shop.step("plan")["changed"]
    erl, rebuilt = shop.tree(NEW) / "bin/erl", shop.built / NEW / kind / "releases/1.0.0"
    (ours,) = shop.relinks()
    names = [path.name for path in rebuilt.glob("*.boot")]
    assert "start.boot" in names and "ssl_added," in " ".join(boot_terms(erl, rebuilt / "start.boot"))
    for name in names:
        assert boot_terms(erl, shop.root / "releases" / ours / name) == boot_terms(erl, rebuilt / name), name
    assert (shop.root / "releases" / ours / "shop.rel").read_text().split() == (
        rebuilt / "shop.rel"
    ).read_text().split()


@kinds("relx", more=["mix-bare"])
def test_a_failed_relink_goes_back_and_is_remembered(shop, kind):
    shop = shop(kind)
    shop.start()
    deployed = shop.files()
    shop.fails_on(NEW)
    failed = shop.roll(timeout=6)
    assert failed["error"] == "rolled_back" and shop.runs() == OLD, failed
    assert shop.files() == deployed and shop.relinks() == []
    shop.module("otp_attempt", version=(shop.home / "current").resolve().name.partition("-")[0])  # As site.yml would.
    info = shop.module("otp_info")
    assert [one["version"] for one in info["rolled_back"]] == [NEW] and info["rollout"]["service_state"] == "up"


@slow
def test_a_second_fix_that_fails_goes_back_to_the_first_on_a_full_disk(shop, directory):
    with small_disk_at(directory / "first"):
        shop = shop("mix")
        shop.start()
        shop.roll()
        shop.fails_on(NEWER)
        shop.before("restart", "cat /dev/zero > first/filler 2>/dev/null || true")
        assert shop.roll(NEWER, timeout=6)["error"] == "rolled_back" and shop.runs() == NEW
        assert [name.partition("-")[0] for name in shop.relinks()] == [f"1.0.0+otp{NEW}"]
        shop.stop()


@slow
def test_a_service_that_dies_after_its_turn_is_taken_back(shop):
    shop = shop("mix")
    shop.start()
    done = shop.roll()
    shop.stop()
    failed = shop.step("roll_back", previous=done["previous"], cause="It died.", claim=done["host"]["claim"])
    assert failed["error"] == "rolled_back" and shop.runs() == OLD and shop.relinks() == []


@slow
@pytest.mark.parametrize(("kind", "name"), [("mix", "first"), ("relx", "second"), ("mix-bare", "second")])
def test_a_deploy_between_two_runs_is_seen_and_relinked_again(shop, kind, name):
    shop = shop(kind)
    shop.start()
    shop.roll()
    shop.deploy(name)
    info = shop.module("otp_info")
    assert info["relinks"] == [{"root": str(shop.directory / name), "version": None, "can_boot": kind != "mix-bare"}]
    assert kept(shop).keys() == {OLD, NEW}
    assert shop.start() == (None if kind == "mix-bare" else OLD)
    assert shop.roll()["outcome"] == "upgraded" and shop.runs() == NEW


@slow
def test_a_deploy_during_the_drain_is_relinked_too(shop):
    shop = shop("relx")
    shop.start()
    shop.before("drain", shop.deploying("second"))
    assert shop.roll()["outcome"] == "upgraded" and shop.runs() == NEW and len(shop.relinks("second")) == 1


@slow
@pytest.mark.parametrize(("kind", "built_on"), [("relx", OLD), ("mix-bare", OLD), ("mix-bare", NEW)])
def test_a_rollback_never_overwrites_a_deploy(shop, kind, built_on):
    shop = shop(kind)
    shop.start()
    shop.roll()
    shop.fails_on(NEWER)
    shop.before(
        "health",
        f"{shop.deploying(built_on=built_on)}; echo >> first/{shop.switched}; cp first/{shop.switched} as-deployed",
    )
    failed = shop.roll(NEWER, timeout=6)
    assert failed["error"] == "rolled_back" and shop.runs() == built_on, failed
    assert (shop.root / shop.switched).read_text() == (shop.directory / "as-deployed").read_text()


def test_no_removal_takes_the_tree_of_a_stopped_release(shop):
    shop = shop("relx", (OLD, NEW, NEWER))
    shop.start()
    shop.roll()
    shop.stop()
    for version in (OLD, NEWER):
        shop.module("otp_switch", version=version)
    shop.module("otp_switch", version=OLD)
    assert kept(shop)[NEW] == f"the release in {shop.root} is relinked to it"
    for removal in ({"state": "absent", "version": NEW}, {"state": "purged"}):
        with pytest.raises(Failed, match="is relinked to it"):
            shop.module("otp_attempt", **removal)
    assert shop.start() == NEW
    shop.stop()
    sh("rm", "-r", shop.root)
    assert NEW not in kept(shop)


def test_the_audit_sees_only_what_the_release_boots(shop):
    shop = shop("relx-minimal")
    shop.start()
    shop.roll()
    info = shop.module("otp_info", paths=[str(shop.root)])
    (vm,) = [one for one in info["vms"] if one["ours"]]
    (on_disk,) = [one for one in info["runtimes"] if one["root"] == str(shop.root)]
    tree = next(one for one in info["installs"] if one["active"])["applications"]
    expected = {
        name: tree[name] for name in ("erts", "kernel", "stdlib", "sasl", "crypto", "asn1", "public_key", "ssl")
    }
    for found in (vm, on_disk):
        assert (found["version"], found["applications"], found["relinked"]) == (NEW, expected, True)
    (release,) = [one for one in info["releases"] if one["root"] == str(shop.root)]
    assert (release["name"], release["version"], release["pids"]) == ("shop", "1.0.0", [vm["pid"]])
    assert vm["restart_needed"] is False and "compiler" in tree


def let_nobody_in(path):
    """Close a path to all but root, and open it to the service's user as `setfacl -m u:nobody:rX` would."""
    rights = 5 if path.stat().st_mode & 0o100 else 4
    entries = [(0x01, rights | 2, -1), (0x02, rights, NOBODY.pw_uid), (0x04, 0, -1), (0x10, rights, -1), (0x20, 0, -1)]
    os.chown(path, 0, 0)
    os.setxattr(path, ACL, struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *one) for one in entries))


@pytest.mark.extended
def test_a_release_that_its_user_reads_through_an_acl_still_boots(shop):
    shop = shop("mix")
    for path in [shop.root, *shop.root.rglob("*")]:
        let_nobody_in(path)
    acl = os.getxattr(shop.root / shop.switched, ACL)
    assert shop.start() == OLD
    assert shop.roll(timeout=6).get("outcome") == "upgraded" and shop.runs() == NEW
    way_back = shop.root / "releases" / shop.relinks()[0] / ".erlmcp/before"
    assert os.getxattr(shop.root / shop.switched, ACL) == os.getxattr(way_back, ACL) == acl


@pytest.mark.extended
def test_an_undo_that_fails_goes_back_and_is_not_held_against_the_runtime(shop):
    shop = shop("relx")
    shop.start()
    shop.roll()
    shop.fails_on(OLD)
    failed = shop.roll(relink="undo", timeout=4)
    assert failed["error"] == "rolled_back" and shop.runs() == NEW, failed
    assert failed["msg"].startswith("The release without its relink failed") and "current/bin/erl" not in failed["msg"]
    assert shop.module("otp_info")["rolled_back"] == []
