"""What upstream publishes for rebar3 and Elixir, and how each says which version it is."""

from __future__ import annotations

import re
import tempfile
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import BeamError, Code
from ..._core.system_links import COMPANIONS
from ..._host.arguments import Params
from ..._host.http import Client
from ..._host.supervisor import capture
from ..._host.urls import redact
from ..model.request import sha256_of
from ..verify.probe import refuse_interrupted

_URLS = {
    "rebar3": "https://github.com/erlang/rebar3/releases/download/{version}/rebar3",
    "elixir": "https://github.com/elixir-lang/elixir/releases/download/v{version}/elixir-otp-{otp_major}.zip",
}
_VERSION = re.compile(r"v?(\d+\.\d+\.\d+(?:-rc\.?\d+)?)(?:-otp-(\d+))?")
_TIMEOUT = 120


@dataclass(frozen=True)
class Release:
    name: str
    version: str
    otp_major: int
    built_for: int  # the OTP major of the build to get, which may be an older one
    url: str
    sha256: str | None

    @classmethod
    def from_params(cls, params: Params, otp_major: int) -> Release:
        name, asked = params["name"], params["version"]
        found = _VERSION.fullmatch(asked.strip()) if isinstance(asked, str) else None
        if not found:
            example = "3.24.0" if name == "rebar3" else "1.19.5"
            raise BeamError(
                Code.INVALID_VERSION,
                f"{asked!r} is not a version of {name}.",
                f'Write all three numbers, as in "{example}".',
            )
        built_for = int(found[2] or otp_major)
        if built_for > otp_major:  # A build for an older OTP runs, and is Elixir's advice where it has no newer one.
            raise BeamError(
                Code.INVALID_VERSION,
                f"{name} {asked} is not for OTP {otp_major}.",
                f"Write {found[1]}, and the matching build is chosen.",
            )
        if name == "rebar3" and not params["checksum"]:
            raise BeamError(
                Code.INVALID_INPUT,
                "rebar3 publishes no checksums.",
                "Set checksum (otp_rebar3_checksum in the role) to sha256: and the hash of a copy that you trust.",
            )
        url = (params["url"] or _URLS[name]).replace("{version}", found[1]).replace("{otp_major}", str(built_for))
        return cls(
            name, found[1], otp_major, built_for, url, sha256_of(params["checksum"]) if params["checksum"] else None
        )

    def __str__(self) -> str:
        return f"{self.name} {self.version} for OTP {self.built_for}"

    def published_sha256(self, client: Client) -> str:
        """Elixir's releases have the output of sha256sum beside each file."""
        address, mark, query = self.url.partition("?")
        url = f"{address}.sha256sum{mark}{query}"
        remedy = "Set checksum (otp_elixir_checksum in the role)."
        if not url.startswith("https://"):
            raise BeamError(Code.INVALID_INPUT, f"{redact(self.url)} needs a checksum. {remedy}")
        try:
            text = client.text(url, limit=4096)
        except BeamError as error:
            if error.details.get("status") != 404:
                raise
            raise BeamError(
                Code.DOWNLOAD_FAILED,
                f"{redact(url)} does not exist, so there seems to be no {self}.",
                "Each Elixir is built for about three OTP majors: choose a version that suits this one, or an older "
                f"build, as in {self.version}-otp-{self.built_for - 1}. For a mirror with no such file: {remedy}",
            ) from None
        found = re.fullmatch(r"([0-9a-fA-F]{64})(?:\s+\S+)?", text.strip())
        if not found:
            raise BeamError(Code.DOWNLOAD_FAILED, f"{redact(url)} holds no SHA-256. {remedy}")
        return found[1].lower()

    def verify(self, tree: Path, otp: Path, flags: t.Sequence[str]) -> list[str]:
        """Run it on that OTP, where neither the user's settings nor a project can interfere. Returns warnings."""
        for program in COMPANIONS[self.name]:
            if not (tree / "bin" / program).is_file():
                raise BeamError(
                    Code.MISSING_BINARIES,
                    f"{redact(self.url)} has no bin/{program}.",
                    "Use a precompiled release, not the source.",
                )
        with tempfile.TemporaryDirectory(prefix="erlmcp-") as empty:
            env = {
                "PATH": f"{otp}/bin:{tree}/bin:/usr/bin:/bin",
                "HOME": empty,
                "LANG": "C",
                "ERL_FLAGS": " ".join([*flags, "+S 1:1 +Q 1024 +fnu"]),
                "ERL_CRASH_DUMP_SECONDS": "0",
                "REBAR_COLOR": "none",
            }
            # mix loads Elixir and more of OTP than `elixir --version` does.
            ended = capture([str(tree / "bin" / COMPANIONS[self.name][-1]), "--version"], env, _TIMEOUT, empty)
        output = ended.output
        found = re.search(r"^(?:rebar|Mix) (\S+) (?:\(compiled with (?:Erlang/)?OTP (\d+)\))?", output, re.M)
        if ended.code != 0 or not found:
            refuse_interrupted(ended, f"{self.name} {self.version}", _TIMEOUT)
            said = " ".join(output.split())[:400]
            raise BeamError(
                Code.SMOKE_FAILED,
                f"{self.name} {self.version} does not run on OTP {self.otp_major}: {said or 'no output'}.",
                "Choose a version that supports this OTP, and an OTP that has the applications that it needs.",
            )
        if found[1] != self.version:
            raise BeamError(
                Code.VERSION_MISMATCH,
                f"{redact(self.url)} is {self.name} {found[1]}, not {self.version}.",
                "Check the address.",
            )
        built_for = int(found[2] or self.otp_major)
        if built_for in (self.otp_major, self.built_for):
            return []
        mismatch = f"{redact(self.url)} was compiled with OTP {built_for}, and is to run on OTP {self.otp_major}."
        if built_for > self.otp_major:
            raise BeamError(Code.VERSION_MISMATCH, f"{mismatch} Use the build for OTP {self.otp_major}.")
        return [f"{mismatch} It runs, but lacks whatever needs the newer OTP."]
