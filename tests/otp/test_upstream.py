"""Upstream's indexes and Hex's builds, as they really are."""

import hashlib
import time

from ..support.installs import publish_prebuilt
from ..support.otp import running_version


def test_an_old_hex_build_needs_the_users_checksum(modules, https, directory):
    publish_prebuilt(https, directory, "25.0")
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


def test_latest_skips_a_release_whose_source_is_not_there_yet(role, https):
    https.routes["/table"] = b"OTP-28.9.1 : erts-16 # :\nOTP-28.9 : erts-16 # :\n"
    https.routes["/28.9.tar.gz"] = b"a tarball"
    https.routes["/SHA256.txt"] = b"a" * 64 + b"  28.9.tar.gz\n"
    addresses = {"otp_index_url": f"{https.url}/table", "otp_source_url": https.url + "/{version}.tar.gz"}
    played = role({"otp_version": "latest", "otp_ca_path": https.ca, **addresses}, "--check", "--diff")
    assert '"current": "store/28.9-' in played.output
