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
    description: The name of the stage.
    type: list
    elements: str
    required: true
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
        return state.hosts_in(state.Stage(str(terms[0])))
