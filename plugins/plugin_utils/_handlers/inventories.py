"""Whether an entry of the journal is for this very host. Staging and production may both have a `web1`.

A host has two marks, and an entry that has either is for it. Both cover the way to reach the host, with the
controller's SSH options. One adds the inventory's path, and so outlasts edits. The other adds all that the inventory
says of the host, and so outlasts a move.
"""

from __future__ import annotations

import os
import typing as t

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.inventory.helpers import get_group_vars, sort_groups
from ansible.plugins.loader import connection_loader
from ansible.template import Templar
from ansible.vars.plugins import get_vars_from_inventory_sources

from .._secrets import is_secret_name
from .journal import Notification, mark_of

_ROUTE = ("connection", "host", "ssh_host", "port", "ssh_port", "ssh_common_args", "ssh_extra_args")


def marks_of(host: t.Any, play: t.Any, key_of: t.Callable[[str], str]) -> tuple[str, str]:
    manager, loader = play.get_variable_manager(), play.get_loader()
    variables, sources = manager.get_vars(host=host), manager._inventory._sources
    templar = Templar(loader=loader, variables=variables)
    route = [*(_rendered(templar, variables.get(f"ansible_{name}")) for name in _ROUTE), *_ssh_options()]

    own_source = host.vars.get("inventory_file")  # A host that a task has added has none.
    paths = [key_of(each) if os.path.exists(each) else each for each in ([own_source] if own_source else sources)]
    said = {**get_group_vars(host.get_groups()), **host.get_vars()}
    said.update(get_vars_from_inventory_sources(loader, sources, [*sort_groups(host.get_groups()), host], "task"))
    kept = [name for name in said if name not in ("inventory_file", "inventory_dir") and not is_secret_name(name)]
    return mark_of(route, paths), mark_of(route, [(name, said[name]) for name in sorted(kept, key=str)])


def is_for(notification: Notification, marks: t.Iterable[str]) -> bool:
    """An entry of 1.1.0 has no marks, and goes by the host's name alone."""
    written = notification.origin.host_marks
    return not written or not set(written).isdisjoint(marks)


def _ssh_options() -> list[object]:
    """Two inventories may be alike in all but the `-F` file that gives their hosts' addresses."""
    connection_loader.get("ssh", class_only=True)  # Loading it defines its settings.
    return [
        context.CLIARGS.get(name) or constants.config.get_config_value(name, None, "connection", "ssh")
        for name in ("ssh_args", "ssh_common_args", "ssh_extra_args")
    ]


def _rendered(templar: t.Any, value: object) -> str:
    try:
        return str(templar.template(value))
    except AnsibleError:
        return str(value)
