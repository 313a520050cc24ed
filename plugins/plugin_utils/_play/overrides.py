"""What the playbooks `lock` and `patch` tell the roles in place of a host's variables.

Variables cannot carry that: extra variables outrank all that a playbook can set, and Ansible may evaluate a template
in a text that came from a host. The roles look here only while the variable __otp_overridden is set.
"""

from __future__ import annotations

import typing as t
from dataclasses import dataclass

from .shared import SharedState, run_dir

# These are not variables.
PATCH_TEXTS = "patch_texts"
REVISION = "revision"  # of the package to install
MEMBERS = "members"  # the hosts of a rollout, where one play has several
LOCKED = "locked"  # a LockedRuntime

# With these the role installs beside what is there, and changes nothing that is in use.
NO_COMPANIONS = {"otp_rebar3_version": None, "otp_elixir_version": None, "otp_elixir_from_version_file": False}
ONLY_OBTAIN = {**NO_COMPANIONS, "otp_activate": False, "otp_provide_packages": None, "otp_keep": None}


@dataclass
class _Overrides:
    values: t.Mapping[str, t.Any]


def save(host: str, values: t.Mapping[str, object]) -> None:
    _shared().save(host, _Overrides(values))


def of(task_vars: t.Mapping[str, t.Any]) -> t.Mapping[str, t.Any]:
    found = task_vars.get("__otp_overridden") and _shared().read(_Overrides, str(task_vars["inventory_hostname"]))
    return found.values if found else {}


def reader(overrides: t.Mapping[str, object], value_of: t.Callable[[str], object]) -> t.Callable[[str], object]:
    return lambda name: overrides[name] if name in overrides else value_of(name)


def _shared() -> SharedState:
    return SharedState(run_dir() / "overrides")
