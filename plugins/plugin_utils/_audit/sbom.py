"""A CycloneDX 1.6 SBOM for each runtime, with the advisories that concern it."""

from __future__ import annotations

import hashlib
import json
import re
import typing as t
import urllib.parse
import uuid
from pathlib import Path

from .facts import url_of
from .matching import Finding
from .report import Assessed, Audit, AuditedHost

_RUNTIME = "runtime"


def documents(audit: Audit) -> t.Iterator[tuple[str, dict[str, object]]]:
    """Each SBOM with its file's name, which is the same in every audit."""
    for host in audit.hosts:
        for one in host.runtimes:
            runtime = one.runtime
            if one.exposure.release and not runtime.epmd:
                identity = (host.name, runtime.root, runtime.container, runtime.revision, runtime.subject.applications)
                digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
                stem = re.sub(r"[^A-Za-z0-9._-]+", "_", f"{host.name[:100]}-{one.exposure.release}").lstrip(".-")
                yield f"{stem}-{digest}.cdx.json", _document(audit, host, one)


def host_of(path: Path) -> str | None:
    """The host that one of our SBOMs is about. None for any other file."""
    try:
        properties = json.loads(path.read_bytes())["metadata"]["properties"]
        return next((str(one["value"]) for one in properties if one["name"] == "erlmcp:host"), None)
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None


def _document(audit: Audit, host: AuditedHost, one: Assessed) -> dict[str, object]:
    runtime, release = one.runtime, one.exposure.release or ""
    applications = runtime.applications or {}
    facts = {"host": host.name, "root": runtime.root, "state": runtime.use.value, "revision": runtime.revision}
    facts["digest"] = runtime.digest
    facts["advisory-data-date"] = audit.data.date
    facts["covered-by-advisory-data"] = str(one.exposure.covered).lower()
    vulnerabilities = [_vulnerability(finding, applications) for finding in one.open]
    for finding in one.ignored:
        detail = f"Ignored: {host.ignores[finding.id.upper()].reason}"
        vulnerabilities.append({**_vulnerability(finding, applications), "analysis": {"detail": detail}})
    for finding in one.exposure.backported:
        analysis = {"state": "resolved", "detail": f"Backported: the changelog of {runtime.revision} names it."}
        vulnerabilities.append({**_vulnerability(finding, applications), "analysis": analysis})
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": audit.timestamp,
            "tools": {"components": [{"type": "application", "name": "erlmcp.beam"}]},
            "component": {
                "type": "application",  # Syft, and so Grype, drops a component of the type "platform".
                "bom-ref": _RUNTIME,
                "name": "erlang/otp",
                "version": release,
                "purl": f"pkg:github/erlang/otp@OTP-{release}",
                "cpe": f"cpe:2.3:a:erlang:erlang\\/otp:{release}:*:*:*:*:*:*:*",
            },
            "properties": [{"name": f"erlmcp:{name}", "value": value} for name, value in facts.items() if value],
        },
        "components": [
            _component(name, version, name in audit.data.matcher.otp_applications)
            for name, version in sorted(applications.items())
        ],
        "dependencies": [{"ref": _RUNTIME, "dependsOn": [_ref(name) for name in sorted(applications)]}],
        "vulnerabilities": vulnerabilities,
    }


def _ref(application: str) -> str:
    return f"application:{application}"


def _component(name: str, version: str, part_of_otp: bool) -> dict[str, object]:
    component: dict[str, object] = {
        "type": "library",
        "bom-ref": _ref(name),
        "name": name,
        "version": version,
        "purl": f"pkg:otp/{name.lower()}@{urllib.parse.quote(version, safe='')}",
    }
    if part_of_otp:  # A release also has its own applications, whose maker we do not know.
        component["publisher"] = "Ericsson AB"
    return component


def _vulnerability(finding: Finding, applications: t.Container[str]) -> dict[str, object]:
    refs = [_ref(name) for name in finding.applications if name in applications] or [_RUNTIME]
    entry: dict[str, object] = {
        "id": finding.id,
        "source": {"url": url_of(finding.id)},
        "affects": [{"ref": ref} for ref in refs],
    }
    if finding.score is not None:
        entry["ratings"] = [{"score": finding.score}]
    if finding.fixed_in:
        entry["recommendation"] = f"Upgrade to OTP {finding.fixed_in}."
    return entry
