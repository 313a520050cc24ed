"""The patch releases of OTP that are known to change behaviour, so that a plan can point them out.

OTP allows a security fix to be incompatible. A health check on the node does not notice such a change, because it shows
only when the node meets a certain peer. The table is kept by hand from OTP's release notes, and is not complete.
"""

from __future__ import annotations

import typing as t

from . import order

_NOTES_URL = "https://www.erlang.org/patches/otp-{version}"


class BehaviourChange(t.NamedTuple):
    releases: tuple[str, ...]  # The first release that has it on each branch, oldest first.
    effect: str  # A clause that completes "Since that release, ...".

    def release_in(self, version: str) -> str | None:
        """Return the release through which `version` has this change, or None if it lacks the change."""
        return next((release for release in reversed(self.releases) if order.includes(version, release)), None)


CHANGES = (
    # OTP-19240, in the notes of public_key 1.13.3.5, 1.15.1.4 and 1.16.4.
    BehaviourChange(
        ("25.3.2.16", "26.2.5.6", "27.1.3"),
        "TLS rejects a certificate whose key usage and extended key usage do not agree",
    ),
    # OTP-20064, in the notes of 28.4.2. It is the ssl part of the fix for CVE-2026-32144, whose record names both.
    BehaviourChange(
        ("27.3.4.10", "28.4.2"),
        "a TLS client that asks for OCSP stapling rejects a server that sends no staple",
    ),
    # OTP-20130, the fix for CVE-2026-42790, in the notes of each of these releases.
    BehaviourChange(
        ("26.2.5.21", "27.3.4.12", "28.5.0.1", "29.0.1"),
        "TLS rejects a certificate that has the host's name only in its common name, and not in subjectAltName",
    ),
)


def notes(old: str, new: str) -> list[str]:
    """Return one line for each known change that a move from OTP `old` to OTP `new` brings or undoes.

    A higher number can undo a change: 28.0 lacks what was added in 27.3.4.12. An unknown version gives no lines.
    """
    if not order.major(old) or not order.major(new):
        return []
    lines = []
    for change in CHANGES:
        before, after = change.release_in(old), change.release_in(new)
        if after and not before:
            lines.append(f"OTP {new} behaves differently from {old}: {_describe(change, after)}")
        elif before and not after:
            lines.append(f"OTP {new} lacks a change that {old} has: {_describe(change, before)}")
    return lines


def _describe(change: BehaviourChange, release: str) -> str:
    return f"since {release}, {change.effect}. See {_NOTES_URL.format(version=release)}"
