"""Record what a release stores and offers, with that release's own code.

    git worktree add ../1.1.0 89cec7d && make -C ../1.1.0 dev
    sudo unshare --uts .venv/bin/python -m tests.released.record ../1.1.0 1.1.0

Run it once for each release, and never again: the files that it writes are what later releases must open.
"""

import json
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import redis

from ..support import ansible, sh, until
from ..support.otp import stub_source
from . import record_adoption, record_lock, record_patched, record_upkeep
from .interface import describe
from .stand_in import FILES, NO_COMPILER

HERE = Path(__file__).parent
WORK = Path("/tmp/erlmcp-golden")
PLATFORM = {"distro": "debian", "release": "12", "arch": "x86_64", "libc": "glibc 2.36", "openssl": "3.0"}
REQUESTS = [
    {"version": "28.3.1"},
    {"version": "28.0-rc2"},
    {"version": "27.3.4.1", "source_checksum": "AB" * 32},
    {"version": "27.3", "build_profile": "server", "build_skip": ["mnesia"], "build_emulators": ["lcnt", "debug"]},
    {"version": "27.3", "build_flags": ["--with-ssl=/opt/ssl/ --disable-jit", "CFLAGS=-O2 -g"], "build_docs": True},
    {"version": "26.2", "build_env": {"CC": "clang", "N": 1}, "build_plt": True, "build_debug_symbols": True},
    {"version": "26.2", "build_flags": [], "build_openssl": "/opt/ssl"},
    {"version": "28.1", "patch_texts": ["--- a/x\n+++ b/x\n"], "git_ref": "maint", "git_commit": "c" * 40},
]
_PLAYBOOK_VARIABLE = r"\b(?:crash_test|otp_audit|otp_lock|otp_bundle)_\w+|otp_status_json"
KEYS = """
import json, sys
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.request import REQUEST_OPTIONS, Request
from ansible_collections.erlmcp.beam.plugins.plugin_utils._play.config import validated
from ansible_collections.erlmcp.beam.plugins.plugin_utils._artifacts import identity_of
from ansible_collections.erlmcp.beam.plugins.plugin_utils._cache.cache import Cache, key_of
from pathlib import Path
requests, platform, published = json.loads(sys.argv[1])
made = [Request.from_params(validated(REQUEST_OPTIONS, params)) for params in requests]
identity = identity_of(Request.from_params(validated(REQUEST_OPTIONS, published)), platform)
Cache.open(str(Path("builds").resolve()), signing_key="key").publish(identity, Path("packed.tar.gz"), {})
print(json.dumps([{"name": one.name, "key": key_of(identity_of(one, platform))} for one in made]))
"""


def record_home(modules, directory):
    sources = {}
    for version in ("27.1", "27.2", "27.3"):
        sources[version] = stub_source(directory, version, files=FILES)
        modules("otp_build", version=version, src=sources[version].path, build_env=NO_COMPILER)
    modules("otp_switch", version="27.1")
    modules("otp_switch", version="27.2")
    modules.fails(
        "otp_build", version="26.0", src=stub_source(directory, "26.0", make="echo 'a.c:1: error: x'; false").path
    )
    modules(
        "session_backend", id="job 7", otp_version="27.1", timeout_ms="infinity", metadata={"branch": "é", "n": [1]}
    )

    handler = {"argv": ["sh", "-c", 'cat >> "$ERLMCP_HOME/../got"'], "secrets": {"TOKEN": "s3cret"}, "restart_delay": 0}
    modules("notification_handler", name="later", events=["deploy.*"], argv=["sleep", "600"])
    modules("notification_handler", name="broken", events=["job.*"], argv=["false"], restart_delay=0)
    modules.fails("notification", name="job.done", id="dead-1", data={"n": 1}, wait=True)
    modules("notification", name="deploy.finished", id="pending-1", data={"n": 2})
    modules("notification", state="stopped")
    for name, events in (("later", "deploy.*"), ("broken", "job.*")):
        modules("notification_handler", name=name, events=[events], **handler)
    # The handlers are hidden from the switch, which would resume their deliveries.
    (modules.home / "events").rename(directory / "events")
    killed = {"FIRST_PHASE": "EXECUTION", "FIRST_CRASH_TARGET": "current:done"}
    modules.fails("otp_switch", version="27.3", _env=killed)
    (directory / "events").rename(modules.home / "events")
    return sources["27.3"]


def record_redis(modules, directory):
    argv = ["redis-server", "--port", "0", "--unixsocket", directory / "redis", "--save", ""]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as server:
        until((directory / "redis").exists)
        modules(
            "session_backend", id="a", timeout_ms="infinity", backend="redis", redis_url=f"unix://{directory}/redis"
        )
        client = redis.Redis(unix_socket_path=str(directory / "redis"), decode_responses=True)
        sets = {key: client.zrange(key, 0, -1, withscores=True) for key in ("erlmcp:ids", "erlmcp:expiry")}
        commands = [["SET", "erlmcp:format", client.get("erlmcp:format")]]
        commands += [["HSET", "erlmcp:records", *pair] for pair in client.hgetall("erlmcp:records").items()]
        commands += [["ZADD", key, str(score), id] for key, members in sets.items() for id, score in members]
        server.terminate()
    return commands


def main(checkout, release):
    socket.sethostname("golden")
    ansible.COLLECTIONS = checkout / ".work/collections"
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir()
    modules = ansible.Modules(WORK, WORK / "home")
    source = record_home(modules, WORK)
    published = {"version": "27.3", "build_env": NO_COMPILER, "source_checksum": source.checksum}
    modules("otp_artifact", state="packed", dest=WORK / "packed.tar.gz", **published)
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "golden", "-f", WORK / "key")
    env = ansible.environment(WORK)
    keys = json.loads(sh(sys.executable, "-c", KEYS, json.dumps([REQUESTS, PLATFORM, published]), env=env, cwd=WORK))
    stored = {
        "platform": PLATFORM,
        "requests": [{"params": params, **key} for params, key in zip(REQUESTS, keys)],
        "published": published,
        "redis": record_redis(ansible.Modules(WORK, WORK / "another"), WORK),
        "rollouts": record_upkeep.rollouts(WORK),
        "provided": record_upkeep.provided(WORK),
        "feeds": record_upkeep.feeds(WORK),
    }
    record_upkeep.binaries(WORK)
    manual = "".join(path.read_text() for path in sorted(checkout.glob("docs/**/*.md")))
    codes = re.findall(r"^\| (`.*?`) \|", (checkout / "docs/troubleshooting.md").read_text(), re.M)
    events = re.findall(r"^\| `(\w+\.\w+)` \|.*\|(.*)\|$", (checkout / "docs/reference/events.md").read_text(), re.M)
    offered = {
        "plugins": describe(env),
        "playbooks": sorted(path.stem for path in checkout.glob("playbooks/*.yml")),
        "playbook_variables": sorted(set(re.findall(_PLAYBOOK_VARIABLE, manual))),
        "codes": sorted(set(re.findall(r"`(\w+)`", " ".join(codes)))),
        "events": {name: sorted(re.findall(r"`(\w+)`", keys)) for name, keys in events},
        "environment": sorted(set(re.findall(r"\b(?:ERLMCP|FIRST)_[A-Z_]+", manual))),
    }
    (HERE / release).mkdir(exist_ok=True)
    for name, data in (("stored", stored), ("interface", offered)):
        (HERE / release / f"{name}.json").write_text(json.dumps(data, indent=1, sort_keys=True) + "\n")
    shutil.rmtree(WORK / "home/run")  # As after a reboot.
    with tarfile.open(HERE / release / "files.tar.gz", "w:gz") as archive:
        for name in ("home", "builds", "key.pub", "dnf-home", "image-home", "controller", "audit.json"):
            archive.add(WORK / name, name)
    shutil.rmtree(WORK)
    record_patched.main(checkout, release)
    record_lock.main(checkout, release)
    record_adoption.main(checkout, release)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
