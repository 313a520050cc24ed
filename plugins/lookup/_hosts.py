# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
name: _hosts
short_description: Private. The host pattern of a playbook, which must match a host
version_added: 2.0.0
author: The erlmcp.beam maintainers (!UNKNOWN)
description:
  - Ansible skips a play that has no hosts, and exits with 0. No task can notice that, so this runs in C(hosts).
options:
  _terms:
    description: The pattern, and then the variables that name the playbook's report files, which a failure removes.
    type: list
    elements: raw
    required: true
"""

RETURN = r"""
_raw:
  description: The parts of the pattern.
  type: list
  elements: str
"""

import typing as t

from ansible import context
from ansible.errors import AnsibleError, AnsibleLookupError
from ansible.inventory.manager import InventoryManager, split_host_pattern
from ansible.plugins.lookup import LookupBase
from ansible.template import Templar
from ansible.vars.manager import VariableManager

from ..module_utils._core.errors import BeamError
from ..plugin_utils import _reports
from ..plugin_utils._compat import plain, require_supported_ansible


class LookupModule(LookupBase):
    def run(self, terms: list[t.Any], variables: dict[str, t.Any] | None = None, **kwargs: t.Any) -> list[str]:
        require_supported_ansible()
        pattern, *reports = plain(terms)
        parts = split_host_pattern(pattern if isinstance(pattern, list) else str(pattern))
        variables = variables or {}
        only_looking = any(context.CLIARGS.get(name) for name in ("syntax", "listtasks", "listtags", "listhosts"))
        problem = None if only_looking else self._problem(parts, variables["groups"])
        if not problem:
            return list(parts)
        try:
            if reports and not context.CLIARGS.get("check"):
                self._discard(reports, variables.get("ansible_inventory_sources") or [])
        except BeamError as error:
            problem += f" {error.message}"
        raise AnsibleLookupError(f"{problem} Correct target, the inventory (-i) or --limit.")

    def _problem(self, parts: list[str], groups: t.Mapping[str, list[str]]) -> str | None:
        inventory = InventoryManager(self._loader, parse=False)
        for group, hosts in groups.items():
            inventory.add_group(group)
            for host in hosts:
                inventory.add_host(host, group=group)
        for part in parts:
            # A group that is empty is no typing mistake.
            if (
                not part.startswith("!")
                and part.lstrip("&") not in groups
                and not inventory.get_hosts(part.lstrip("&"))
            ):
                return f"No host or group matches {part.lstrip('&')}."
        limit = context.CLIARGS.get("subset")
        inventory.subset(limit)
        if parts and inventory.get_hosts(parts):
            return None
        return f"No host matches {','.join(parts) or 'an empty target'}{f' within --limit {limit}' if limit else ''}."

    def _discard(self, names: list[str], sources: list[str]) -> None:
        """With no host, the variables are those of the group `all` and of the command line."""
        inventory = InventoryManager(self._loader, sources)
        variables = VariableManager(self._loader, inventory).get_vars(host=inventory.get_host("localhost"))
        for name in names:
            try:
                value = Templar(self._loader, variables).template(variables.get(name))
            except AnsibleError:  # It depends on a host.
                continue
            _reports.discard(_reports.path_of(plain(value), name))
