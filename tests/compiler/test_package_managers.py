"""Stand-ins for other distributions' package managers."""

import fcntl
import shutil
import time

import pytest

from ..support import need
from ..support.machine import script


def test_apt_get_update_waits_for_the_lock_on_its_lists(modules, directory):
    """The real apt-get updates lists of its own; only the install is a stand-in."""
    need("apt-get")
    (directory / "lists/partial").mkdir(parents=True)
    (directory / "apt.conf").write_text(
        f'Dir::Etc::SourceList "-"; Dir::Etc::SourceParts "-"; Dir::Etc::Parts "-"; '
        f'Dir::State::Lists "{directory}/lists"; Dir::Cache "{directory}/lists";\n'
    )
    update = f"echo >> {directory}/tries; {shutil.which('apt-get')} update && touch {directory}/updated"
    script(directory / "bin/apt-get", f"case $1 in update) {update};; *) test -e {directory}/updated;; esac")
    script(directory / "bin/dpkg-query", "exit 1")
    with (directory / "lists/lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        run = modules.start(
            "otp_dependencies",
            build=False,
            _env={"PATH": f"{directory}/bin:/usr/bin:/bin", "APT_CONFIG": directory / "apt.conf"},
        )
        while run.poll() is None and not (
            (directory / "tries").exists() and len((directory / "tries").read_text()) > 1
        ):
            time.sleep(0.05)
    assert modules.result(run)["changed"]


@pytest.fixture
def distribution(modules, directory):
    """Run otp_dependencies where /etc/os-release and the package manager are another distribution's."""
    need(root=True)

    def run(call, release, manager, text, **args):
        (directory / "os-release").write_text(release)
        script(directory / f"bin/{manager}", text)
        for query in ("rpm", "dpkg-query"):
            script(directory / f"bin/{query}", "exit 1")
        mounted = [
            "unshare",
            "-m",
            "sh",
            "-c",
            f'mount --bind {directory}/os-release /etc/os-release && exec "$@"',
            "sh",
        ]
        return call("otp_dependencies", **args, _prefix=mounted, _env={"PATH": f"{directory}/bin:/usr/bin:/bin"})

    return run


def test_zyppers_106_is_a_success(modules, distribution):
    assert distribution(modules, 'ID="sles"\n', "zypper", "exit 106", build=False)["changed"]


def test_package_names_and_repositories_that_differ_by_release(modules, distribution):
    jammy = 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="22.04"\n'
    predicted = distribution(modules, jammy, "apt-get", "exit 1", build_flags=["--with-wx"], _check=True)
    assert "libwxgtk3.0-gtk3-dev" in predicted["packages"]
    rocky = 'ID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.4"\n'
    no_odbc = {"build_flags": ["--with-odbc"], "build_env": {"LDFLAGS": "-Wl,--defsym,x=undefined_here"}}
    assert "--set-enabled crb" in distribution(modules.fails, rocky, "dnf", "exit 1", **no_odbc)["msg"]
