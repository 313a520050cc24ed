"""Root runs nothing that another user can write, no other user can stop it, and secrets stay secret."""

import base64
import fcntl
import os
import shutil
import sys

import pytest

from ..support import HOST_PYTHON, need, sh
from ..support.ansible import warnings_of
from ..support.https import answer
from ..support.machine import NOBODY, give_to_nobody
from ..support.otp import running_version, stub_source

pytestmark = pytest.mark.usefixtures("leave_no_process")


AS_NOBODY = {"become": True, "become_user": "nobody", "become_method": "su", "become_flags": "-s /bin/sh"}


@pytest.fixture
def witness(directory):
    """Shell text that records who runs it."""

    class Witness:
        path = directory / "uids"
        text = f"id -u >> {path}"
        hook = f'sed -i "1a {text}" "$root/bin/erl"'

        def uids(self):
            return {int(line) for line in self.path.read_text().split()}

        def forget(self):
            self.path.write_text("")

    Witness.path.touch()
    Witness.path.chmod(0o666)
    return Witness()


def not_nobodys(home):
    return [path for path in (home, *home.rglob("*")) if not path.is_symlink() and path.stat().st_uid != NOBODY.pw_uid]


@pytest.mark.slow
@pytest.mark.compat
def test_root_installs_into_a_service_users_home_as_that_user(role, play, home, directory, witness):
    give_to_nobody(home)
    source = stub_source(directory, make=witness.text, install=witness.hook)
    # The tarball reaches the host in root's own temporary directory, and the artifact leaves it there.
    variables = source.vars(otp_source_url=None, otp_source_file=source.path, otp_methods=["cache", "source"])
    system = {
        "otp_link_dir": directory / "bin",
        "otp_profile_dir": directory / "profile.d",
        "otp_cache_dir": directory / "var",
    }
    played = role({**variables, **system}, env={"ANSIBLE_PIPELINING": 0})
    assert "could not be shared" not in played.output and list(directory.glob("controller/*/builds/*/artifacts/*"))
    assert witness.uids() == {NOBODY.pw_uid} and not_nobodys(home) == []
    assert (directory / "bin/erl").resolve() == (home / "current/bin/erl").resolve()
    assert str(home) not in sh("sh", "-c", f'. {directory}/profile.d/erlmcp.sh; echo "$PATH"')
    assert str(home) in sh("sh", "-c", f'. {directory}/profile.d/erlmcp.sh; echo "$PATH"', user="nobody", cwd="/")

    upgrade = stub_source(directory, "25.3").vars(otp_home=home, **system, ansible_python_interpreter=HOST_PYTHON)
    play([{"roles": ["erlmcp.beam.otp"], **AS_NOBODY}], vars={**upgrade, "ansible_remote_tmp": "/tmp"})
    assert running_version(home / "current") == "25.3"


def test_roots_cache_and_build_directories_inside_a_users_home_are_given_to_the_user(modules, source, home):
    directories = {"cache_dir": home / "var/cache", "build_dir": home / "var/build"}
    for directory in directories.values():
        directory.mkdir(parents=True)
    give_to_nobody(home)
    modules("otp_build", version="25.2.3", src=source.path, **directories)
    assert {directory.stat().st_uid for directory in directories.values()} == {NOBODY.pw_uid}


@pytest.mark.slow
@pytest.mark.measured
def test_a_home_with_mixed_owners_is_given_to_its_owner(modules, install, play, home, directory, witness):
    need(root=True)
    install(install=witness.hook)
    modules("notification_handler", name="h", events=["deploy.*"], argv=["sh", "-c", witness.text])
    modules("session_backend", id="s")
    for ccache in home.glob("cache/ccache-*"):  # The build's user has its own, which 1.0.0 had not.
        shutil.rmtree(ccache)
    give_to_nobody(home)  # Now it is as 1.0.0 left a user's home after a run as root.
    (directory / "roots").write_text("secret")
    os.link(directory / "roots", home / "logs/build-1.log")
    (home / "config").touch()
    shutil.rmtree(home / "run/otp")
    witness.forget()

    assert modules("otp_attempt", version="25.2.3", _check=True)["status"] == "installed"
    assert witness.uids() == {NOBODY.pw_uid} and (home / "store").stat().st_uid == 0
    modules("notification", name="deploy.finished", wait=True)
    modules("session_tool", session="s", name="t", argv=["sh", "-c", witness.text], wait=True)
    modules("otp_verify", max_age=0)
    assert witness.uids() == {NOBODY.pw_uid}
    assert sorted(not_nobodys(home)) == [home / "config", home / "logs/build-1.log"]

    variables = stub_source(directory, "25.3").vars(otp_home=home, ansible_remote_tmp="/tmp")
    play([{"roles": ["erlmcp.beam.otp"], **AS_NOBODY}], vars=variables)
    assert running_version(home / "current") == "25.3"


def test_root_runs_a_foreign_runtime_as_its_author_and_follows_no_users_link(
    modules, install, home, directory, witness
):
    tree, theirs = install(install=witness.hook)["tree"], give_to_nobody(directory / "user")
    shutil.copytree(tree, directory / "otp", symlinks=True)
    sh("sed", "-i", f"s;{tree};{directory}/otp;", directory / "otp/lib/erlang/bin/erl")
    os.chown(next(directory.glob("otp/lib/erlang/lib/kernel-*/ebin/code.beam")), NOBODY.pw_uid, -1)
    witness.forget()
    modules("otp_verify", path=directory / "otp")
    assert witness.uids() == {NOBODY.pw_uid}

    (theirs / "otp").symlink_to(home)
    assert modules.fails("otp_attempt", home=theirs / "otp", state="absent", version="25.2.3")
    assert (home / "current/bin/erl").exists() and home.stat().st_uid == 0
    assert "is not used" in warnings_of(modules("otp_prune", build_dir=theirs / "build"))
    os.chown(home / "run", NOBODY.pw_uid, -1)
    assert "chown -R" in modules.fails("otp_prune")["msg"]


def test_roots_timer_sweeps_a_users_home_as_that_user(modules, home, directory):
    give_to_nobody(home)
    (directory / "units").mkdir()
    (directory / "systemctl").symlink_to("/bin/true")
    mounted = ["unshare", "-m", "sh", "-c", f'mount --bind {directory}/units /etc/systemd/system && exec "$@"', "sh"]
    path = {"PATH": f"{directory}:/usr/bin:/bin"}
    modules("session_backend", state="cleaned", schedule="systemd", _prefix=mounted, _env=path)
    assert f"\nUser={NOBODY.pw_uid}\n" in next(directory.glob("units/*.service")).read_text()


def test_a_lock_on_any_file_that_all_can_read_stops_nothing(modules, install, source, home):
    install()
    modules("otp_attempt", version="26.0")
    files = [path for name in ("run", "logs", "cache") for path in (home / name).rglob("*") if path.is_file()]
    readable = {path.resolve() for path in files if path.stat().st_mode & 0o004}
    held = [path.open() for path in readable]
    for stream in held:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert len(held) >= 3
    assert modules("otp_attempt", version="25.2.3", _prefix=["timeout", "60"])["status"] == "installed"
    modules("otp_build", version="25.2.3", src=source.path, build_skip=["snmp"], _prefix=["timeout", "120"])
    assert [path.name for path in home.glob("logs/*")] == ["build-25.2.3.log"]


@pytest.mark.parametrize("password", ["pa/ss-w0rd", pytest.param("pa?ss#w0rd", marks=pytest.mark.slow)])
def test_a_password_with_unescaped_characters_is_never_shown_or_stored(role, source, home, password):
    played = role.fails(source.vars(otp_source_url=f"https://user:{password}@127.0.0.1:9/otp.tar.gz"), "-vvv")
    stored = "".join(path.read_text() for path in home.rglob("*") if path.is_file())
    assert "w0rd" not in played.output + stored and "user:pa" not in played.output + stored
    assert "%2F" in played.output


def test_a_git_token_reaches_the_server_and_is_in_no_argv(role, https, directory):
    need("git")
    (directory / "bin").mkdir()
    spy = f'#!/bin/sh\necho "$@" >> {directory}/argv\nexec {shutil.which("git")} "$@"\n'
    (directory / "bin/git").write_text(spy)
    (directory / "bin/git").chmod(0o755)
    refs = b"%s\trefs/heads/maint\n" % (b"c" * 40)
    https.routes["/otp.git/info/refs"] = [answer(401, WWW_Authenticate='Basic realm="git"'), refs]
    https.routes["/otp.git/HEAD"] = b"ref: refs/heads/maint\n"
    variables = {"otp_git_url": https.url.replace("://", "://oauth2:t0k%2Fen@") + "/otp.git", "otp_git_ref": "maint"}
    path = f"{directory}/bin:{os.path.dirname(sys.executable)}:/usr/bin:/bin"
    played = role(variables, "--check", "-vvv", env={"PATH": path, "GIT_SSL_CAINFO": https.ca})
    assert https.requests[-1].headers["Authorization"] == "Basic " + base64.b64encode(b"oauth2:t0k/en").decode()
    assert (
        "ls-remote" in (directory / "argv").read_text()
        and "t0k" not in (directory / "argv").read_text() + played.output
    )


def test_under_a_root_login_the_build_runs_as_a_user_that_nothing_else_has(modules, home, directory, output):
    need(root=True)
    source = stub_source(directory, configure=f"id -u >> {output}/uids", make=f"id -u >> {output}/uids")
    (directory / "tmp").mkdir(0o700)  # As pam_tmpdir gives root.
    login = {"SUDO_UID": "0", "TMPDIR": directory / "tmp"}
    tree = modules("otp_build", version="25.2.3", src=source.path, _env=login)["tree"]
    uids = set(map(int, (output / "uids").read_text().split()))
    assert len(uids) == 1 and not uids & {0, NOBODY.pw_uid}
    assert sh("find", tree, "!", "-user", "root") == ""


def test_root_refuses_a_home_below_a_directory_that_others_can_write(modules, output):
    need(root=True)
    refused = modules.fails("otp_attempt", home=str(output / "home"), version="25.2.3")
    assert f"chmod go-w {output}" in refused["msg"] and not (output / "home").exists()


def test_root_does_not_put_another_users_programs_on_its_own_path(modules, install, home, directory):
    give_to_nobody(home)
    install(activate=False)
    on_path = {"PATH": f"{directory}/bin:{os.environ['PATH']}"}
    refused = modules.fails("otp_switch", version="25.2.3", link_dir=directory / "bin", _env=on_path)
    assert "is on root's PATH" in refused["msg"] and not (directory / "bin").exists()
