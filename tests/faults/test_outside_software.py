"""Other software is not always what this machine has. Where the real thing cannot be had, these use a stand-in."""

import fcntl
import hashlib
import os
import shutil
import socket
import sys
import threading
import time

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.plugin_utils._cache.bucket import Bucket
from ansible_collections.erlmcp.beam.plugins.plugin_utils._cache.cache import Cache

from ..containers.conftest import engine  # noqa: F401  # pylint: disable=unused-import
from ..otp.test_binaries import publish_prebuilt
from ..sessions.support import Redis
from ..support import COLLECTIONS, need, sh
from ..support.ansible import environment
from ..support.otp import running_version, stub_source
from .conftest import pip_packages

PLUGINS = "ansible_collections.erlmcp.beam.plugins"


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def with_python(folder, code):
    """An environment in which every Python first runs `code`."""
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(code)
    return {"PYTHONPATH": f"{folder}/site:{COLLECTIONS}"}


@pytest.mark.slow
def test_docker_host_counts_with_an_sdk_before_7(modules, folder):
    sdk = pip_packages("docker==5.0.3", "requests<2.29", "urllib3<2")
    with socket.socket(socket.AF_UNIX) as ours:
        ours.bind(str(folder / "named"))
        ours.listen()
        reached = threading.Event()
        threading.Thread(target=lambda: (ours.accept()[0].close(), reached.set()), daemon=True).start()
        env = {"PYTHONPATH": f"{sdk}:{COLLECTIONS}", "DOCKER_HOST": f"unix://{folder}/another"}
        image = {"build_image": "x", "docker_host": f"unix://{folder}/named"}
        assert (
            modules.fails("otp_build", version="25.2.3", state="checked", **image, _env=env)["error"] == "missing_tools"
        )
        assert reached.wait(5)


@pytest.mark.slow
def test_an_image_may_have_closed_directories_above_the_home(engine, modules, folder):  # noqa: F811
    closing = engine.client.containers.create(
        "localhost/bookworm", ["mkdir", "-p", "-m", "750", str(folder)], network_mode="none"
    )
    closing.start()
    closing.wait()
    closing.commit("localhost/closed", "latest")
    closing.remove()
    image = {"build_image": "localhost/closed", "docker_host": engine.url}
    built = modules("otp_build", version="25.2.3", src=stub_source(folder).path, **image)
    assert running_version(built["path"]) == "25.2.3"


def test_macos_is_not_asked_for_its_proxy_settings(https, folder):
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
    env = {name: value for name, value in environment(folder).items() if not name.lower().endswith("_proxy")}
    assert sh(sys.executable, "-c", code, env=env) == "answered\n"


def test_a_build_survives_macoss_limits_on_groups_and_open_files(modules, folder):
    need(root=True)
    macos = """
import os
os.getgrouplist = lambda name, group: list(range(20))
def at_most_16(groups, real=os.setgroups):
    if len(groups) > 16: raise OSError(22, "Invalid argument")
    real(groups)
os.setgroups = at_most_16
"""
    source = stub_source(folder, install='ulimit -n > "$prefix/limit"')
    limited = ["sh", "-c", 'ulimit -Sn 256; exec "$@"', "sh"]
    build = {"version": "25.2.3", "src": source.path, "build_user": "nobody"}
    built = modules("otp_build", **build, _prefix=limited, _env=with_python(folder, macos))
    assert int(sh("cat", f"{built['path']}/limit")) >= 1024


def test_an_old_hex_build_needs_the_users_checksum(modules, https, folder):
    publish_prebuilt(https, folder, "25.0")
    unpack = {"version": "25.0", "method": "prebuilt", "url": https.url, "ca_path": https.ca}
    https.routes["/builds.txt"] = f"OTP-25.0 {'a' * 40} 2023-01-01T00:00:00Z\n".encode()
    assert "otp_prebuilt_checksum" in modules.fails("otp_unpack", **unpack)["msg"]
    assert modules.fails("otp_unpack", **unpack, checksum="0" * 64)["error"] == "checksum_mismatch"
    checksum = hashlib.sha256(https.routes["/OTP-25.0.tar.gz"]).hexdigest()
    assert running_version(modules("otp_unpack", **unpack, checksum=checksum)["path"]) == "25.0"


def test_an_index_gets_the_users_timeout(modules, https):
    https.routes["/builds.txt"] = lambda request: (time.sleep(4.5), request.reply(200, b""))
    unpack = {"version": "25.0", "method": "prebuilt", "url": https.url, "ca_path": https.ca, "retries": 0}
    assert "does not list" in modules.fails("otp_unpack", **unpack, stall_timeout=60)["msg"]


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


def test_a_presigned_address_names_the_region(monkeypatch):
    settings = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_DEFAULT_REGION": "eu-south-1"}
    closed = {"https_proxy": "http://127.0.0.1:9", "no_proxy": "", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in {**settings, **closed}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    assert (
        Bucket("s3://builds/otp", None, None).url("a").startswith("https://builds.s3.eu-south-1.amazonaws.com/otp/a?")
    )


@pytest.mark.slow
def test_a_redis_client_that_drops_passwords_is_named(modules, folder):
    old = {"PYTHONPATH": f"{pip_packages('redis==3.5.3')}:{COLLECTIONS}"}
    with Redis(folder, "--requirepass", "s3cret-word") as server:
        store = {"backend": "redis", "redis_url": server.url, "redis_password": "s3cret-word"}
        refused = modules.fails("session_info", **store, _env=old)
    assert refused["error"] == "missing_python_library" and "3.5.3" in refused["msg"]


def test_the_caches_own_key_is_one_that_fips_mode_allows(folder, monkeypatch):
    refusing = 'case $* in *"-t $REFUSED"*) echo "not allowed in FIPS mode" >&2; exit 255;; esac'
    script(folder / "bin/ssh-keygen", f'{refusing}\nexec {shutil.which("ssh-keygen")} "$@"')
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    (folder / "artifact").write_text("a build")
    monkeypatch.setenv("REFUSED", "e")
    with pytest.raises(BeamError, match="not allowed in FIPS mode"):
        Cache.open(None).publish({"version": "1"}, folder / "artifact", {})
    monkeypatch.setenv("REFUSED", "ed25519")
    Cache.open(None).publish({"version": "1"}, folder / "artifact", {})
    assert Cache.open(None).find({"version": "1"}).size == 7


def test_latest_skips_a_release_whose_source_is_not_there_yet(role, https):
    https.routes["/table"] = b"OTP-28.9.1 : erts-16 # :\nOTP-28.9 : erts-16 # :\n"
    https.routes["/28.9.tar.gz"] = b"a tarball"
    addresses = {"otp_index_url": f"{https.url}/table", "otp_source_url": https.url + "/{version}.tar.gz"}
    played = role({"otp_version": "latest", "otp_ca_path": https.ca, **addresses}, "--check", "--diff")
    assert '"current": "store/28.9-' in played.output
