"""The steps of the playbook `audit`."""

from __future__ import annotations

from dataclasses import dataclass, field

from ansible.utils.display import Display

from ...module_utils._host.change import Result
from ...module_utils._otp.methods.offers import Offer
from .._play.shared import SharedState
from .._remote import Remote, Variables
from . import advice, survey, text
from .cases import Case, cases
from .outputs import Outputs
from .report import Audit


@dataclass
class _Questions:
    """For one host to put to its package sources, for all that are like it."""

    cases: list[Case] = field(default_factory=list)
    answers: dict[object, Offer | None] = field(default_factory=dict)


@dataclass
class _Verdict:
    why_failed: str


def read_host(remote: Remote, _args: Variables) -> Result:
    survey.read_host(remote, SharedState.of(remote.play), offers=True)
    return {}


def assess(remote: Remote, _args: Variables) -> Result:
    """Returns the hosts to `ask` what their package sources offer."""
    shared = SharedState.of(remote.play)
    audit = survey.assess(remote, shared)
    shared.save("", audit)
    firsts: dict[object, Case] = {}
    for case in (case for host in audit.hosts for case in cases(host)):
        if advice.needs_fix(audit.assessor(case.host), case):
            firsts.setdefault(case.kind, case)
    for case in firsts.values():
        with shared.changing(_Questions, case.host.name) as questions:
            questions.cases.append(case)
    return {"ask": list(dict.fromkeys(case.host.name for case in firsts.values()))}


def read_offers(remote: Remote, _args: Variables) -> Result:
    """The task is delegated to the host."""
    with SharedState.of(remote.play).changing(_Questions, remote.name) as questions:
        questions.answers = {case.kind: survey.read_offer(remote, case) for case in questions.cases}
    return {}


def report(remote: Remote, _args: Variables) -> Result:
    shared = SharedState.of(remote.play)
    (audit,), outputs = shared.every(Audit), Outputs.of(remote.variable)
    offers = {kind: offer for questions in shared.every(_Questions) for kind, offer in questions.answers.items()}
    remedies = advice.remedies(audit, survey.invocation(remote), offers)
    for warning in audit.warnings:
        Display().warning(warning)
    Display().display(text.render(audit, remedies))
    if not remote.check_mode:
        outputs.write(audit, remedies)
    elif any(outputs):
        Display().warning("Check mode writes no report files. The audit changes no host, so it needs no --check.")
    for host in audit.hosts:
        shared.save(host.name, _Verdict(text.why_failed(host) if host.fails else ""))
    return {}


def judge(remote: Remote, _args: Variables) -> Result:
    verdict = SharedState.of(remote.play).read(_Verdict, str(remote.task_vars["inventory_hostname"]))
    why = verdict.why_failed if verdict else "The audit has not judged this host."
    return {"failed": True, "msg": why} if why else {}
