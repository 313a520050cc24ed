"""Starting a host's turn, which is a detached job there, and polling it to its end."""

from __future__ import annotations

import secrets

from ...module_utils._host.change import Result
from .._remote import Remote, until_it_lives
from .config import RolloutConfig

MODULE = "_otp_rollout_host"


def take(remote: Remote, config: RolloutConfig, step: str, **more: object) -> Result:
    """Return the turn's result. A turn that a reboot or a kill has interrupted is started again, and goes on."""
    arguments = {**config.arguments(), "step": step, "request": secrets.token_hex(8), **more}
    return until_it_lives(lambda: remote.finish(MODULE, arguments))
