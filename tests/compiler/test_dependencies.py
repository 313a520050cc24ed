"""The package managers are stand-ins, which keep a list and link the real program into PATH."""

import shutil

import pytest

from ..support import need
from ..support.machine import path_without, script

MANAGERS = {
    "apt-get": ("dpkg-query", "g++", "libtinfo6"),
    "dnf": ("rpm", "gcc-c++", "ncurses-libs"),
    "yum": ("rpm", "gcc-c++", "ncurses-libs"),
    "zypper": ("rpm", "gcc-c++", "libncurses6"),
    "apk": ("apk", "g++", "ncurses-libs"),
}


@pytest.fixture
def host(directory):
    need("gcc", "g++", "make", "perl")
    path = path_without(directory, "g++", "c++", "clang++", "dpkg-query", "rpm", *MANAGERS)

    def with_manager(name, install=None):
        query = f'for last; do :; done; grep -qxF -- "$last" {directory}/installed && echo installed'
        install = install or f'printf "%s\\n" "$@" >> {directory}/installed; ln -sf {shutil.which("g++")} {path}/g++'
        script(path / MANAGERS[name][0], query)
        script(
            path / name, f'case $1 in info) {query};; update) ;; *) echo "$@" >> {directory}/calls; {install};; esac'
        )
        return {"PATH": path}

    return with_manager


@pytest.mark.parametrize("manager", MANAGERS)
def test_what_is_missing_is_installed_once(modules, host, directory, manager):
    env, (_query, compiler, library) = host(manager), MANAGERS[manager]
    predicted = modules("otp_dependencies", _env=env, _check=True)
    assert predicted["changed"] and compiler in predicted["diff"]["after"] and not (directory / "calls").exists()
    result = modules("otp_dependencies", _env=env)
    assert result["changed"] and result["packages"] == predicted["packages"]
    assert {compiler, library} <= set(result["packages"]) and "perl" not in result["packages"]
    assert not modules("otp_dependencies", _env=env)["changed"]
    assert len((directory / "calls").read_text().splitlines()) == 1


@pytest.mark.parametrize("offered", [True, False])
def test_ccache_comes_with_a_toolchain_if_the_distribution_has_it(modules, host, directory, offered):
    need(root=True)
    (directory / "path/ccache").unlink(missing_ok=True)
    refuse = "" if offered else 'case "$*" in *ccache*) exit 100;; esac; '
    env = host("apt-get", f"{refuse}ln -sf {shutil.which('g++')} {directory}/path/g++")
    assert ("ccache" in modules("otp_dependencies", _env=env, runtime=False)["packages"]) == offered


def test_build_and_runtime_can_be_had_apart(modules, host):
    env = host("apt-get")
    assert modules("otp_dependencies", _env=env, _check=True, runtime=False)["packages"] == ["g++"]
    libraries = modules("otp_dependencies", _env=env, _check=True, build=False, build_flags=["--with-odbc"])["packages"]
    assert "g++" not in libraries and "unixodbc" in libraries and "libsctp1" not in libraries
    assert "libsctp1" in modules("otp_dependencies", _env=env, _check=True, build=False, sctp=True)["packages"]


@pytest.mark.slow
def test_the_role_installs_patch_only_for_patches(play, host, directory, home):
    need(root=True)
    env = host("apt-get")
    (directory / "path/patch").unlink()
    (directory / "a.patch").write_text("--- a/x\n+++ b/x\n")
    tasks = [{"hosts": "all", "environment": env, "roles": ["erlmcp.beam.otp"]}]
    given = {"otp_home": home, "otp_install_dependencies": True, "otp_methods": ["cache"]}
    for patches in ([], [directory / "a.patch"]):
        play.fails(tasks, vars={**given, "otp_build_patches": patches})  # The cache is empty.
        assert ("patch" in (directory / "installed").read_text().split()) == bool(patches)


def test_a_failing_manager_is_quoted(modules, host):
    need(root=True)
    result = modules.fails("otp_dependencies", _env=host("dnf", "echo 'No match for argument: gcc-c++'; exit 1"))
    assert result["error"] == "package_failed" and "No match for argument" in result["msg"]


def test_packages_that_do_not_help_are_no_success(modules, host):
    result = modules.fails("otp_dependencies", _env=host("apk", "true"))
    assert result["error"] == "missing_tools" and result["missing"] == ["C++ compiler"]


def test_a_host_with_no_known_manager_is_told_what_it_lacks(modules, host, directory):
    result = modules.fails("otp_dependencies", _env={"PATH": directory / "path"})
    assert result["error"] == "unsupported_platform" and "C++ compiler" in result["msg"]


def test_this_machines_real_package_database_has_everything(modules):
    need("dpkg-query", "g++", "openssl")
    assert modules("otp_dependencies", _check=True)["packages"] == []
