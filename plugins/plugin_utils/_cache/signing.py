"""Signatures, made and checked by `ssh-keygen -Y`."""

from __future__ import annotations

import os
import re
import tempfile
import typing as t
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host import durable, runner
from ...module_utils._host.locks import locked

# A signature that the same key made for another purpose, such as a git commit, does not count.
NAMESPACE = "erlmcp.beam-artifact"
_PUBLIC_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+)[ \t]+(AAAA[A-Za-z0-9+/]+=*)(?:\s.*)?")
_PRIVATE = "PRIVATE KEY-----"


def read_trusted(values: t.Iterable[str]) -> list[str]:
    """The public keys in `values`, each of which is the text of some keys, or a file that holds some."""
    keys = []
    for number, value in enumerate(values, 1):
        text = str(value).strip()
        if not _PUBLIC_KEY.search(text) and _PRIVATE not in text:
            try:
                text = Path(os.path.expanduser(text)).read_text("utf-8-sig", errors="replace")
            except (OSError, ValueError):
                text = ""
        lines = [line.strip() for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
        found = [_PUBLIC_KEY.fullmatch(line) for line in lines]
        if not found or not all(found):
            # The value is not shown: it may be a private key.
            raise BeamError(
                Code.INVALID_INPUT,
                f"Trusted key {number} is neither an OpenSSH public key nor a readable file of them on the controller.",
                'Give the content or the path of a .pub file, as in "ssh-ed25519 AAAA...".',
            )
        keys += [f"{key[1]} {key[2]}" for key in found if key]
    return keys


def is_signed(data: bytes, signature: str, keys: t.Sequence[str]) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        signers, signed = Path(directory, "signers"), Path(directory, "signature")
        signers.write_text("".join(f"builder {key}\n" for key in keys))
        signed.write_text(signature)
        done = _keygen("-Y", "verify", "-n", NAMESPACE, "-I", "builder", "-f", signers, "-s", signed, data=data)
    return done.code == 0


class Signer:
    """A private key, as a file or as text; or the public key's file, if ssh-agent holds the private one."""

    def __init__(self, key: str) -> None:
        self._key = key if _PRIVATE in key else os.path.abspath(os.path.expanduser(key))

    def check(self) -> None:
        if _PRIVATE not in self._key and not os.path.isfile(self._key):
            raise BeamError(
                Code.INVALID_INPUT,
                "The signing key is neither a file on the controller nor the text of a private key.",
                "Make one with: ssh-keygen -t ed25519 -N '' -f FILE",
            )

    def sign(self, data: bytes) -> str:
        return self._use("-Y", "sign", "-n", NAMESPACE, data=data)

    def public_keys(self) -> list[str]:
        if _PRIVATE not in self._key and self._key.endswith(".pub"):
            return read_trusted([self._key])
        return read_trusted([self._use("-y", "-P", "")])

    def _use(self, *arguments: str, data: bytes = b"") -> str:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(self._key)
            if _PRIVATE in self._key:
                path = Path(directory, "key")
                path.touch(0o600)
                path.write_text("".join(f"{line.strip()}\n" for line in self._key.strip().splitlines()))
            done = _keygen(*arguments, "-f", path, data=data)
        if done.code != 0:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise BeamError(
                Code.INVALID_INPUT,
                f"The signing key cannot be used: {cause}.",
                "It needs mode 0600 and no passphrase; or load it into ssh-agent and name its .pub file.",
            )
        return done.stdout.decode()


class OwnSigner(Signer):
    """The controller's own key, which is made when it first signs."""

    def sign(self, data: bytes) -> str:
        path = Path(self._key)
        durable.make_dirs(path.parent, "cache-key", 0o700)
        with locked(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                durable.write_file(path, _new_key(), "cache-key", 0o600)
        return super().sign(data)

    def public_keys(self) -> list[str]:
        return super().public_keys() if os.path.exists(self._key) else []


def _new_key() -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        for kind in ("ed25519", "ecdsa"):  # FIPS mode refuses the first.
            done = _keygen("-q", "-t", kind, "-N", "", "-C", "erlmcp.beam", "-f", Path(directory, kind))
            if done.code == 0:
                return Path(directory, kind).read_bytes()
    raise BeamError(
        Code.CACHE_UNAVAILABLE,
        f"ssh-keygen cannot make a key for the build cache: {done.complaint}.",
        "Make one that this system allows, and name it in otp_artifact_signing_key.",
    )


def _keygen(*arguments: object, data: bytes = b"") -> runner.Finished:
    # With no terminal and no askpass, a key that wants a passphrase fails and does not hang.
    env = runner.environment(SSH_ASKPASS_REQUIRE="never")
    try:
        done = runner.run(["ssh-keygen", *arguments], stdin=data, env=env, detached=True, timeout=120)
    except OSError:
        done = None
    if done and done.timed_out:
        raise BeamError(Code.CACHE_UNAVAILABLE, "ssh-keygen did not answer.", "Check the key's ssh-agent.")
    if done is None or b"usage: ssh-keygen" in done.stderr:
        raise BeamError(
            Code.CACHE_UNAVAILABLE,
            "The build cache needs ssh-keygen of OpenSSH 8.2 or later on the controller.",
            "Install it.",
        )
    return done
