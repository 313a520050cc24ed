"""`otp_result`."""

from __future__ import annotations

from ...module_utils._core.intent import ROLLOUT
from ...module_utils._host.change import Result
from .._play.config import Arguments
from . import companions
from .context import RoleContext

_SHOWN = ("version", "path", "tree", "method", "digest", "status", "changed")


def shown(context: RoleContext, result: Result) -> Result:
    facts = {name: result.get(name) for name in _SHOWN}
    for_rollout = {}
    if context.spec.rollout:
        for_rollout = {"consent": consent(context), "in_place": result.get("in_place", False)}
    return {**facts, **for_rollout, "ansible_facts": {"otp_result": facts}}


def failed(version: str | None, cause: Result) -> Result:
    return {**dict.fromkeys(_SHOWN), "version": version, "status": "failed", "changed": False, **cause, "failed": True}


def consent(context: RoleContext, companions_done: bool = False) -> Arguments:
    """What the user has allowed and left unset, and what must come before the switch."""
    spec = context.spec
    # Elixir and rebar3 come before the switch, so that failing to get them leaves the old runtime active.
    first = [] if companions_done else [companion.name for companion in companions.wanted(context)]
    return {
        "allow_downgrade": spec.allow_downgrade,
        "allow_incompatible": spec.allow_incompatible,
        "defaulted": spec.defaulted,
        "locked": spec.is_locked,
        "activate_after": [*first, ROLLOUT] if spec.rollout else first,
    }
