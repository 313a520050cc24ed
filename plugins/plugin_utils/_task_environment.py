"""Lets a callback have code run in a task's worker: after `when`, before the action, and once for each loop item.

That is when Ansible templates the task's `environment`, so the code is a lookup that returns a dictionary.
"""

from __future__ import annotations

import typing as t

from ._compat import as_template


def entries_of(task: t.Any) -> list[t.Any]:
    if isinstance(task.environment, list):
        return task.environment
    return [task.environment] if task.environment else []


def add_lookup(task: t.Any, call: str, *, first: bool = False) -> None:
    """`call` is the text between the braces. Hosts share a task, so it is added once."""
    own, template = entries_of(task), as_template(f"{{{{ {call} }}}}")
    if template not in own:
        task.environment = [template, *own] if first else [*own, template]
