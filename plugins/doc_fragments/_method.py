# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: documentation of the option `method`, made from the registry."""

import json

from ..module_utils._otp.methods.registry import METHODS, SOURCE

_OPTION = {
    "description": "Where the build comes from. Only V(cache) can honour build options.",
    "type": "str",
    "required": True,
    "choices": {name: summary for name, summary in METHODS.items() if name != SOURCE},
}


class ModuleDocFragment:
    DOCUMENTATION: str = json.dumps({"options": {"method": _OPTION}})
