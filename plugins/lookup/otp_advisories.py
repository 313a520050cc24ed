# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
name: otp_advisories
short_description: List the advisories that affect a version of Erlang/OTP
version_added: 1.1.0
author: The erlmcp.beam maintainers (!UNKNOWN)
description:
  - Gives the open advisories of a release, worst first. Use C(query), which always gives a list.
  - The sources are read once for the whole run. Data that is older than O(max_age) is an error.
  - An empty list is never given for a version that the data does not cover in full; that is an error. If such a
    version has known advisories, they are given with a warning that there may be more.
  - It knows nothing of a distribution's backports. The playbook C(erlmcp.beam.audit) does.
options:
  _terms:
    description: One exact version.
    type: list
    elements: raw
    required: true
  sources:
    description:
      - C(https://) feeds, files or directories on the controller, or V(shipped) for the collection's own table.
      - The default is the live feeds of Erlang/OTP and the EEF, or the shipped table if they cannot be reached.
    type: raw
    vars:
      - name: otp_audit_sources
  without:
    description: Applications that the runtime lacks.
    type: list
    elements: str
    default: []
  ca_path:
    description:
      - A PEM file on the controller with the CA certificates to trust.
      - The default is C(otp_ca_path), if the controller has that file too.
    type: path
    vars:
      - name: otp_controller_ca_path
  max_age:
    description:
      - The age in days beyond which the data is an error, or V(never).
      - Unless this is set, a feed that has been out of reach for over 3 days is an error too.
    type: raw
    default: 30
    vars:
      - name: otp_audit_max_age
    version_added: 2.0.0
"""

EXAMPLES = r"""
- name: Show what the role's default is exposed to
  ansible.builtin.debug:
    msg: "{{ query('erlmcp.beam.otp_advisories', '27.3.4.20') | map(attribute='id') }}"

- name: Refuse a version with a critical advisory, with no use of the network
  ansible.builtin.assert:
    that: advisories | selectattr('score') | selectattr('score', '>=', 9) | length == 0
  vars:
    otp_audit_max_age: never # The shipped table is as old as the collection.
    advisories: "{{ query('erlmcp.beam.otp_advisories', '27.3.4.20', sources=['shipped'], without=['ssh']) }}"
"""

RETURN = r"""
_raw:
  description: One entry for each advisory.
  type: list
  elements: dict
  contains:
    id:
      description: Such as C(CVE-2025-32433).
      type: str
    application:
      description: The affected application, or the first of them. Null if the source names none.
      type: str
    applications:
      description: All the affected applications.
      type: list
      elements: str
    score:
      description: The CVSS base score. Null if no source has one.
      type: float
    fixed_in:
      description: The lowest later release that has the fix. Null if none is known.
      type: str
    url:
      description: Where to read about it.
      type: str
"""

import typing as t

from ansible.errors import AnsibleLookupError
from ansible.plugins.lookup import LookupBase
from ansible.utils.display import Display

from ..module_utils._core.errors import BeamError
from ..module_utils._core.versions import exact
from ..plugin_utils._audit import sources
from ..plugin_utils._audit.matching import Matcher, Subject
from ..plugin_utils._audit.settings import age_limits, source_list
from ..plugin_utils._compat import require_supported_ansible, templated
from ..plugin_utils._play.config import controller_ca


class LookupModule(LookupBase):
    def run(self, terms: list[t.Any], variables: dict[str, t.Any] | None = None, **kwargs: t.Any) -> list[object]:
        require_supported_ansible()
        self.set_options(var_options=variables, direct=kwargs)
        if len(terms) != 1:
            raise AnsibleLookupError(f"otp_advisories takes one version, and got {len(terms)}. Use a loop.")
        named, ca_path, age = (
            templated(self._templar, self.get_option(one)) for one in ("sources", "ca_path", "max_age")
        )
        hosts_ca = templated(self._templar, (variables or {}).get("otp_ca_path"))
        is_age_set = "max_age" in kwargs or "otp_audit_max_age" in (variables or {})
        try:
            version, limits = exact(terms[0]), age_limits(age if is_age_set else None)
            data = sources.gather_once(source_list(named, "sources"), controller_ca(ca_path, hosts_ca))
        except BeamError as error:
            raise AnsibleLookupError(error.message) from None
        if stale := data.staleness(*limits):
            raise AnsibleLookupError(stale)
        exposure = Matcher(data.facts).assess(Subject(version, left_out=frozenset(self.get_option("without"))))
        doubts = []
        if not exposure.covered:
            doubts.append(f"OTP {version} is not covered by the advisory data, so it may have unlisted advisories.")
        if exposure.unassessed:
            doubts.append(f"Not covered for OTP {version}: {', '.join(exposure.unassessed)}.")
        if doubts and not exposure.findings:
            raise AnsibleLookupError(f"{doubts[0]} {data.describe()} Check the version and the sources.")
        for warning in [*data.warnings, *doubts]:
            Display().warning(warning)
        return [finding.as_result() for finding in exposure.findings]
