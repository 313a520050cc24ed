"""Many versions: switching, pruning, the state machine, and how shells find them."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from ..support import HOST_PYTHON, need, sh, snapshot, until
from ..support.installs import Gate, assert_tidy
from ..support.otp import running_version, stub_source


def test_switching_and_rolling_back(modules, install, home):
    assert "no previous" in modules.fails("otp_switch", version="previous")["msg"]
    install("25.9")
    install("25.10", activate=False)
    before = snapshot(home)
    predicted = modules("otp_switch", version="25.x", _check=True)
    assert predicted["changed"] and snapshot(home) == before
    assert predicted["diff"] == modules("otp_switch", version="25.x")["diff"]
    assert (running_version(home / "current"), running_version(home / "previous")) == ("25.10", "25.9")
    assert not modules("otp_switch", version="25.10")["changed"]
    back = modules("otp_switch", version="previous")
    assert (back["version"], back["previous"], running_version(home / "current")) == ("25.9", "25.10", "25.9")
    assert "it has: 25.10, 25.9" in modules.fails("otp_switch", version="26")["msg"]
    (home / "previous/bin/erlc").unlink()
    assert modules.fails("otp_switch", version="previous")["error"] == "missing_binaries"
    assert running_version(home / "current") == "25.9"


@pytest.mark.slow
def test_a_running_vm_outlives_an_upgrade_and_a_prune(modules, install, home):
    install("25.0")
    install("25.1")
    script = 'io:format("up~n"), io:get_line(""), io:format("~p", [code:ensure_loaded(zip)]), halt().'
    argv = [home / "current/bin/erl", "-noshell", "-eval", script]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as vm:
        assert vm.stdout.readline() == "up\n"
        install("25.2")
        install("25.3")
        assert not modules("otp_prune", keep=1)["changed"]
        assert modules("otp_prune", _check=True)["changed"] and (home / "otp-25.0").exists()
        pruned = modules("otp_prune")
        assert [entry["version"] for entry in pruned["removed"]] == ["25.0"]
        assert [entry["reason"].split()[0] for entry in pruned["kept"]] == ["active", "previous", "used"]
        assert modules.fails("otp_attempt", state="absent", version="25.x")["error"] == "in_use"
        assert vm.communicate("\n")[0] == "{module,zip}"
    until(lambda: modules("otp_prune")["changed"])
    assert_tidy(home, trees=2)
    assert not modules("otp_prune")["changed"]


def test_shells_and_system_links_lead_to_the_active_runtime(modules, install, home, directory):
    install(activate=False)
    directories = {
        "link_dir": directory / "usr bin",
        "profile_dir": directory / "profile.d",
        "cache_dir": directory / "it's $x `y`",
    }
    (directory / "usr bin").mkdir()
    (directory / "usr bin/erl").write_text("somebody's")
    assert "is not managed" in modules.fails("otp_switch", version="25.2.3", **directories)["msg"]
    (directory / "usr bin/erl").unlink()
    modules("otp_switch", version="25.2.3", **directories)
    assert not modules("otp_switch", version="25.2.3", **directories)["changed"]
    assert (
        f"{directory}/usr bin/erl"
        not in modules("otp_attempt", version="26.0", **directories, _check=True)["diff"]["after"]
    )
    assert sh(directory / "usr bin/erl", "-noinput", "-eval", "io:write(6 * 7), halt().") == "42"

    show = 'echo "$ERLMCP_OTP_CACHE_DIR"; echo "$ERLMCP_OTP_INSTALL_PREFIX"; echo "$PATH"'
    expected = [
        str(directories["cache_dir"]),
        f"{home}/current",
        f"{home}/current/bin:{home}/companions/bin:/usr/bin:/bin",
    ]
    env = {"PATH": "/usr/bin:/bin", "HOME": str(directory)}
    assert (
        sh("sh", "-euc", f". {home}/env.sh; . {directory}/profile.d/erlmcp.sh; {show}", env=env).splitlines()
        == expected
    )
    modules("otp_attempt", state="absent", version="25.2.3", **directories, _check=True)
    need("fish")
    assert sh("fish", "-c", f"source {home}/env.fish; " * 2 + show, env=env).splitlines() == expected

    modules("otp_attempt", state="absent", version="25.2.3", **directories)
    assert [
        *directory.glob("usr bin/*"),
        *directory.glob("profile.d/*"),
        *home.glob("env.*"),
        *home.glob("current"),
    ] == []


def test_an_attempt_by_hand_and_another_that_adopts_its_tree(modules, source, home):
    first = modules("otp_attempt", version="25.2.3", lease=0.1)
    assert (first["status"], first["changed"]) == ("installing", True)
    assert modules.fails("otp_attempt", state="committed", attempt=first["attempt"])["error"] == "attempt_lost"
    build = {"version": "25.2.3", "src": source.path}
    assert "another version" in modules.fails("otp_build", **build, build_docs=True, attempt=first["attempt"])["msg"]
    tree = modules("otp_build", **build, attempt=first["attempt"])["tree"]
    time.sleep(0.1)
    assert modules("otp_info")["status"] == "failed" and not (home / "otp-25.2.3").exists()

    second, third = (modules("otp_attempt", version="25.2.3") for _run in "12")
    assert second["previous_failure"]["error"] == "interrupted"
    assert modules("otp_attempt", state="failed", attempt=third["attempt"])["changed"]  # It takes nothing of second's.
    assert modules("otp_attempt", state="committed", attempt=second["attempt"], _check=True)["changed"]
    assert modules("otp_attempt", state="committed", attempt=second["attempt"])["tree"] == tree
    assert not modules("otp_attempt", state="committed", attempt=first["attempt"])["changed"]
    assert modules("otp_info")["status"] == "installed"
    assert_tidy(home, trees=1)
    assert modules.fails("otp_attempt", state="failed", attempt="../../x")["error"] == "invalid_input"
    assert modules.fails("otp_attempt", version="26.x")["error"] == "unresolved_version"


def test_a_step_whose_worker_is_gone_reads_as_failed_at_once_and_is_swept(modules, home, directory):
    gate = Gate(directory)
    modules("otp_build", version="25.0", src=stub_source(directory, "25.0", make=gate.hook).path, wait=0)
    gate.reached()
    os.kill(json.loads(next(home.glob("run/otp/job-*/status")).read_text())["supervisor"][0], signal.SIGKILL)
    until(lambda: modules("otp_info")["status"] == "failed", 10)
    modules("otp_prune")
    assert_tidy(home, trees=0)
    assert modules("otp_info")["failures"]["25.0"]["error"] == "worker_crashed"
    assert [modules("otp_attempt", state="cleared")["changed"] for _run in "12"] == [True, False]
    assert modules("otp_info")["failures"] == {}


def test_a_lost_state_file_loses_nothing_and_a_newer_one_is_refused(modules, install, home):
    install()
    state = home / "cache/otp-manager.state"
    for damage in (lambda: state.write_text("{torn"), state.unlink):
        damage()
        assert modules("otp_info")["status"] == "installed"
        assert not modules("otp_attempt", version="25.2.3")["changed"]
    state.write_text('{"format": 2}')
    for version in ("25.2.3", "26.0"):
        assert modules.fails("otp_attempt", version=version)["error"] == "newer_format"
    assert state.read_text() == '{"format": 2}'


def test_another_erlang_that_comes_first_on_the_path_is_a_warning(modules, install, home, directory):
    shutil.copytree(install()["tree"], directory / "other", symlinks=True)
    info = modules("otp_info", _env={"PATH": f"{directory}/other/bin:{home}/current/bin"})
    assert info["others"][0] == {"erl": f"{directory}/other/bin/erl", "version": "25.2.3", "first_on_path": True}
    assert "comes before the managed one" in str(info["warnings"])
    assert "warnings" not in modules("otp_info", _env={"PATH": f"{home}/current/bin:{directory}/other/bin"})


def test_the_directories_of_the_environment_are_used_where_no_option_says_otherwise(modules, source, directory, output):
    args = {"version": "25.2.3", "url": source.path.as_uri(), "checksum": source.checksum}
    env = {"ERLMCP_OTP_CACHE_DIR": directory / "one", "ERLMCP_OTP_BUILD_DIR": directory / "scratch"}
    assert modules("otp_fetch", **args, _env=env)["path"].startswith(f"{directory}/one/")
    assert modules("otp_fetch", **args, _env=env, cache_dir=directory / "two")["path"].startswith(f"{directory}/two/")
    anothers = {**env, "ERLMCP_OTP_INSTALL_PREFIX": "/opt/erlmcp/current"}
    assert modules("otp_fetch", **args, _env=anothers)["path"].startswith(f"{directory}/home/")
    modules("otp_build", version="25.2.3", src=stub_source(directory, make=f"pwd > {output}/pwd").path, _env=env)
    assert (output / "pwd").read_text().startswith(f"{directory}/scratch/")


@pytest.mark.parametrize("name", ["érlang-日本", "link/a+b@c~"])
def test_unusual_homes_work_in_any_locale(modules, source, directory, name):
    (directory / "real").mkdir()
    (directory / "link").symlink_to("real")
    built = modules("otp_build", version="25.2.3", src=source.path, home=directory / name, _env={"LC_ALL": "C"})
    assert running_version(built["path"]) == "25.2.3"


@pytest.mark.parametrize(("options", "said"), [("noexec", "noexec"), ("ro", "read-only")])
def test_an_unfit_mount_is_refused_before_any_work(modules, home, options, said):
    need(root=True)
    home.mkdir()
    mounted = ["unshare", "-m", "sh", "-c", f'mount -t tmpfs -o {options},mode=755 none {home} && exec "$@"', "sh"]
    assert said in modules.fails("otp_attempt", version="25.2.3", _prefix=mounted)["msg"]


def test_a_read_only_home_that_has_the_version_is_enough(modules, install, home):
    need(root=True)
    install()
    mounted = ["unshare", "-m", "sh", "-c", f'mount --bind -o ro {home} {home} && exec "$@"', "sh"]
    assert not modules("otp_attempt", version="25.2.3", _prefix=mounted)["changed"]


def test_a_clock_that_jumps_ends_no_attempt(modules, directory):
    modules("otp_attempt", version="25.2.3")
    (directory / "sitecustomize.py").write_text("import time; now = time.time; time.time = lambda: now() + 10**7")
    later = ["sh", "-c", f'PYTHONPATH={directory}:$PYTHONPATH exec "$@"', "sh"]
    assert int(sh(*later, HOST_PYTHON, "-c", "import time; print(int(time.time()))")) > time.time() + 10**6
    assert modules("otp_info", _prefix=later)["status"] == "installing"
