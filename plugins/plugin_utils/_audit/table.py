"""The compact form of the facts, in which the collection ships them. `make advisories` writes table.json."""

from __future__ import annotations

import json
from pathlib import Path

from ...module_utils._core import order
from ...module_utils._core.files import parse_record
from .facts import Alias, Applications, Claim, Facts, Range
from .older import OLDER, OLDER_ALIASES

PATH = Path(__file__).with_name("table.json")
_CREDIT = [
    "CVE records: Erlang Ecosystem Foundation CNA, https://cna.erlef.org, CC-BY-4.0.",
    "OpenVEX statements and otp_versions.table: Ericsson AB, https://github.com/erlang/otp, Apache-2.0.",
    "Both are reduced to ids, applications, ranges and scores.",
]


def shipped() -> Facts:
    """The shipped table, with the advisories that are older than the feeds."""
    facts = decode(PATH.read_bytes(), str(PATH))
    facts.add(Facts(list(OLDER), aliases=OLDER_ALIASES))
    return facts


def gaps(facts: Facts) -> list[str]:
    """What a table of these facts is known or likely to lack."""
    found = [f"The shipped table ends on {facts.ends}, and may be incomplete: no upstream list has every advisory."]
    behind = [f"{date} for OTP {major}" for major, date in sorted(facts.vex_dates.items()) if date[:7] < facts.ends[:7]]
    if behind:
        found.append(f"Its OpenVEX statements, which add the advisories of other CNAs, end on {', '.join(behind)}.")
    fixes = {fix for claim in facts.claims for one in claim.ranges_of(None) for fix in one.fixes if "." in fix}
    if unlisted := sorted(fixes - facts.releases.keys(), key=order.parts):
        found.append(f"It does not have the application versions of {', '.join(unlisted)}.")
    return found


def encode(facts: Facts) -> str:
    """JSON with one claim or release on a line, so that an update gives a short diff."""
    releases = []
    before: Applications = {}
    for version in sorted(facts.releases, key=order.parts):
        now = facts.releases[version]
        changes = [
            f"{name}-{now.get(name, '')}" for name in sorted({*before, *now}) if before.get(name) != now.get(name)
        ]
        releases.append(" ".join([version, *changes]))
        before = now
    head = {
        "format": 1,
        "credit": _CREDIT,
        "date": facts.ends,
        "gaps": gaps(facts),
        "records_date": facts.records_date,
        "vex_dates": dict(sorted(facts.vex_dates.items())),
    }
    members = [f'"{name}": {json.dumps(value)}' for name, value in head.items()]
    claims = sorted(facts.claims, key=lambda claim: (claim.id, claim.majors))
    for name, rows in (("claims", claims), ("aliases", sorted(facts.aliases)), ("releases", releases)):
        members.append(f'"{name}": [\n' + ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows) + "\n]")
    return "{\n" + ",\n".join(members) + "\n}\n"


def decode(data: bytes, origin: str) -> Facts:
    record = parse_record(data, origin)
    facts = Facts(records_date=record["records_date"])
    facts.vex_dates = {int(major): date for major, date in record["vex_dates"].items()}
    facts.aliases = {Alias(*row) for row in record.get("aliases", ())}  # A bundle of 2.0.0 has none.
    for advisory, score, rows, date, majors, investigating in record["claims"]:
        ranges = tuple(Range(name, first, tuple(fixes), below, through) for name, first, fixes, below, through in rows)
        facts.claims.append(Claim(advisory, score, ranges, date, tuple(majors), investigating))
    applications: dict[str, str] = {}
    for row in record["releases"]:  # Each lists what differs from the row above. No version means removed.
        release, *changes = row.split()
        applications = dict(applications)
        for change in changes:
            name, _dash, version = change.partition("-")
            if version:
                applications[name] = version
            else:
                del applications[name]
        facts.releases[release] = applications
    return facts
