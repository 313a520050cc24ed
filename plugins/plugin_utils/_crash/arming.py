"""Carries a crash test to the modules of a play, wherever they run and whoever they become.

No callback is told of the modules that an action runs, so this wraps the method that runs them. A remote host counts
in a journal of its own, which is copied to the controller's after each of our modules.
"""

from __future__ import annotations

import functools
import os
import typing as t

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase

from ...module_utils._host import crash
from .hosts import remote_journal, remote_mark

_PASSED_ON = ("FIRST_PHASE", "FIRST_CRASH_TARGET", "FIRST_CRASH_HOST", "FIRST_WORK_DIR", crash.HOST, crash.FAULT)


def arm_modules() -> None:
    plain = ActionBase._execute_module

    @functools.wraps(plain)
    def armed(action: ActionBase, module_name: str | None = None, *args: t.Any, **options: t.Any) -> t.Any:
        task, remote = action._task, _remote_journal(action)
        before = task.environment
        task.environment = [*(before if isinstance(before, list) else [before]), _environment(remote)]
        try:
            return plain(action, module_name, *args, **options)
        finally:
            task.environment = before
            names = (module_name or "", task.resolved_action or "")
            if remote and any(name.startswith("erlmcp.beam.") or name.endswith("async_status") for name in names):
                _collect(action, remote)

    ActionBase._execute_module = armed


def _remote_journal(action: ActionBase) -> str | None:
    if action._connection.transport == "local":
        return None
    route = f"{os.environ[crash.HOST]} {action._task.delegate_to}"
    return remote_journal(remote_mark(os.environ[crash.JOURNAL]), remote_mark(route)[:8])


def _environment(remote: str | None) -> dict[str, str]:
    settings = {name: os.environ[name] for name in (*_PASSED_ON, crash.JOURNAL) if name in os.environ}
    if not remote:
        return settings
    with crash.journal() as (entries, _append):
        offset = sum(entry.host == settings[crash.HOST] and entry.origin != remote for entry in entries)
        if any(entry.fired for entry in entries):
            settings.pop("FIRST_CRASH_TARGET", None)
    mark = remote_mark(settings[crash.JOURNAL])
    return {**settings, crash.JOURNAL: remote, crash.OFFSET: str(offset), crash.REMOTE: mark}


def _collect(action: ActionBase, remote: str) -> None:
    try:
        text = action._low_level_execute_command(f"cat {remote}", sudoable=False)["stdout"]
    except AnsibleConnectionFailure:
        return  # The next module's turn brings these points too.
    with crash.journal() as (entries, append):
        fresh = crash.parse_journal(text)[sum(entry.origin == remote for entry in entries) :]
        for entry in fresh:
            append(entry._replace(origin=remote))
    if os.environ.get(crash.FAULT) in crash.FATAL and any(entry.fired for entry in fresh):
        crash.strike()
