"""What each release stored opens whole. record.py made the files, with that release's code."""

import json
import os
import shutil
from pathlib import Path

import pytest
import redis
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.request import REQUEST_OPTIONS, Request
from ansible_collections.erlmcp.beam.plugins.plugin_utils._artifacts import identity_of
from ansible_collections.erlmcp.beam.plugins.plugin_utils._cache.cache import Cache, key_of
from ansible_collections.erlmcp.beam.plugins.plugin_utils._play.config import validated

from ..events.support import until_idle
from ..sessions.support import Redis
from ..support import sh
from .stand_in import NO_COMPILER

OPTIONS = {"build_env": NO_COMPILER}


@pytest.fixture(autouse=True, params=["1.0.0", "1.1.0", "2.0.0"])
def stored(request, directory, home):
    recorded = Path(__file__).parent / request.param
    sh("tar", "--no-same-owner", "-xpf", recorded / "files.tar.gz", "-C", directory)
    for script in [*home.glob("env.*"), *home.glob("events/mailboxes/*/*/*")]:  # The only files that name the home.
        script.write_text(script.read_text().replace("/tmp/erlmcp-golden/home", str(home)))
    yield json.loads((recorded / "stored.json").read_text())
    until_idle(directory)


def request_of(params):
    return Request.from_params(validated(REQUEST_OPTIONS, params))


def test_request_digests_and_cache_keys_are_the_same(stored):
    requests = [request_of(released["params"]) for released in stored["requests"]]
    today = [(request.name, key_of(identity_of(request, stored["platform"]))) for request in requests]
    assert today == [(released["name"], released["key"]) for released in stored["requests"]] and len(today) == 8


def test_a_home_with_installs_a_failure_and_a_switch_under_way(modules, home):
    shutil.rmtree(home / "events")
    info = modules("otp_info", hashes=True)
    assert [(one["version"], one["method"], one["drift"]) for one in info["installs"]] == [
        (version, "source", []) for version in ("27.3", "27.2", "27.1")
    ]
    assert (info["current"], info["previous"]) == ("27.3", "27.1")
    assert len({one["digest"] for one in info["installs"]}) == 3 and info["digest"].startswith("sha256:")
    assert info["failures"]["26.0"]["error"] == "build_failed"
    scripts = [path.read_bytes() for path in sorted(home.glob("env.*"))]

    finished = modules("otp_attempt", version="27.3", **OPTIONS)
    assert (finished["status"], finished["changed"], modules("otp_info")["previous"]) == ("installed", True, "27.2")
    assert not modules("otp_attempt", version="27.3", **OPTIONS)["changed"]
    assert [path.read_bytes() for path in sorted(home.glob("env.*"))] == scripts
    assert modules("otp_switch", version="previous")["version"] == "27.2"


def test_a_session_and_its_hold(modules, home):
    shutil.rmtree(home / "events")
    session = modules("session_info", id="job 7")["session"]
    assert (session["otp_version"], session["timeout_ms"]) == ("27.1", "infinity")
    assert session["metadata"] == {"branch": "é", "n": [1]}
    assert {one["version"]: one["reason"] for one in modules("otp_prune")["kept"]}["27.1"] == "held by a session"
    modules("session_backend", id="job 7", state="absent")
    assert [one["version"] for one in modules("otp_prune")["removed"]] == ["27.1"]


def test_a_session_in_redis(stored, modules, directory):
    with Redis(directory) as server:
        for command in stored["redis"]:
            redis.Redis.from_url(server.url).execute_command(*command)
        (session,) = modules("session_info", backend="redis", redis_url=server.url)["sessions"]
    assert (session["id"], session["timeout_ms"]) == ("a", "infinity")


def test_handlers_with_a_pending_and_a_dead_delivery(modules, directory):
    outbox = modules("notification_info")
    assert [(one["handler"], one["id"]) for one in outbox["pending"]] == [("later", "pending-1")]
    assert [(one["handler"], one["id"], one["attempts"]) for one in outbox["dead"]] == [("broken", "dead-1", 6)]
    assert outbox["handlers"]["broken"]["crashed"] == 6 and outbox["handlers"]["later"]["settings"]["secrets"]
    modules("notification", state="resumed", wait=True)
    modules("notification", state="replayed", wait=True)
    got = [json.loads(line) for line in (directory / "got").read_text().splitlines()]
    assert [(event["id"], event["data"]) for event in got] == [("pending-1", {"n": 2}), ("dead-1", {"n": 1})]


def test_a_signed_manifest_and_its_artifact(stored, modules, directory):
    cache = Cache.open(str(directory / "builds"), trusted_keys=[str(directory / "key.pub")])
    entry = cache.find(identity_of(request_of(stored["published"]), stored["platform"]))
    url, elsewhere = cache.local_file(entry, directory / "scratch").as_uri(), directory / "elsewhere"
    unpack = {"home": elsewhere, "method": "cache", "url": url, "checksum": entry.sha256, **stored["published"]}
    tree = modules("otp_unpack", **unpack)["tree"]
    assert Path(tree, "lib/erlang/where").read_text() == tree + os.linesep
