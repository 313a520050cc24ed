# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
name: otp_advisories
short_description: List the advisories that affect a version of Erlang/OTP
version_added: 1.1.0
author: The erlmcp.beam maintainers (!UNKNOWN)
description:
  - Gives the open advisories of a release, worst first. Use C(query), which always gives a list.
  - The sources are read once for the whole run. Stale data is a warning.
  - An empty list is never given for a version that the data does not cover; that is an error. If such a version has
    known advisories, they are given with a warning that there may be more.
  - It knows nothing of a distribution's backports. The playbook C(erlmcp.beam.audit) does.
requirements:
  - requests, on the controller, for C(https://) sources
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
    description: A PEM file on the controller with the CA certificates to trust.
    type: path
    vars:
      - name: otp_ca_path
"""

EXAMPLES = r"""
- name: Show what the role's default is exposed to
  ansible.builtin.debug:
    msg: "{{ query('erlmcp.beam.otp_advisories', '28.3.1') | map(attribute='id') }}"

- name: Refuse a version with a critical advisory, with no use of the network
  ansible.builtin.assert:
    that: advisories | selectattr('score') | selectattr('score', '>=', 9) | length == 0
  vars:
    advisories: "{{ query('erlmcp.beam.otp_advisories', '28.5.0.4', sources=['shipped'], without=['ssh']) }}"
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

from ..module_utils._host.errors import BeamError
from ..module_utils._otp.model.versions import exact
from ..plugin_utils._audit import sources
from ..plugin_utils._audit.matching import Matcher, Subject
from ..plugin_utils._audit.settings import source_list
from ..plugin_utils._compat import require_supported_ansible, templated


class LookupModule(LookupBase):
    def run(self, terms: list[t.Any], variables: dict[str, t.Any] | None = None, **kwargs: t.Any) -> list[object]:
        require_supported_ansible()
        self.set_options(var_options=variables, direct=kwargs)
        if len(terms) != 1:
            raise AnsibleLookupError(f"otp_advisories takes one version, and got {len(terms)}. Use a loop.")
        named, ca_path = (templated(self._templar, self.get_option(name)) for name in ("sources", "ca_path"))
        try:
            version = exact(terms[0])
            data = sources.gather_once(source_list(named, "sources"), ca_path or None)
        except BeamError as error:
            raise AnsibleLookupError(error.message) from None
        exposure = Matcher(data.facts).assess(Subject(version, left_out=frozenset(self.get_option("without"))))
        warnings = data.all_warnings()
        if not exposure.covered:
            uncovered = (
                f"OTP {version} is not covered by the advisory data, so it may have advisories that are not listed."
            )
            if not exposure.findings:
                raise AnsibleLookupError(f"{uncovered} {data.describe()} Check the version and the sources.")
            warnings = [*warnings, uncovered]
        if exposure.unassessed:
            warnings = [*warnings, f"Not covered for OTP {version}: {', '.join(exposure.unassessed)}."]
        for warning in warnings:
            Display().warning(warning)
        return [finding.as_result() for finding in exposure.findings]
