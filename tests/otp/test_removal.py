"""Removal loses nothing that is wanted, and works when it is needed."""

import os
import shutil
from pathlib import Path

import pytest

from ..support import sh
from ..support.otp import running_version, stub_source

pytestmark = pytest.mark.usefixtures("leave_no_process")


def test_whatever_a_link_leads_to_is_kept(modules, install, home):
    trees = [install(version, activate=False)["tree"] for version in ("25.0", "25.1", "25.2", "25.3")]
    (home / "current").symlink_to("otp-25.0")
    (home / "previous").symlink_to(f"{trees[1]}/")
    (home / "stable").symlink_to("otp-25.2/lib/erlang")
    pruned = modules("otp_prune")
    assert [one["version"] for one in pruned["removed"]] == ["25.3"]
    assert [one["reason"] for one in pruned["kept"]] == ["the link stable leads to it", "previous", "active"]
    assert running_version(home / "current") == modules("otp_info")["current"] == "25.0"
    # The link otp-25.0 now moves, and `current` must not follow it.
    active = (home / "current").resolve()
    modules("otp_build", version="25.0", src=stub_source(home.parent, "25.0").path, build_skip=["megaco"])
    assert (home / "current").resolve() == active != (home / "otp-25.0").resolve()


@pytest.mark.parametrize(
    ("module", "args"), [("otp_prune", {}), ("otp_attempt", {"state": "absent", "version": "25.1"})]
)
def test_removal_makes_room_on_a_full_disk(small_disk, modules, home, directory, module, args):
    for version in ("25.1", "25.2"):
        modules("otp_build", version=version, src=stub_source(directory, version).path, min_free_mb=1)
    modules("otp_switch", version="25.2")
    for name in range(3):  # The file system frees a little when a large write fails.
        sh("sh", "-c", f"dd if=/dev/zero of={home}/filler{name} bs=1k 2>/dev/null; sync")
    assert [one["version"] for one in modules(module, **args)["removed"]] == ["25.1"]
    assert shutil.disk_usage(home).free > 10 * 2**20 and len(os.listdir(home / "store")) == 1


@pytest.mark.parametrize("repair", [False, True])
def test_a_build_whose_verification_proves_nothing_is_kept_for_the_next_run(
    modules, home, directory, output, before_erl, repair
):
    build = {
        "version": "25.2.3",
        "src": stub_source(directory, make=f"echo >> {output}/builds", install=before_erl.hook).path,
    }
    if repair:
        next(Path(modules("otp_build", **build)["tree"]).rglob("zip.beam")).unlink()
        (output / "builds").unlink()
    before_erl.file.write_text("kill -9 $$")
    assert modules.fails("otp_build", **build)["error"] == "verify_inconclusive"
    assert (home / "otp-25.2.3").exists() == repair and len(modules("otp_info")["installs"]) == repair
    before_erl.file.write_text("")
    assert running_version(modules("otp_build", **build)["path"]) == "25.2.3"
    assert (output / "builds").read_text() == "\n" and len(os.listdir(home / "store")) <= 1 + repair


def test_prune_keeps_named_versions_and_a_session_takes_a_range(modules, install):
    for version in ("24.3", "25.1", "25.2", "26.0"):
        install(version, activate=False)
    assert modules("session_backend", id="s", otp_version="25.x")["session"]["otp_version"] == "25.2"
    install("25.3", activate=False)
    assert not modules("session_backend", id="s", otp_version="25.x")["changed"]
    assert [one["id"] for one in modules("session_info", otp_version=25)["sessions"]] == ["s"]
    assert modules.fails("session_backend", id="t", otp_version="27.x")["error"] == "not_installed"
    assert "Put it in quotes" in modules.fails("otp_prune", keep_versions=[25.10])["msg"]
    assert [one["version"] for one in modules("otp_prune", keep_versions="25.x, 24.3")["removed"]] == ["26.0"]


@pytest.mark.parametrize("is_a_home", [False, True])
def test_purged_keeps_other_files_that_are_named_like_ours(modules, home, is_a_home):
    if is_a_home:
        attempt = modules("otp_attempt", version="25.2.3")["attempt"]
        modules("otp_attempt", attempt=attempt, state="failed")
    theirs = [
        home / name for name in ("releases/1/app", "env.sh", "run/app.lock", "sessions/web-sessions.db", ".a.draft")
    ]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("theirs")
    (home / "current").symlink_to("releases/1")
    (home / "otp-26").symlink_to("/usr/lib")
    (home / "logs").mkdir(exist_ok=True)
    assert modules("otp_attempt", state="purged")["changed"] == is_a_home
    assert {path.read_text() for path in theirs} == {"theirs"} and (home / "logs").exists() != is_a_home
    assert (home / "current/app").exists() and (home / "otp-26").is_symlink()


def test_a_new_tree_never_takes_the_name_that_a_dangling_link_has(modules, install, source, home):
    install()
    shutil.rmtree(home / "store")
    attempt = modules("otp_attempt", version="25.2.3")["attempt"]
    modules("otp_build", version="25.2.3", src=source.path, attempt=attempt)
    assert not (home / "current").exists()
    assert modules("otp_attempt", state="committed", attempt=attempt)["changed"] and (home / "current/bin/erl").exists()


def test_purged_removes_all_that_is_managed_and_nothing_else(role, modules, install, home, directory):
    install()
    links = {"otp_link_dir": directory / "bin", "otp_profile_dir": directory / "profile.d"}
    modules("otp_switch", version="25.2.3", link_dir=directory / "bin", profile_dir=directory / "profile.d")
    modules("notification_handler", name="h", events=["x"], argv=["true"])
    modules("session_backend", id="s", otp_version="25.2.3")
    assert modules.fails("otp_attempt", state="purged")["error"] == "in_use" and (home / "current/bin/erl").exists()
    modules("session_backend", id="s", state="absent")
    theirs = {home / "notes.txt", home / "logs/app.log", home / "store/mine"}
    for path in theirs:
        path.touch()

    assert role({"otp_state": "purged", **links}).count("changed") == 1
    assert {path for path in home.rglob("*") if not path.is_dir()} == theirs
    assert [*directory.glob("bin/*"), *directory.glob("profile.d/*")] == []
    assert not modules("otp_attempt", state="purged")["changed"]
    for path in theirs:
        path.unlink()
    assert modules("otp_attempt", state="purged")["changed"] and not home.exists()
