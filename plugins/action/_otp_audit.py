# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: the controller's side of the playbook erlmcp.beam.audit."""

from __future__ import annotations

import datetime
import os
import typing as t

from ansible import context
from ansible.utils.display import Display
from ansible.utils.vars import load_extra_vars

from ..plugin_utils._audit import advice, sources, text
from ..plugin_utils._audit.inventory import Surveyed
from ..plugin_utils._audit.outputs import Outputs
from ..plugin_utils._audit.report import Audit
from ..plugin_utils._audit.settings import AuditSettings
from ..plugin_utils._lockfile.bundle import ADVISORIES, Bundle
from ..plugin_utils._remote import Action, Remote


class ActionModule(Action):
    _requires_connection = False

    def act(self, remote: Remote, args: dict[str, t.Any]) -> dict[str, t.Any]:
        variables = remote.task_vars
        outputs = Outputs.parse(args)
        settings = AuditSettings.parse(args)
        if args["bundle"]:
            data = sources.Gathered.read(Bundle.checked(args["bundle"]).root / ADVISORIES)
        else:
            data = sources.gather_once(settings.sources, settings.ca_path)
        hosts = [
            Surveyed.parse(name, variables["hostvars"][name].get("__otp_info", {}))
            for name in variables["ansible_play_hosts_all"]
        ]
        audit = Audit.of(hosts, data, settings, datetime.datetime.now(datetime.timezone.utc))
        invocation = advice.Invocation(
            [_as_typed(source) for source in variables.get("ansible_inventory_sources", ())],
            bool(context.CLIARGS.get("become")),
            load_extra_vars(self._loader).get("otp_home"),
        )
        remedies = advice.remedies(audit, invocation)
        for warning in audit.warnings:
            Display().warning(warning)
        Display().display(text.render(audit, remedies))
        if not remote.check_mode:
            outputs.write(audit, remedies)
        elif any(outputs):
            Display().warning("Check mode writes no report files. The audit changes no host, so it needs no --check.")
        return {"failing": {host.name: text.why_failed(audit, host) for host in audit.hosts if host.fails}}


def _as_typed(inventory: str) -> str:
    """Ansible makes an inventory's path absolute."""
    return inventory.removeprefix(os.getcwd() + os.sep)
