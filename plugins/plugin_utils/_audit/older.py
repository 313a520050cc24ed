"""Advisories from before the EEF's feed, which starts at CVE-2025-4748. This list is closed, and is kept by hand.

Ranges and scores are from each CVE record, or from the NVD where the record has no score. Application versions are
those of the same releases in otp_versions.table. It goes back to 2022: older majors are reported as not covered anyway.
"""

from __future__ import annotations

from .facts import Alias, Claim, Range


def _from_the_start(advisory: str, score: float, application: str, fixes: dict[str, str]) -> Claim:
    """`fixes` has the application's version for each release that fixed the flaw."""
    return Claim(advisory, score, (Range(None, "0", tuple(fixes)), Range(application, "0", tuple(fixes.values()))))


OLDER = (
    _from_the_start(
        "CVE-2022-37026", 9.8, "ssl", {"23.3.4.15": "10.3.1.3", "24.3.4.2": "10.7.3.2", "25.0.2": "10.8.2"}
    ),
    _from_the_start(
        "CVE-2023-48795",
        5.9,
        "ssh",
        {
            "22.3.4.27": "4.9.1.5",
            "23.3.4.20": "4.11.1.7",
            "24.3.4.15": "4.13.2.4",
            "25.3.2.8": "4.15.3.1",
            "26.2.1": "5.1.1",
        },
    ),
    # The record lists 27.1.3, which OTP's OpenVEX file names as the fix. It stops at 25.3.2.16, the newest of its day,
    # and no later release of 25 changed ssl.
    Claim(
        "CVE-2024-53846",
        5.5,
        (
            Range(None, "25.3.2.8"),
            Range(None, "26.2", ("26.2.5.7", "27.1.3")),
            Range("ssl", "10.9.1.3"),
            Range("ssl", "11.1", ("11.1.4.7", "11.2.5")),
        ),
    ),
    _from_the_start("CVE-2025-26618", 7.0, "ssh", {"25.3.2.18": "4.15.3.10", "26.2.5.9": "5.1.4.6", "27.2.4": "5.2.7"}),
    _from_the_start(
        "CVE-2025-30211", 7.5, "ssh", {"25.3.2.19": "4.15.3.11", "26.2.5.10": "5.1.4.7", "27.3.1": "5.2.9"}
    ),
    _from_the_start(
        "CVE-2025-32433", 10.0, "ssh", {"25.3.2.20": "4.15.3.12", "26.2.5.11": "5.1.4.8", "27.3.3": "5.2.10"}
    ),
    _from_the_start(
        "CVE-2025-46712", 3.7, "ssh", {"25.3.2.21": "4.15.3.13", "26.2.5.12": "5.1.4.9", "27.3.4": "5.2.11"}
    ),
)
# The ids under which OTP published them on GitHub, from each CVE record.
OLDER_ALIASES = {
    Alias("CVE-2024-53846", "GHSA-qw6r-qh9v-638v"),
    Alias("CVE-2025-26618", "GHSA-78cv-45vx-q6fr"),
    Alias("CVE-2025-30211", "GHSA-vvr3-fjhh-cfwc"),
    Alias("CVE-2025-32433", "GHSA-37cp-fgq5-7wc2"),
    Alias("CVE-2025-46712", "GHSA-934x-xq38-hhqf"),
}
