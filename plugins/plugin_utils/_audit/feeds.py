"""Parsers of the feeds: OpenVEX, the EEF's index and otp_versions.table. cve.py has CVE JSON 5."""

from __future__ import annotations

import codecs
import json
import re
import typing as t
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from ...module_utils._core import order
from ...module_utils._core.errors import BeamError, Code
from . import cve
from .facts import Alias, Applications, Claim, Facts, Range
from .fields import APPLICATION, VERSION, WHOLE, as_date, as_id, as_list, in_order, status_of

_ROW = re.compile(r"OTP-(\d+(?:\.\d+)+) :(.*):", re.ASCII)
_CELL = re.compile(r"(\w+)-(\d[\w.]*)", re.ASCII)
_UNREADABLE = "?"


class IndexEntry(t.NamedTuple):
    id: str
    address: str  # Relative to the index.
    updated: str

    @classmethod
    def parse(cls, entry: t.Any) -> IndexEntry:
        address = entry["details"].strip()
        return cls(str(entry.get("id") or PurePosixPath(address).stem), address, str(entry["dateUpdated"]))


@dataclass
class Document:
    facts: Facts = field(default_factory=Facts)
    index: list[IndexEntry] = field(default_factory=list)


def parse(data: bytes, origin: str) -> Document | None:
    """Read a feed of any kind. None if it is valid JSON of some other kind."""
    try:
        if data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"OTP-"):
            return Document(Facts(releases=_releases(data.decode("utf-8-sig"))))
        return _from_json(json.loads(data))
    except KeyError as error:
        problem = f"the key {error} is missing"
    except (TypeError, AttributeError):
        problem = "a value has the wrong type"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise BeamError(Code.INVALID_INPUT, f"{origin} is malformed: {problem}.", "Replace it, or choose other sources.")


def _from_json(data: t.Any) -> Document | None:
    if isinstance(data, list) and data and isinstance(data[0], dict) and isinstance(data[0].get("details"), str):
        if "dateUpdated" not in data[0]:  # OSV has `details` too.
            return None
        return Document(index=[IndexEntry.parse(entry) for entry in data])
    if not isinstance(data, dict):
        return None
    if "cveMetadata" in data or "containers" in data or data.get("dataType") == "CVE_RECORD":
        return Document(cve.parse_record(data))
    if "statements" in data or "openvex" in str(data.get("@context")):
        return Document(_openvex(data))
    return None


def _releases(text: str) -> dict[str, Applications]:
    releases: dict[str, Applications] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if row := _ROW.fullmatch(line.strip()):
            releases[row[1]] = dict(_CELL.findall(row[2]))
            if "erts" not in releases[row[1]]:
                raise ValueError(f"line {number} has no version of erts")
        elif line.strip():
            raise ValueError(f"line {number} is not a row of otp_versions.table")
    return releases


class _Product(t.NamedTuple):
    application: str | None
    version: str


def _openvex(document: t.Any) -> Facts:
    date = as_date(document.get("last_updated") or document.get("timestamp"))
    statuses: dict[str, dict[_Product, str]] = {}
    dates: dict[str, str] = {}
    unreadable: list[tuple[str, Range]] = []
    aliases: set[Alias] = set()
    # A later statement about the same product replaces an earlier one.
    for statement in sorted(as_list(document["statements"]), key=lambda one: as_date(one.get("timestamp")) or date):
        status = status_of(statement)
        if status not in ("affected", "fixed", "not_affected", "under_investigation"):
            raise ValueError(f"{status!r} is not a status of OpenVEX")
        advisory = as_id(statement["vulnerability"]["name"])
        aliases.update(Alias(advisory, str(name)) for name in as_list(statement["vulnerability"].get("aliases") or []))
        dates.setdefault(advisory, as_date(statement.get("timestamp")) or date)
        products = list(filter(None, map(_product, as_list(statement["products"]))))
        readable = [product for product in products if product.version != _UNREADABLE]
        for product in readable:
            statuses.setdefault(advisory, {})[product] = status
        if products and not readable and status in ("affected", "under_investigation"):
            unreadable += [(advisory, Range(product.application, "0")) for product in products]
    products = [product for by_product in statuses.values() for product in by_product]
    majors = {order.major(product.version) for product in products if product.application is None}
    if named := re.search(r"otp-(\d\d)\b", str(document.get("@id"))):
        majors = {int(named[1])}
    if not majors and products:
        raise ValueError("it names no release of OTP")
    claims = [Claim(name, None, (one,), dates[name], tuple(sorted(majors)), True) for name, one in unreadable]
    for advisory, by_product in statuses.items():
        for status in ("affected", "under_investigation"):
            if ranges := _vex_ranges(by_product, status):
                investigating = status == "under_investigation"
                claims.append(Claim(advisory, None, ranges, dates[advisory], tuple(sorted(majors)), investigating))
    return Facts(claims, vex_dates=dict.fromkeys(majors, date), aliases=aliases)


def _product(product: t.Any) -> _Product | None:
    """None for vendored code, and for a package URL that does not parse."""
    name, _at, version = product.get("@id", "").partition("?")[0].partition("@")
    application = APPLICATION.fullmatch(name)
    found = VERSION.fullmatch(version)
    if not application and name not in WHOLE:
        return None
    return _Product(application[1] if application else None, found[1] if found else _UNREADABLE)


def _vex_ranges(statuses: dict[_Product, str], status: str) -> tuple[Range, ...]:
    """From the lowest listed version up to the fix, since the list of affected versions can be cut short."""
    ranges = []
    for application in dict.fromkeys(product.application for product in statuses):
        own = {product.version: said for product, said in statuses.items() if product.application == application}
        listed = in_order(version for version, said in own.items() if said == status)
        fixes = in_order(version for version, said in own.items() if said == "fixed")
        starts: list[str] = []
        for version in listed:  # A version on a branch does not stand for those on the trunk.
            if not any(order.includes(version, start) for start in starts):
                starts.append(version)
        ranges += [Range(application, start, fixes) for start in starts]
    return tuple(ranges)
