# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
name: _patch_hosts
short_description: Private. The hosts that have work in one play of the playbook patch
version_added: 2.0.0
author: The erlmcp.beam maintainers (!UNKNOWN)
description:
  - An earlier play of the same run has chosen them.
options:
  _terms:
    description: The names of the stages.
    type: list
    elements: str
    required: true
  for_play:
    description: Add a host that has no work, so that the playbook goes on if all the others are lost.
    type: bool
    default: false
"""

RETURN = r"""
_raw:
  description: Their names.
  type: list
  elements: str
"""

import typing as t

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._patch import state


class LookupModule(LookupBase):
    def run(self, terms: list[t.Any], variables: dict[str, t.Any] | None = None, **kwargs: t.Any) -> list[str]:
        stages = [state.Stage(str(term)) for term in terms]
        if kwargs.get("for_play"):
            return state.hosts_of_play(stages)
        return [name for stage in stages for name in state.hosts_in(stage)]
