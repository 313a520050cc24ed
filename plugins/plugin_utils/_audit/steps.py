"""The steps of the playbooks `audit` and `status`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from ansible.utils.display import Display

from ...module_utils._host.change import Result
from ...module_utils._otp.model.reports import Offer
from .. import _disk
from .._play import awx
from .._remote import Remote, Variables
from . import advice, status, summary, survey, text
from .fixes import Case, cases
from .in_process import otp_info_for
from .outputs import Outputs
from .report import Audit, Judgement
from .settings import AuditPolicy


@dataclass
class _Questions:
    """For one host to put to its package sources, for all that are like it."""

    cases: list[Case] = field(default_factory=list)
    answers: dict[object, Offer | None] = field(default_factory=dict)


def read_host(remote: Remote, _args: Variables) -> Result:
    survey.read_host(remote, offers=True, otp_info=otp_info_for(remote))
    return {}


def assess(remote: Remote, _args: Variables) -> Result:
    """Returns the hosts to `ask` what their package sources offer. If all have `passed`, this has reported too."""
    audit = survey.assess(remote)
    firsts: dict[object, Case] = {}
    for case in (case for host in audit.hosts for case in cases(host)):
        if advice.needs_fix(audit.assessor(case.host), case):
            firsts.setdefault(case.kind, case)
    if not firsts and not any(host.fails for host in audit.hosts):
        return {"passed": True, **_report(remote, audit, {})}
    remote.shared.save("", audit)
    for case in firsts.values():
        with remote.shared.changing(_Questions, case.host.name) as questions:
            questions.cases.append(case)
    return {"passed": False, "ask": list(dict.fromkeys(case.host.name for case in firsts.values()))}


def read_offers(remote: Remote, _args: Variables) -> Result:
    """The task is delegated to the host."""
    with remote.shared.changing(_Questions, remote.name) as questions:
        questions.answers = {case.kind: survey.read_offer(remote, case) for case in questions.cases}
    return {}


def report(remote: Remote, _args: Variables) -> Result:
    (audit,) = remote.shared.every(Audit)
    for host in audit.hosts:
        remote.shared.save(host.name, Judgement(text.why_failed(host, with_packages=True) if host.fails else ""))
    offers = {kind: offer for asked in remote.shared.every(_Questions) for kind, offer in asked.answers.items()}
    return _report(remote, audit, offers)


def _report(remote: Remote, audit: Audit, offers: advice.Offers) -> Result:
    """Print the audit, and write its files. Returns its stats."""
    outputs, remedies = Outputs.of(remote.variable), advice.remedies(audit, survey.invocation(remote), offers)
    for warning in audit.warnings:
        Display().warning(warning)
    Display().display(text.render(audit, remedies))
    if not remote.check_mode:
        outputs.write(audit, remedies)
    elif any(outputs):
        Display().warning("Check mode writes no report files. The audit changes no host, so it needs no --check.")
    return awx.stats(otp_audit=summary.of(audit, remedies, [host.name for host in audit.hosts if host.fails]))


def read_status(remote: Remote, _args: Variables) -> Result:
    with survey.reading_settings(remote, "otp_status_json") as settings:
        settings["status_json"] = _disk.report_path(remote.variable("otp_status_json"), "otp_status_json")
        hashes = remote.variable("otp_verify_hashes") or None
    found, info = survey.read(remote, AuditPolicy(), otp_info_for(remote), hashes=hashes)
    remote.shared.save(found.name, status.row_of(found, info))
    return {}


def show_status(remote: Remote, _args: Variables) -> Result:
    """Returns whether all hosts have `passed`."""
    hosts = survey.fleet(remote)
    rows = status.compared([remote.shared.read(status.Row, host.name) or status.row_of(host, {}) for host in hosts])
    Display().display(status.render(hosts, rows))
    if path := _disk.report_path(remote.variable("otp_status_json"), "otp_status_json"):
        _disk.write_report(path, json.dumps([row._asdict() for row in rows], indent=2) + "\n")
    for host in hosts:
        remote.shared.save(host.name, Judgement(status.why_failed(host)))
    return {"passed": not any(map(status.why_failed, hosts))}


def judge(remote: Remote, _args: Variables) -> Result:
    verdict = remote.shared.read(Judgement, remote.host)
    why = verdict.why_failed if verdict else "The run has not judged this host."
    return {"failed": True, "msg": why} if why else {}
