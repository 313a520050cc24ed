# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
name: otp_version
short_description: Compare Erlang/OTP versions
version_added: 1.0.0
author: The erlmcp.beam maintainers (!UNKNOWN)
description:
  - Orders versions as OTP numbers them, so C(28.0-rc1 < 28.0 < 28.0.1 < 28.0.1.1 < 28.9 < 28.10).
  - Against a range, only the range's own numbers count. C(28.3.1) equals V(28.x), and is below V(29).
  - A release candidate is in no range, and is below the releases that it leads to.
positional: other, operator
options:
  _input:
    description: An exact version, in quotes.
    type: str
    required: true
  other:
    description: The version to compare with, or a range such as V(28), V(28.x) or V(28.3.x).
    type: str
    required: true
  operator:
    description: The comparison.
    type: str
    default: "=="
    choices: ["==", "=", eq, "!=", "<>", ne, "<", lt, "<=", le, ">", gt, ">=", ge]
"""

EXAMPLES = r"""
- name: Insist on a release that has the fix
  ansible.builtin.assert:
    that: otp_result.version is erlmcp.beam.otp_version('27.3.3', '>=')

- name: Say so on any release of OTP 28
  ansible.builtin.debug:
    msg: This host runs OTP 28.
  when: otp_result.version is erlmcp.beam.otp_version('28.x')
"""

RETURN = r"""
_value:
  description: Whether the comparison holds.
  type: bool
"""

import typing as t

from ansible.errors import AnsibleError

from ..module_utils._core.errors import BeamError, Code
from ..module_utils._core.versions import Wanted, exact, sort_key

# The outcomes (below, equal, above) for which each operator holds.
_HOLDS_FOR = {
    name: outcomes
    for names, outcomes in {
        "== = eq": (0,),
        "!= <> ne": (-1, 1),
        "< lt": (-1,),
        "<= le": (-1, 0),
        "> gt": (1,),
        ">= ge": (0, 1),
    }.items()
    for name in names.split()
}


def otp_version(value: object, other: object, operator: str = "==") -> bool:
    if operator not in _HOLDS_FOR:
        raise AnsibleError(f"{operator!r} is not a comparison. Use one of: {' '.join(_HOLDS_FOR)}")
    try:
        return _compare(exact(value), Wanted.parse(other)) in _HOLDS_FOR[operator]
    except BeamError as error:
        raise AnsibleError(error.message) from None


def _compare(version: str, other: Wanted) -> int:
    if not other.exact and not other.prefix:
        raise BeamError(
            Code.INVALID_VERSION, "latest cannot be compared.", "The lookup erlmcp.beam.otp_release resolves it."
        )
    if other.accepts(version):
        return 0
    lowest = other.exact or exact(".".join(map(str, (*other.prefix, 0))))
    return -1 if sort_key(version) < sort_key(lowest) else 1


class TestModule:
    def tests(self) -> dict[str, t.Callable[..., bool]]:
        return {"otp_version": otp_version}
