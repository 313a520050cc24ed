# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: documentation of the build options, made from their table."""

import json

from ..module_utils._otp.model.options import TABLE


class ModuleDocFragment:
    DOCUMENTATION: str = json.dumps(
        {"options": {name: {**option.spec, "description": option.description} for name, option in TABLE.items()}}
    )
