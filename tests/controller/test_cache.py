"""The build cache in a directory, behind HTTPS and in a real S3 server (marked slow)."""

import hashlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.plugin_utils._cache.cache import Cache, key_of

from ..support import sh, snapshot, until
from ..support.machine import script
from .s3 import BUCKET

IDENTITY = {"version": "28.3.1", "platform": {"distro": "debian", "release": "12"}, "options": {}, "source": "a" * 64}
MANIFEST = f"manifests/{key_of(IDENTITY)}.json"
FORK = multiprocessing.get_context("fork")


def refused(code, action, *args, **options):
    with pytest.raises(BeamError) as caught:
        action(*args, **options)
    assert caught.value.code == code, caught.value.message
    return caught.value.message


def artifact(directory, seed=0, size=300_000):
    path = directory / f"artifact-{seed}"
    path.write_bytes(random.Random(seed).randbytes(size))
    return path


def files(root):
    return sorted(str(path.relative_to(root)) for path in root.glob("*/*"))


@dataclass
class Place:
    """One store: how to open it for publishing and for reading, and a way to its objects behind the cache's back."""

    publishing: dict
    reading: dict
    key: str
    get: object
    put: object
    delete: object

    def publisher(self, key=None):
        key = key or self.key
        return Cache.open(**self.publishing, signing_key=key, trusted_keys=[f"{key}.pub"])

    def reader(self):
        return Cache.open(**self.reading, trusted_keys=[Path(f"{self.key}.pub").read_text()])


class Files:
    def __init__(self, root):
        self.root = root

    def get(self, path):
        return self.root / path[1:] if (self.root / path[1:]).is_file() else None


@pytest.fixture(params=["directory", "https", pytest.param("s3", marks=pytest.mark.slow)])
def place(request, directory, new_key):
    key, root = new_key("key"), directory / "the cache"
    if request.param == "s3":
        s3, prefix = request.getfixturevalue("s3"), f"{uuid.uuid4().hex}/o t+p/"
        settings = {"location": f"s3://{BUCKET}/{prefix}", "endpoint_url": s3.url, "ca_path": s3.ca}
        behind = (lambda name, *args, do=do: do(prefix + name, *args) for do in (s3.get, s3.put, s3.delete))
        return Place(settings, settings, key, *behind)
    reading = publishing = {"location": str(root)}
    if request.param == "https":
        https = request.getfixturevalue("https")
        https.routes, reading = Files(root), {"location": https.url, "ca_path": https.ca}
    behind = (
        lambda name, *args, do=do: do(root / name, *args) for do in (Path.read_bytes, Path.write_bytes, os.unlink)
    )
    return Place(publishing, reading, key, *behind)


def test_miss_publish_hit(place, directory):
    file, reader = artifact(directory), place.reader()
    assert reader.find(IDENTITY) is None
    place.publisher().publish(IDENTITY, file, {"builder": "hôte"})
    entry = reader.find(dict(reversed(IDENTITY.items())))
    assert (entry.sha256, entry.size) == (hashlib.sha256(file.read_bytes()).hexdigest(), 300_000)
    assert entry.manifest["facts"] == {"builder": "hôte"}
    assert reader.local_file(entry, directory / "scratch").read_bytes() == file.read_bytes()
    for other in ({"version": "28.3"}, {"platform": {}}, {"options": {"docs": True}}, {"source": ""}):
        assert reader.find({**IDENTITY, **other}) is None


@pytest.mark.parametrize("change", [lambda data: data[::-1], lambda data: data[:-1], lambda data: data * 9])
def test_a_changed_artifact_is_refused(place, directory, change):
    entry = place.publisher().publish(IDENTITY, artifact(directory), {})
    place.put(entry.artifact_name, change(place.get(entry.artifact_name)))
    message = refused("checksum_mismatch", place.reader().local_file, entry, directory / "scratch")
    assert entry.sha256 in message
    assert not [path for path in (directory / "scratch").iterdir() if path.stat().st_size > 10_000]


def test_a_changed_manifest_is_refused_until_it_is_published_again(place, directory):
    entry = place.publisher().publish(IDENTITY, artifact(directory), {})
    good = place.get(MANIFEST)
    unsigned = json.dumps({**json.loads(good), "signature": ""}).encode()
    for bad in (good.replace(entry.sha256.encode(), b"0" * 64), unsigned, good[:-40], b"", b"[]", b" " * 2**21 + good):
        place.put(MANIFEST, bad)
        refused("bad_signature", place.reader().find, IDENTITY)
    place.publisher().publish(IDENTITY, artifact(directory), {})
    assert place.reader().find(IDENTITY).sha256 == entry.sha256


def test_an_untrusted_key_is_refused(place, directory, new_key):
    place.publisher(new_key("stranger")).publish(IDENTITY, artifact(directory), {})
    assert "otp_artifact_trusted_keys" in refused("bad_signature", place.reader().find, IDENTITY)


def test_a_signature_for_another_purpose_is_refused(place, directory):
    place.publisher().publish(IDENTITY, artifact(directory), {})
    envelope = json.loads(place.get(MANIFEST))
    envelope["signature"] = sh("ssh-keygen", "-Y", "sign", "-n", "git", "-f", place.key, input=envelope["manifest"])
    place.put(MANIFEST, json.dumps(envelope).encode())
    refused("bad_signature", place.reader().find, IDENTITY)


def test_a_validly_signed_build_of_another_version_is_refused(place, directory):
    older = place.publisher().publish({**IDENTITY, "version": "27.0"}, artifact(directory), {})
    place.put(MANIFEST, place.get(older.manifest_name))
    assert 'version is "27.0", not "28.3.1"' in refused("artifact_mismatch", place.reader().find, IDENTITY)


def test_a_lost_artifact_is_an_outage(place, directory):
    entry = place.publisher().publish(IDENTITY, artifact(directory), {})
    place.delete(entry.artifact_name)
    refused("cache_unavailable", place.reader().local_file, entry, directory / "scratch")


def test_a_newer_format_is_neither_read_nor_replaced(place, directory):
    entry = place.publisher().publish(IDENTITY, artifact(directory), {})
    place.put(MANIFEST, b'{"format": 2}')
    refused("newer_format", place.reader().find, IDENTITY)
    refused("newer_format", place.publisher().publish, IDENTITY, artifact(directory, 1), {})
    place.publisher().publish({**IDENTITY, "version": "27.0"}, artifact(directory, 2), {})
    assert place.get(MANIFEST) == b'{"format": 2}'
    assert len(place.get(entry.artifact_name)) == entry.size


def _publish_and_read(settings, key, directory, seed):
    cache = Cache.open(**settings, signing_key=key, trusted_keys=[f"{key}.pub"])
    own = cache.publish(IDENTITY, artifact(directory, seed), {"seed": seed})
    found = cache.find(IDENTITY)
    return [cache.local_file(entry, directory / f"scratch-{seed}").stat().st_size for entry in (own, found)]


def test_controllers_publish_at_once(place, directory):
    with ProcessPoolExecutor(4, FORK) as pool:
        results = [pool.submit(_publish_and_read, place.publishing, place.key, directory, seed) for seed in range(4)]
    assert [result.result() for result in results] == [[300_000] * 2] * 4
    entry = place.reader().find(IDENTITY)
    assert place.get(entry.artifact_name) == artifact(directory, entry.manifest["facts"]["seed"]).read_bytes()


def test_the_default_cache_makes_its_key_when_it_first_publishes(controller, directory):
    assert Cache.open(None).find(IDENTITY) is None
    assert not controller.exists()
    Cache.open(None).publish(IDENTITY, artifact(directory), {})
    assert (controller / "signing-key").stat().st_mode & 0o777 == 0o600
    assert not any(b"PRIVATE" in path.read_bytes() for path in (controller / "builds").glob("*/*/*"))
    before, cache = snapshot(controller), Cache.open("")
    assert cache.writable and cache.direct_url(cache.find(IDENTITY)) is None
    assert snapshot(controller) == before
    (controller / "signing-key").unlink()
    refused("bad_signature", cache.find, IDENTITY)


@pytest.mark.parametrize("what", ["cache-key", "cache-artifact", "cache-replaced", "cache-manifest"])
@pytest.mark.parametrize("step", ["write", "sync", "rename", "renamed"])
def test_a_killed_publish_leaves_a_whole_entry_and_the_next_sweeps(controller, directory, what, step):
    cache = Cache.open(None)
    first = cache.publish(IDENTITY, artifact(directory, 1), {}) if what != "cache-key" else None

    def doomed():
        os.environ.update(FIRST_PHASE="EXECUTION", FIRST_CRASH_TARGET=f"{what}:{step}", TMPDIR=str(directory))
        cache.publish(IDENTITY, artifact(directory, 2), {})

    process = FORK.Process(target=doomed)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    found = cache.find(IDENTITY)
    assert (found == first) != (f"{what}:{step}" == "cache-manifest:renamed")
    if found:
        cache.local_file(found, directory / "scratch")
    other = cache.publish({**IDENTITY, "version": "27.0"}, artifact(directory, 3), {})
    entries = filter(None, (first, found, other))
    wanted = {name for entry in entries for name in (entry.artifact_name, entry.manifest_name)}
    assert {name for name in files(Path(cache.location)) if not name.endswith(".replaced")} == wanted


def test_a_replaced_artifact_stays_for_a_day(controller, directory):
    cache = Cache.open(None)
    root = Path(cache.location)
    old = cache.publish(IDENTITY, artifact(directory, 1), {})
    (root / "artifacts/mine.tar.gz").touch()
    for _unused in range(2):
        new = cache.publish(IDENTITY, artifact(directory, 2), {})
    assert (root / old.artifact_name).exists()
    os.utime(root / f"{old.artifact_name}.replaced", (0, time.time() - 25 * 3600))
    cache.publish(IDENTITY, artifact(directory, 2), {})
    assert files(root) == sorted([new.artifact_name, MANIFEST, "artifacts/mine.tar.gz"])


def test_a_directory_that_cannot_be_used_is_an_outage(directory):
    cache = Cache.open(str(artifact(directory) / "below-a-file"))
    refused("cache_unavailable", cache.find, IDENTITY)
    refused("cache_unavailable", cache.publish, IDENTITY, artifact(directory), {})


def test_a_controller_without_ssh_keygen_has_an_outage(directory, monkeypatch):
    monkeypatch.setenv("PATH", str(directory))
    assert "ssh-keygen" in refused("cache_unavailable", Cache.open(None).publish, IDENTITY, artifact(directory), {})


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"location": "s3://bucket/otp"}, "needs trusted keys"),
        ({"location": "https://me:hunter2@127.0.0.1:9/otp", "trusted_keys": []}, "needs trusted keys"),
        ({"location": "http://me:hunter2@127.0.0.1:9/otp"}, "https://"),
        ({"location": "relative/directory"}, "absolute path"),
        ({"location": "s3://"}, "s3://bucket/prefix"),
        ({"location": "s3://me:hunter2@bucket/otp"}, "no credentials"),
        ({"location": "s3://bucket", "endpoint_url": "127.0.0.1:9"}, "https://host"),
        ({"location": None, "endpoint_url": "https://127.0.0.1:9"}, "is for an s3://"),
        ({"location": "s3://bucket", "ca_path": "/missing.pem"}, "not on the controller"),
        ({"location": None, "trusted_keys": ["/missing.pub"]}, "Trusted key 1"),
        ({"location": None, "trusted_keys": ["-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2"]}, ".pub file"),
        ({"location": None, "signing_key": "hunter2"}, "ssh-keygen -t ed25519"),
    ],
)
def test_bad_settings_are_refused_without_showing_secrets(settings, remedy):
    message = refused("invalid_input", Cache.open, **settings)
    assert remedy in message and "hunter2" not in message


def test_keys_as_text_and_in_a_file_of_several(directory, new_key):
    ours, theirs = Path(new_key("ours")), Path(new_key("theirs"))
    Cache.open(str(directory / "cache"), signing_key=ours.read_text().strip()).publish(
        IDENTITY, artifact(directory), {}
    )
    both = "\ufeff# builders\r\n" + "\r\n".join(key.with_suffix(".pub").read_text() for key in (theirs, ours))
    (directory / "team").write_text(both)
    assert Cache.open(str(directory / "cache"), trusted_keys=[str(directory / "team")]).find(IDENTITY)


def test_a_key_with_a_passphrase_fails_and_does_not_ask(directory, new_key):
    cache = Cache.open(None, signing_key=new_key("locked", "a passphrase"))
    assert "ssh-agent" in refused("invalid_input", cache.publish, IDENTITY, artifact(directory), {})


def test_a_key_in_ssh_agent(directory, new_key, monkeypatch):
    key = new_key("key")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(directory / "agent"))
    with subprocess.Popen(["ssh-agent", "-D", "-a", directory / "agent"], stdout=subprocess.DEVNULL) as agent:
        try:
            until(lambda: subprocess.run(["ssh-add", "-q", key], capture_output=True, check=False).returncode == 0)
            os.unlink(key)
            cache = Cache.open(None, signing_key=f"{key}.pub")
            assert cache.publish(IDENTITY, artifact(directory), {}) == cache.find(IDENTITY)
        finally:
            agent.terminate()


def test_the_caches_own_key_is_one_that_fips_mode_allows(directory, monkeypatch):
    refusing = 'case $* in *"-t $REFUSED"*) echo "not allowed in FIPS mode" >&2; exit 255;; esac'
    script(directory / "bin/ssh-keygen", f'{refusing}\nexec {shutil.which("ssh-keygen")} "$@"')
    monkeypatch.setenv("PATH", f"{directory}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
    (directory / "artifact").write_text("a build")
    monkeypatch.setenv("REFUSED", "e")
    with pytest.raises(BeamError, match="not allowed in FIPS mode"):
        Cache.open(None).publish({"version": "1"}, directory / "artifact", {})
    monkeypatch.setenv("REFUSED", "ed25519")
    Cache.open(None).publish({"version": "1"}, directory / "artifact", {})
    assert Cache.open(None).find({"version": "1"}).size == 7
