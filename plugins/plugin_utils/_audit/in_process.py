"""Reading the controller's own machine without starting a module."""

from __future__ import annotations

import functools
import json
import sys

from ansible import constants

from ...module_utils._core.errors import explain
from ...module_utils._host.arguments import Option
from ...module_utils._host.change import Result
from ...module_utils._host.home import Home
from ...module_utils._otp.inspection import info
from .._play.config import validated
from .._remote import Remote
from .survey import OtpInfo

_OPTIONS: dict[str, Option] = {
    "home": {"type": "path"},
    "paths": {"type": "list", "elements": "path"},
    "hashes": {"type": "bool"},
}


def otp_info_for(remote: Remote) -> OtpInfo | None:
    """Return what stands in for the module otp_info, if the module would see just what this process sees.

    That is so when a CI job audits the release that it has built. To pack the module and start another Python takes
    ten times as long as its work. `patch` does without this, since every night would pay for importing the code.
    """
    connection, has_environment = remote.action._connection, any(remote.action._task.environment or ())
    is_here = connection.transport == "local" and not connection.become and not has_environment
    interpreter = remote.variable("ansible_python_interpreter") or constants.INTERPRETER_PYTHON
    # An interpreter that the user has named may be a script that enters a chroot.
    has_our_view = interpreter == sys.executable or str(interpreter).startswith("auto")
    return functools.partial(_otp_info, remote) if is_here and has_our_view else None


def _otp_info(remote: Remote, **options: object) -> Result:
    checked = validated(_OPTIONS, {name: options.get(name) for name in _OPTIONS})
    try:
        result: Result = json.loads(json.dumps(info.answer(Home.at(checked["home"]), {**options, **checked})))
    except Exception as error:  # As in a module, so that the host counts as not read.
        raise explain(error) from None
    remote.warnings += result.pop("warnings")
    return result
