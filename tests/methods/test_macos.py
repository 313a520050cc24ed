"""The method `prebuilt` on a stand-in for a Mac: Linux with another os-release, and the EEF's layout."""

import hashlib
import os
import random
import sys

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.methods import relocation
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model import publishers

from ..support import need, sh
from ..support.ansible import environment
from ..support.machine import with_python
from ..support.otp import running_version, runtime, stub_source
from ..support.rpms import stage_runtime
from .conftest import seal_of

HEADER = "ref_name,ref,datetime,sha256,openssl,wxwidgets"


def publish(runtime_root, directory, version):
    """Returns the mirror's directory, and what makes a host take itself for a Mac."""
    target = f"{os.uname().machine}-apple-darwin"
    stage_runtime(runtime_root, directory / "release", "/Users/runner/work/otp_builds/otp_rel", version)
    tarball = directory / f"mirror/releases/download/OTP-{version}/otp-{target}.tar.gz"
    listing = directory / f"mirror/raw/main/builds/{target}.csv"
    for path in (tarball, listing):
        path.parent.mkdir(parents=True)
    sh("tar", "-I", "gzip -1", "-cf", tarball, "-C", directory / "release", ".")
    sha256 = hashlib.sha256(tarball.read_bytes()).hexdigest()
    listing.write_text(
        f"{HEADER}\nOTP-{version},{'a' * 40},2026-01-01T00:00:00Z,{sha256},openssl-3.1.6,wxwidgets-3.2.6\n"
    )
    (directory / "os-release").write_text("ID=darwin\n")
    return directory / "mirror", {"UNIXCONFDIR": str(directory)}


def test_a_mac_with_the_default_methods_compiles_nothing(play, modules, https, directory, home):
    mirror, mac = publish(runtime(), directory, "25.2.3")
    https.routes.update({f"/{path.relative_to(mirror)}": path for path in mirror.rglob("*.*") if path.is_file()})
    args = {"method": "prebuilt", "macos_url": https.url, "ca_path": https.ca, "_env": mac}
    assert "does not list OTP-25.2" in modules.fails("otp_unpack", version="25.2", **args)["msg"]
    (route,) = (route for route in https.routes if route.endswith(".tar.gz"))
    https.routes[route] = [b"changed", https.routes[route]]
    task = {"method": "prebuilt", "version": "25.2.3", "home": home, "macos_url": https.url, "ca_path": https.ca}
    assert "checksum_mismatch" in play.fails([{"tasks": [{"erlmcp.beam.otp_unpack": task}], "environment": mac}]).output

    settings = {"otp_home": home, "otp_version": "25.2.3", "otp_prebuilt_macos_url": https.url, "otp_ca_path": https.ca}
    play([{"roles": ["erlmcp.beam.otp"], "environment": mac}], vars=settings)
    assert running_version(home / "current") == "25.2.3" and seal_of(home)["method"] == "prebuilt"


def test_the_addresses_for_apple_silicon_and_a_mirror_of_ones_own():
    mac = {"distro": "darwin", "release": "24.0.0", "arch": "arm64"}
    assert publishers.publisher_for(mac, "OTP-28.5", None, None)[:2] == (
        "https://github.com/erlef/otp_builds/raw/main/builds/aarch64-apple-darwin.csv",
        "https://github.com/erlef/otp_builds/releases/download/OTP-28.5/otp-aarch64-apple-darwin.tar.gz",
    )
    assert publishers.publisher_for(mac, "OTP-28.5", "https://own/mac", None).listing == "https://own/mac/builds.txt"


def test_a_row_is_found_by_its_whole_name_whatever_the_order_of_columns():
    dice = random.Random(15)
    for _round in range(200):
        columns = dice.sample(HEADER.split(","), 6)
        sums = {ref: dice.randbytes(32).hex() for ref in dice.sample(["OTP-27.3", "OTP-27.3.4", "maint-27"], 2)}
        rows = [[{"ref_name": ref, "sha256": sums[ref]}.get(name, "x") for name in columns] for ref in sums]
        text = dice.choice(["\n", "\r\n"]).join(map(",".join, [columns, *rows, []]))
        assert publishers.parse_macos_builds(text, "OTP-27.3") == sums.get("OTP-27.3")
    assert publishers.parse_macos_builds("<html>\0", "OTP-27.3") is None


@pytest.mark.parametrize(
    "line", ["ROOTDIR=/opt/otp", '    ROOTDIR="/opt/otp"', 'ROOTDIR=$(find_rootdir "$0" "/opt/otp")']
)
def test_the_root_is_found_in_each_releases_script(line):
    script = f'#!/bin/sh\n# ROOTDIR=/no\n  ROOTDIR="$ERL_ROOTDIR"\n{line}\nBINDIR="$ROOTDIR/erts/bin"\n'
    assert relocation.root_named_in(script) == "/opt/otp"


PLUGINS = "ansible_collections.erlmcp.beam.plugins"


def test_macos_is_not_asked_for_its_proxy_settings(https, directory):
    https.routes["/"] = b"answered"
    code = f"""
import os, sys, urllib.request
from {PLUGINS}.plugin_utils import _https
import requests
def on_macos(*args):
    return urllib.request.getproxies_environment() or os.abort()
urllib.request.getproxies = requests.utils.getproxies = on_macos
sys.platform = "darwin"
print(_https.client({https.ca!r}).text({https.url!r}))
"""
    env = {name: value for name, value in environment(directory).items() if not name.lower().endswith("_proxy")}
    assert sh(sys.executable, "-c", code, env=env) == "answered\n"


def test_a_build_survives_macoss_limits_on_groups_and_open_files(modules, directory):
    need(root=True)
    macos = """
import os
os.getgrouplist = lambda name, group: list(range(20))
def at_most_16(groups, real=os.setgroups):
    if len(groups) > 16: raise OSError(22, "Invalid argument")
    real(groups)
os.setgroups = at_most_16
"""
    source = stub_source(directory, install='ulimit -n > "$prefix/limit"')
    limited = ["sh", "-c", 'ulimit -Sn 256; exec "$@"', "sh"]
    build = {"version": "25.2.3", "src": source.path, "build_user": "nobody"}
    built = modules("otp_build", **build, _prefix=limited, _env=with_python(directory, macos))
    assert int(sh("cat", f"{built['path']}/limit")) >= 1024
