"""Stand-ins for other distributions' package managers."""

import fcntl
import shutil
import time

import pytest

from ..support import need
from ..support.machine import script


def test_apt_get_update_waits_for_the_lock_on_its_lists(modules, folder):
    """The real apt-get updates lists of its own; only the install is a stand-in."""
    need("apt-get")
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "apt.conf").write_text(
        f'Dir::Etc::SourceList "-"; Dir::Etc::SourceParts "-"; Dir::Etc::Parts "-"; Dir::State::Lists "{folder}/lists";'
        f'Dir::Cache "{folder}/lists";\n'
    )
    update = f"echo >> {folder}/tries; {shutil.which('apt-get')} update && touch {folder}/updated"
    script(folder / "bin/apt-get", f"case $1 in update) {update};; *) test -e {folder}/updated;; esac")
    script(folder / "bin/dpkg-query", "exit 1")
    with (folder / "lists/lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        run = modules.start(
            "otp_dependencies",
            build=False,
            _env={"PATH": f"{folder}/bin:/usr/bin:/bin", "APT_CONFIG": folder / "apt.conf"},
        )
        while run.poll() is None and not ((folder / "tries").exists() and len((folder / "tries").read_text()) > 1):
            time.sleep(0.05)
    assert modules.result(run)["changed"]


@pytest.fixture
def distribution(modules, folder):
    """Run otp_dependencies where /etc/os-release and the package manager are another distribution's."""
    need(root=True)

    def run(call, release, manager, text, **args):
        (folder / "os-release").write_text(release)
        script(folder / f"bin/{manager}", text)
        for query in ("rpm", "dpkg-query"):
            script(folder / f"bin/{query}", "exit 1")
        mounted = ["unshare", "-m", "sh", "-c", f'mount --bind {folder}/os-release /etc/os-release && exec "$@"', "sh"]
        return call("otp_dependencies", **args, _prefix=mounted, _env={"PATH": f"{folder}/bin:/usr/bin:/bin"})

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
