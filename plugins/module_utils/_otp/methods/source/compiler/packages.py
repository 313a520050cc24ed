"""What each family of distributions calls the things that OTP needs."""

from __future__ import annotations

import shutil
import typing as t

from ....._core import platform

FAMILIES = ("debian", "rhel", "suse", "alpine")
# In the order of FAMILIES.
_PACKAGES = {
    "C compiler": ("gcc libc6-dev", "gcc", "gcc", "gcc libc-dev linux-headers"),
    "C++ compiler": ("g++", "gcc-c++", "gcc-c++", "g++"),
    "GNU make": ("make", "make", "make", "make"),
    "perl": ("perl", "perl", "perl", "perl"),
    "patch": ("patch", "patch", "patch", "patch"),
    "sed": ("sed", "sed", "sed", "sed"),
    "awk": ("mawk", "gawk", "gawk", "gawk"),
    "find": ("findutils", "findutils", "findutils", "findutils"),
    "tar": ("tar", "tar", "tar", "tar"),
    "ar": ("binutils", "binutils", "binutils", "binutils"),
    "install": ("coreutils", "coreutils", "coreutils", "coreutils"),
    "xsltproc": ("xsltproc", "libxslt", "libxslt-tools", "libxslt"),
    "curses headers": ("libncurses-dev", "ncurses-devel", "ncurses-devel", "ncurses-dev"),
    "OpenSSL headers": ("libssl-dev", "openssl-devel", "libopenssl-devel", "openssl-dev"),
    "ODBC headers": ("unixodbc-dev", "unixODBC-devel", "unixODBC-devel", "unixodbc-dev"),
    "wxWidgets": ("libwxgtk3.2-dev libglu1-mesa-dev", "wxGTK-devel", "wxGTK3-3_2-devel", "wxwidgets-dev glu-dev"),
    "javac": ("default-jdk-headless", "java-devel", "java-devel", "java-jdk"),
    # Debian renames libssl with each ABI; the package openssl depends on the current one.
    "libcrypto": ("openssl", "openssl-libs", "openssl", "openssl"),
    "libtinfo": ("libtinfo6", "ncurses-libs", "libncurses6", "ncurses-libs"),
    "libstdc++": ("libstdc++6", "libstdc++", "libstdc++6", "libstdc++"),
    "libz": ("zlib1g", "zlib", "libz1", "zlib"),
    "libsctp": ("libsctp1", "lksctp-tools", "lksctp-tools", "lksctp-tools"),
    "libodbc": ("unixodbc", "unixODBC", "unixODBC", "unixodbc"),
}
# Releases that call a package something else.
_RENAMED = {
    ("ubuntu", "20.04"): {"libwxgtk3.2-dev": "libwxgtk3.0-gtk3-dev"},
    ("ubuntu", "22.04"): {"libwxgtk3.2-dev": "libwxgtk3.0-gtk3-dev"},
    ("debian", "11"): {"libwxgtk3.2-dev": "libwxgtk3.0-gtk3-dev"},
}
# Packages that Enterprise Linux does not have in its default repositories.
ELSEWHERE = {
    "unixODBC-devel": "On Enterprise Linux 9 and later it is in CRB: run `dnf config-manager --set-enabled crb`.",
    "wxGTK-devel": "On Enterprise Linux it is in EPEL: run `dnf install epel-release`.",
}
_MANAGERS = {"apt-get": "debian", "dnf": "rhel", "yum": "rhel", "zypper": "suse", "apk": "alpine"}
_IDS = {"ubuntu": "debian", "fedora": "rhel", "centos": "rhel", "amzn": "rhel", "opensuse": "suse", "sles": "suse"}


class Manager(t.NamedTuple):
    program: str
    family: str

    def packages(self, needs: t.Iterable[str]) -> list[str]:
        column = FAMILIES.index(self.family)
        host = platform.describe()
        renamed = _RENAMED.get((host["distro"], host["release"]), {})
        names = (name for need in needs for name in _PACKAGES[need][column].split())
        return list(dict.fromkeys(renamed.get(name, name) for name in names))

    def install_command(self) -> list[str]:
        arguments = {
            "debian": "install -y --no-install-recommends",
            "rhel": "install -y",
            "suse": "--non-interactive install --no-recommends",
            "alpine": "add --no-cache",
        }
        return [self.program, *arguments[self.family].split()]


def manager() -> Manager | None:
    """This host's package manager. Where it has several, os-release says which is its own."""
    found = [Manager(name, family) for name, family in _MANAGERS.items() if shutil.which(name)]
    families = [_IDS.get(name, name) for name in platform.families()]
    return min(found, key=lambda one: one.family not in families, default=None)
