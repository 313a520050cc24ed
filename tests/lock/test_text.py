"""The lock file's format."""

import codecs
import random

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError, Code
from ansible_collections.erlmcp.beam.plugins.plugin_utils._lockfile import file, text
from ansible_collections.erlmcp.beam.plugins.plugin_utils._lockfile.entries import (
    CompanionKey,
    Lock,
    LockedCompanion,
    LockedRuntime,
    RuntimeKey,
)


def some_lock(rng):
    def sha256():
        return f"sha256:{rng.getrandbits(256):064x}"

    lock = Lock()
    for number in range(rng.randint(2, 5)):
        request = rng.choice(["28.10", "27.x", "latest", "27.3.4.1"])
        key = RuntimeKey(
            request, rng.choice(["", "env, patches (0123456789ab)"]), f"debian {number} x86_64, glibc 2.36, openssl 3.0"
        )
        origin = rng.choice(["apt:erlang-base=1:27.3+dfsg-1", "https://example.org/a b#c: é", ""])
        revision = rng.choice(["", "1:27.3+dfsg-1", "1e3", "no"])
        lock.runtimes[key] = LockedRuntime("28.10", "package", sha256(), origin, sha256(), revision, sha256())
    lock.companions[CompanionKey("elixir", "1.18.4", "27")] = LockedCompanion("https://example.org/e.zip", sha256())
    return lock


@pytest.mark.parametrize("seed", range(20))
def test_it_reads_the_same_however_it_was_saved_or_ordered(seed):
    rng = random.Random(seed)
    lock = some_lock(rng)
    written = text.render(lock)
    head, _mark, rest = written.partition("runtimes:\n")
    runtimes, _mark, companions = rest.partition("\ncompanions:\n")
    blocks = [block.strip() + "\n" for block in runtimes.split("\n\n")]
    shuffled = f"{head}companions:\n{companions}runtimes:\n{''.join(rng.sample(blocks + blocks[:1], len(blocks) + 1))}"
    variants = [
        written.encode(),
        written.replace("\n", "\r\n").encode(),
        written.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + written.encode(),
        written.encode("utf-16"),
        written.replace("\n", "  \n").rstrip().encode(),
        written.replace("'28.10'", "28.10").encode(),
        shuffled.encode(),
    ]
    for variant in variants:
        assert text.parse(variant, "otp.lock") == lock
        assert text.render(text.parse(variant, "otp.lock")) == written


@pytest.mark.parametrize("seed", range(5))
def test_damage_gives_a_lock_or_our_error(seed):
    rng = random.Random(seed)
    written = text.render(some_lock(rng)).encode()
    codes = set()
    for _trial in range(100):
        at = rng.randrange(len(written))
        damaged = (
            written[:at] + rng.choice([b"", b"\xff", b"[", b": ", b"\n- ", b"*a"]) + written[at + rng.randrange(9) :]
        )
        try:
            text.parse(damaged, "otp.lock")
        except BeamError as error:
            codes.add(error.code)
    assert Code.BAD_LOCK_FILE in codes and codes <= {Code.BAD_LOCK_FILE, Code.NEWER_FORMAT}


@pytest.mark.parametrize(
    ("change", "code", "said"),
    [
        (lambda old: f"<<<<<<< HEAD\r\n{old}=======\r\n{old}>>>>>>> main\r\n", "bad_lock_file", "merge conflict"),
        (lambda old: old.replace("format: 1", "format: 2\nmore: {}"), "newer_format", "Upgrade erlmcp.beam"),
        (lambda old: old.replace("format: 1", ""), "bad_lock_file", "no format number"),
        (lambda old: old.replace("digest: sha256:", "digest: "), "bad_lock_file", "is not a valid digest"),
        (lambda old: old.replace("  method: package\n", ""), "bad_lock_file", "lacks method"),
        (lambda old: old + "- " + old.partition("companions:\n- ")[2].replace("e.zip", "f"), "bad_lock_file", "two"),
    ],
)
def test_what_is_wrong_is_said_and_the_file_is_never_overwritten(directory, change, code, said):
    path = directory / "otp.lock"
    path.write_text(change(text.render(some_lock(random.Random(1)))))
    before = path.read_bytes()
    with pytest.raises(BeamError) as raised:
        file.update(path, lambda _lock: Lock())
    assert raised.value.code == code and said in raised.value.message and path.read_bytes() == before
