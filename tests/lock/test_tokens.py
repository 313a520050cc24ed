"""A token in the path of a mirror's address reaches that mirror, and nothing else."""

import gzip
import json

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.tree import Seal, recorded_url
from ansible_collections.erlmcp.beam.plugins.module_utils._host.urls import redact, redact_text
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.pins import SOURCE_URL
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.provenance import Provenance
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.publishers import publisher_for

from ..events.support import until_idle
from ..support.installs import publish_prebuilt
from ..support.otp import stub_source
from .conftest import BUNDLE, LOCK, entries

TOKEN = "Zx81kQvT"
HEX = "https://builds.hex.pm/builds/otp/amd64/ubuntu-24.04/OTP-27.3.tar.gz"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (f"https://m.example/{TOKEN}/otp/otp_src_27.3.tar.gz", "https://m.example/********/otp_src_27.3.tar.gz"),
        (f"HTTP://m.example:81/{TOKEN}/builds.txt", "HTTP://m.example:81/********/builds.txt"),
        (f"https://m.example/files/{TOKEN}", "https://m.example/********"),
        (f"https://m.example/{TOKEN}.tar.gz", "https://m.example/********"),
        (f"https://m.example/v2/{TOKEN}/", "https://m.example/********/"),
        (f"https://m.example/rebar3;key={TOKEN}", "https://m.example/********"),
        (f"https://m.example#{TOKEN}", "https://m.example/********"),
        (f"https://github.com/acme/{TOKEN}/rebar3", "https://github.com/********/rebar3"),
        ("https://m.example", None),
        ("https://m.example/builds.txt", None),
        ("https://r.example/v2/team/erlang/manifests/27.3", None),
        ("redis://r.example:6379/2", None),
        (SOURCE_URL, None),
        (HEX, None),
    ],
)
def test_a_message_shows_the_server_and_a_file_name_of_upstreams(url, shown):
    shown = shown or url
    assert redact(url) == redact(shown) == shown
    assert redact_text(f"Cannot get '{url}', sorry.") == f"Cannot get '{shown}', sorry."


def test_an_address_that_an_earlier_release_recorded_is_read_as_its_hash(directory):
    """So it is not copied into results or new artifacts, and a host with that mirror still takes the cached build."""
    mirror = f"https://m.example/{TOKEN}/otp"
    old = {"method": "prebuilt", "url": f"{mirror}/OTP-27.3.tar.gz"}
    seal = {"format": 1, "version": "27.3", "options": {}, "source": "", "source_chosen": False, **old}
    (directory / "install.json").write_text(json.dumps(seal))
    today = publisher_for({"distro": "debian", "release": "12", "arch": "x86_64"}, "OTP-27.3", f"{mirror}?a=b", None)
    assert Seal.read(directory / "install.json").url == Provenance.from_record(old).url == today.recorded
    assert "example" not in today.recorded and TOKEN not in today.recorded
    assert recorded_url("prebuilt", HEX) == HEX


def files_with(text, directory):
    """Return the files that hold the text, also when they are compressed. The test's own variables are left out."""
    found = []
    for path in directory.rglob("*"):
        if path.is_file() and path.suffix != ".yml" and "/lib/erlang/" not in str(path):
            data = gzip.decompress(path.read_bytes()) if path.name.endswith(".tar.gz") else path.read_bytes()
            found += [str(path.relative_to(directory))] if text.encode() in data else []
    return found


@pytest.mark.slow
def test_no_file_and_no_output_has_it(play, modules, https, directory):
    source, mirror = stub_source(directory, "25.1.99"), f"{https.url}/{TOKEN}"
    publish_prebuilt(https, directory, "25.2.3")
    https.routes.update({"/otp_src_25.1.99.tar.gz": source.path, "/rebar3": source.path})
    https.routes["/SHA256.txt"] = f"{source.checksum[7:]}  otp_src_25.1.99.tar.gz\n".encode()
    https.routes = {f"/{TOKEN}{path}": body for path, body in https.routes.items()}
    wanted = {
        "binary": {"otp_version": "25.2.3", "otp_methods": ["prebuilt"]},
        "compiled": {"otp_version": "25.1.99", "otp_methods": ["source"], "otp_rebar3_version": "3.24.0"},
        "failing": {"otp_version": "25.0.4", "otp_methods": ["prebuilt", "source"]},
    }
    wanted["compiled"].update(otp_rebar3_url=f"{mirror}/rebar3", otp_rebar3_checksum=source.checksum)
    hosts = {name: {"ansible_connection": "local", "otp_home": directory / name, **one} for name, one in wanted.items()}
    variables = {"otp_prebuilt_url": mirror, "otp_source_url": f"{mirror}/otp_src_{{version}}.tar.gz"}
    variables.update(otp_ca_path=https.ca, otp_lock_file="otp.lock", otp_audit_sources=["shipped"])
    handler = {"name": "all", "events": ["*"], "argv": ["sh", "-c", f"cat >> {directory}/events.json"]}
    for name in ("compiled", "failing"):
        modules("notification_handler", home=str(directory / name), **handler)

    output = play.fails(LOCK, "-vvv", "--diff", hosts=hosts, vars=variables).output
    output += play(BUNDLE, "-vvv", hosts=hosts, vars={**variables, "otp_bundle": "bundle"}).output
    output += json.dumps(modules("otp_info", home=str(directory / "binary")))
    until_idle(directory)

    assert "download.completed" in (directory / "events.json").read_text()
    assert files_with(TOKEN, directory) == [] and TOKEN not in output
    assert f"{https.url}/********/builds.txt does not list OTP-25.0.4" in output
    # Only the messages of failures and the events say which server was asked.
    server = https.url.removeprefix("https://")
    assert {name.partition("/")[0] for name in files_with(server, directory)} <= {"failing", "events.json"}
    locked = [*entries(directory / "otp.lock"), *entries(directory / "otp.lock", "companions")]
    assert [entry["origin"] for entry in locked] == ["otp_source_url", "otp_prebuilt_url", "otp_rebar3_url"]
