"""Host patterns. A host's name may have a space or a colon, at which Ansible would split it, so it is no pattern."""

from __future__ import annotations

import re
import typing as t

from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager, split_host_pattern

from ...module_utils._core.errors import BeamError, Code


class _InPlay(t.Protocol):
    @property
    def play(self) -> t.Any: ...


def hosts_named(remote: _InPlay, pattern: object) -> list[str]:
    """Return all the hosts that a pattern, or a list of patterns, names, whatever --limit and `serial` say."""
    return hosts_in(remote.play.get_variable_manager()._inventory, pattern)


def hosts_in(inventory: InventoryManager, pattern: object, within_limit: bool = False) -> list[str]:
    parts = parts_of(inventory, pattern)
    try:
        # As one text, it cannot meet the cached answer for a shorter pattern with a limit.
        found = inventory.get_hosts(f"{','.join(parts)},", not within_limit, ignore_restrictions=True) if parts else []
    except AnsibleError as error:
        raise BeamError(Code.INVALID_INPUT, f"{','.join(parts)} is not a valid host pattern. {error.message}") from None
    return [str(host.name) for host in found]


def parts_of(inventory: InventoryManager, pattern: object) -> list[str]:
    """Split a pattern, or a list of patterns, as Ansible does. The whole name of a host stays whole."""
    items = map(str, pattern if isinstance(pattern, list) else [pattern])
    found = ([_exactly(one)] if one in inventory.hosts else split_host_pattern(one) for one in items)
    return [str(part) for parts in found for part in parts]


def joined(parts: t.Sequence[str]) -> str:
    """Return a text that Ansible splits into these parts. With a comma in it, only commas divide it."""
    text = ",".join(parts)
    return text if split_host_pattern(text) == list(parts) else f"{text},"


def naming(hosts: t.Iterable[str]) -> str:
    """Return a pattern, as for --limit, that names these hosts and no others."""
    return joined([_exactly(name) for name in hosts])


def _exactly(name: str) -> str:
    """Ansible takes a part that is a host's name for that host. A name that cannot be a part needs a regex."""
    if "," not in name and name == name.strip() and not name.startswith(("!", "&", "@")):
        return name
    return "~" + re.sub(r"\W", lambda found: f"\\U{ord(found[0]):08x}", name) + r"\Z"
