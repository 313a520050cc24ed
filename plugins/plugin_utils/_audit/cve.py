"""The parser of CVE JSON 5 records. What it cannot read in one becomes a doubt, and never a clean version."""

from __future__ import annotations

import re
import typing as t

from ...module_utils._core import order
from .facts import EPMD, Alias, Claim, Facts, Range
from .fields import APPLICATION, WHOLE, as_date, as_id, as_list, as_version, in_order, status_of

_COMPARISON = re.compile(r"(>=|<=|<|=) *(.+)")
_ADVISORY_URL = re.compile(r"https://github\.com/erlang/otp/security/advisories/(GHSA(?:-\w{4}){3})", re.ASCII)
# How the EEF and GitHub mark the advisory that a record is about. Any other may be about a related flaw.
_OWN_ADVISORY = ("vendor-advisory", "x_refsource_CONFIRM")
_SCORES = ("cvssV4_0", "cvssV3_1", "cvssV3_0", "cvssV2_0")

_Counts = t.Callable[[t.Any], bool]  # Whether the status of an entry, or of a change, begins a range.


def parse_record(record: t.Any) -> Facts:
    metadata = record["cveMetadata"]
    if metadata.get("state") == "REJECTED":
        return Facts()
    container = record["containers"]["cna"]
    products = [(_purl(product), product) for product in as_list(container["affected"])]
    # Elixir and other projects use pkg:otp too, for applications of their own.
    ours = [(purl, product) for purl, product in products if purl in WHOLE or _is_by_erlang(product)]
    if not ours:
        return Facts()
    ranges: list[Range] = []
    doubts: list[Range] = []
    unlisted = []  # The applications that it names with no versions, as when it has only git commits.
    for purl, product in products:
        named = APPLICATION.fullmatch(purl)
        if not named and (purl, product) not in ours:
            continue
        application = named[1] if named else None
        certain, possible = _certain_and_possible(application, product)
        ranges += certain
        doubts += [one for one in possible if one not in certain]
        if application and not certain and not _entries(product):
            unlisted.append(application)
        if application == "erts" and "epmd" in str([product.get("modules"), product.get("programFiles")]):
            ranges += [one._replace(application=EPMD) for one in certain]
    # Ranges by release alone stand for every application. Beside those of an application, they do not.
    if not ranges or any(one.application for one in ranges):
        doubts += [Range(application, "0") for application in unlisted]
    if not ranges and not doubts:
        doubts.append(Range(None, "0"))
    advisory, score = as_id(metadata["cveId"]), _score(container)
    date = as_date(metadata.get("dateUpdated") or metadata.get("datePublished"))
    # One claim for each doubt, since a claim that names an application is matched by that alone.
    claims = [Claim(advisory, score, tuple(ranges), date)] if ranges else []
    claims += [Claim(advisory, score, (doubt,), date, investigating=True) for doubt in dict.fromkeys(doubts)]
    return Facts(claims, records_date=date, aliases={Alias(advisory, name) for name in _other_names(container)})


def _other_names(container: t.Any) -> list[str]:
    """Return the GHSA ids of the advisories that OTP has published for this record."""
    references = as_list(container.get("references") or [])
    own = [str(one.get("url")) for one in references if any(tag in _OWN_ADVISORY for tag in one.get("tags") or ())]
    return [found[1] for found in map(_ADVISORY_URL.match, own) if found]


def _certain_and_possible(application: str | None, product: t.Any) -> tuple[list[Range], list[Range]]:
    """What a product's entries call affected, and what they do not call unaffected."""
    readable, unreadable = [], []
    for entry in _entries(product):
        try:
            _entry_ranges(application, entry, _is_not_unaffected)
            readable.append(entry)
        except ValueError:  # Such as a date, or a name from before OTP 17, in place of a version.
            unreadable.append(Range(application, "0"))
    try:
        certain = _cve_ranges(application, product, readable, _is_affected)
        return certain, _cve_ranges(application, product, readable, _is_not_unaffected) + unreadable
    except ValueError:
        return [], [Range(application, "0")]


def _entries(product: t.Any) -> list[t.Any]:
    return [entry for entry in as_list(product.get("versions", [])) if entry.get("versionType") != "git"]


def _is_affected(entry: t.Any) -> bool:
    return status_of(entry) == "affected"


def _is_not_unaffected(entry: t.Any) -> bool:
    return status_of(entry) != "unaffected"


def _purl(product: t.Any) -> str:
    return str(product.get("packageURL", "")).partition("?")[0]


def _is_by_erlang(product: t.Any) -> bool:
    """For records that have no package URL, such as GitHub's."""
    return (str(product.get("vendor")).lower(), str(product.get("product")).lower()) == ("erlang", "otp")


def _cve_ranges(application: str | None, product: t.Any, entries: list[t.Any], counts: _Counts) -> list[Range]:
    ranges = [found for entry in entries for found in _entry_ranges(application, entry, counts)]
    # `defaultStatus` follows no pattern in real records, so it counts only where nothing is listed as affected.
    by_default = "defaultStatus" in product and status_of(product, "defaultStatus") == "affected"
    if (
        not ranges
        and by_default
        and len(entries) == len(_entries(product))
        and (entries or not product.get("versions"))
    ):
        return [_all_but(application, [entry for entry in entries if status_of(entry) == "unaffected"])]
    # A fix on a branch ends every range that the branch grew from, whichever range lists it.
    branch_fixes = [fix for one in ranges for fix in one.fixes if order.is_branch(fix)]
    shared = []
    for one in ranges:
        later = [fix for fix in branch_fixes if order.parts(fix) > order.parts(one.introduced)]
        shared.append(one._replace(fixes=in_order([*one.fixes, *later])))
    return shared


def _entry_ranges(application: str | None, entry: t.Any, counts: _Counts) -> list[Range]:
    changes = [(as_version(change["at"]), change) for change in as_list(entry.get("changes", []))]
    starts = [at for at, change in changes if counts(change)]
    if not counts(entry) and not starts:
        return []
    first, below, through = _bounds(entry)
    if counts(entry):
        starts.append(first)
    ends = [at for at, change in changes if status_of(change) == "unaffected"]
    if below:
        ends.append(below)
    return [
        Range(
            application, start, in_order(end for end in ends if order.parts(end) > order.parts(start)), below, through
        )
        for start in starts
    ]


def _bounds(entry: t.Any) -> tuple[str, str | None, str | None]:
    """The first version of an entry, the one that it stops before, and the one that it stops at."""
    text = entry["version"].strip()
    if _COMPARISON.match(text):  # GitHub writes ">= OTP-27.0, < OTP-27.3.3".
        bounds = {}
        for part in text.split(","):
            found = _COMPARISON.fullmatch(part.strip())
            if not found:
                raise ValueError(f"{text!r} is not a range of versions")
            bounds[found[1]] = as_version(found[2])
        return bounds.get(">=") or bounds.get("=", "0"), bounds.get("<"), bounds.get("<=") or bounds.get("=")
    first = as_version(text)
    limit = entry.get("lessThan") or entry.get("lessThanOrEqual")
    if limit == "*" or (not limit and entry.get("changes")):
        return first, None, None
    if not limit:
        return first, None, first
    if limit.endswith(".*"):
        *leading, last = as_version(limit.removesuffix(".*")).split(".")
        return first, ".".join([*leading, str(int(last) + 1)]), None
    return (first, as_version(limit), None) if entry.get("lessThan") else (first, None, as_version(limit))


def _all_but(application: str | None, unaffected: list[t.Any]) -> Range:
    introduced, fixes = "0", []
    for first, below, _through in map(_bounds, unaffected):
        if any(order.parts(first)):
            fixes.append(first)
        elif below:
            introduced = below
    return Range(application, introduced, in_order(fixes))


def _score(container: t.Any) -> float | None:
    metrics = as_list(container.get("metrics", []))
    for kind in _SCORES:
        if scores := [float(metric[kind]["baseScore"]) for metric in metrics if kind in metric]:
            if not all(0 <= score <= 10 for score in scores):
                raise ValueError("a score is not between 0 and 10")
            return max(scores)
    return None
