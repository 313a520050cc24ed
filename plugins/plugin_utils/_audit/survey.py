"""Reading the fleet and judging it, for the playbooks `audit` and `patch`.

Each host's findings go into a file of the run. As a variable they would be copied for every later task.
"""

from __future__ import annotations

import datetime
import os
import typing as t

from ansible import context
from ansible.errors import AnsibleConnectionFailure
from ansible.utils.vars import load_extra_vars

from ...module_utils._core import order
from ...module_utils._core.errors import BeamError
from ...module_utils._otp.methods.offers import Offer
from .._lockfile.bundle import ADVISORIES, Bundle
from .._play.shared import SharedState
from .._remote import Remote
from . import sources
from .advice import Invocation
from .cases import Case
from .inventory import Surveyed
from .report import Audit
from .settings import AuditSettings


def read_host(remote: Remote, shared: SharedState, offers: bool) -> Surveyed:
    """A host that cannot be read is recorded as that, and its task fails."""
    name = str(remote.task_vars["inventory_hostname"])
    arguments = {"home": remote.variable("otp_home") or None, "paths": remote.variable("otp_audit_paths") or None}
    arguments["service"] = str(remote.variable("otp_rollout_service") or "").strip() or None
    try:
        found = Surveyed.parse(name, remote.call("otp_info", **arguments, find_home=True, offers=offers))
    except (BeamError, AnsibleConnectionFailure) as error:
        unreachable = isinstance(error, AnsibleConnectionFailure)
        shared.save(name, Surveyed.parse(name, {"msg": error.message, "unreachable": unreachable}))
        raise
    shared.save(name, found)
    return found


def assess(remote: Remote, shared: SharedState) -> Audit:
    """Of all the play's hosts."""
    settings = AuditSettings.of(remote.variable)
    if bundle := remote.variable("otp_bundle"):
        data = sources.Gathered.read(Bundle.checked(bundle).root / ADVISORIES)
    else:
        data = sources.gather_once(settings.sources, settings.ca_path)
    names = map(str, remote.task_vars["ansible_play_hosts_all"])
    hosts = [shared.read(Surveyed, name) or Surveyed.parse(name, {}) for name in names]
    return Audit.of(hosts, data, settings, datetime.datetime.now(datetime.timezone.utc))


def read_offer(remote: Remote, case: Case) -> Offer | None:
    """What the package sources of the task's host offer. Not to know costs only a candidate."""
    if case.recipe or remote.variable("otp_bundle"):
        return None
    try:
        found = remote.call("_otp_offer", major=order.major(case.situation.version), installed=case.revisions)
    except BeamError as error:
        remote.warnings.append(f"Cannot tell whether a newer package would fix {case.host.name}. {error.message}")
        return None
    return Offer(**found["offer"]) if found["offer"] else None


def invocation(remote: Remote) -> Invocation:
    inventories = t.cast("list[str]", remote.task_vars.get("ansible_inventory_sources", ()))
    return Invocation(
        [source.removeprefix(os.getcwd() + os.sep) for source in inventories],  # Ansible has made them absolute.
        bool(context.CLIARGS.get("become")),
        load_extra_vars(remote.action._loader).get("otp_home"),
    )
