#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _otp_check
short_description: Tell whether an install has nothing to do (private)
version_added: 2.0.0
author: The erlmcp.beam maintainers (!UNKNOWN)
description:
  - Private to the role C(erlmcp.beam.otp). It may change in any release.
  - It only reads, and starts no VM. Whatever it cannot tell from that is left to M(erlmcp.beam.otp_attempt).
extends_documentation_fragment:
  - erlmcp.beam._otp
  - erlmcp.beam._otp.shells
options:
  home:
    description: The directory that holds the installs.
    type: path
  version:
    description: A version or a range.
    type: str
    required: true
  options:
    description: All that makes the build differ from the default one.
    type: dict
    default: {}
  source:
    description: The source that it must have been compiled from, if the user cares.
    type: str
    default: ""
  takes_binaries:
    description: Whether somebody else's build will do.
    type: bool
    default: true
  recompiles:
    description: Whether the patches or options change Erlang code.
    type: bool
    default: false
  applications:
    description: Those that must work.
    type: list
    elements: str
    default: []
  require:
    description: Features that the runtime must have shown.
    type: list
    elements: str
    default: []
  activate:
    description: Whether it must be the active one.
    type: bool
    default: true
  digests:
    description: With a lock file, pairs of a platform and the digest that it must have there.
    type: list
    elements: list
  keep:
    description: As C(otp_keep).
    type: int
  leaves_lock:
    description: Whether C(otp_lock_file) is set to an empty value.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Use the role, and not this module
  ansible.builtin.include_role:
    name: erlmcp.beam.otp
"""

RETURN = r"""
active:
  description: The active version.
  returned: success
  type: str
platform:
  description: The host's platform.
  returned: success
  type: dict
tree:
  description: The install's directory. The result then also describes it.
  returned: when there is nothing to do
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._core.check import Check
from ..module_utils._core.errors import explain
from ..module_utils._core.home import ReadOnlyHome
from ..module_utils._core.system_links import LinkDirectories
from ..module_utils._core.tree import Match
from ..module_utils._core.versions import Wanted


def _act(module: AnsibleModule) -> dict[str, object]:
    params = module.params
    return Check(
        home=ReadOnlyHome.at(params["home"], params["cache_dir"], params["build_dir"]),
        match=Match(Wanted.parse(params["version"]), params["options"], params["source"], params["takes_binaries"]),
        activate=params["activate"],
        directories=LinkDirectories(params["link_dir"], params["profile_dir"]),
        recompiles=params["recompiles"],
        applications=params["applications"],
        features=params["require"],
        digests=None if params["digests"] is None else dict(params["digests"]),
        keep=params["keep"],
        leaves_lock=params["leaves_lock"],
    ).run()


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **{name: {"type": "path"} for name in ("home", "cache_dir", "build_dir", "link_dir", "profile_dir")},
            "version": {"type": "str", "required": True},
            "options": {"type": "dict", "default": {}},
            "source": {"type": "str", "default": ""},
            "takes_binaries": {"type": "bool", "default": True},
            "recompiles": {"type": "bool", "default": False},
            "applications": {"type": "list", "elements": "str", "default": []},
            "require": {"type": "list", "elements": "str", "default": []},
            "activate": {"type": "bool", "default": True},
            "digests": {"type": "list", "elements": "list"},
            "keep": {"type": "int"},
            "leaves_lock": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    # Not _module.run(), which would ship the code that writes.
    try:
        result = _act(module)
    except Exception as error:
        module.fail_json(**explain(error).as_result())
    module.exit_json(changed=False, **result)


if __name__ == "__main__":
    main()
