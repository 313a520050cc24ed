"""Which of a play's handlers a notification means, by the rules that Ansible documents."""

from __future__ import annotations

import typing as t

import jinja2
from ansible.errors import AnsibleError
from ansible.template import Templar

_ABOUT_THE_HOST = ("ansible_", "inventory_hostname", "group_names", "groups")


class HandlerId(t.NamedTuple):
    name: str
    path: str

    @classmethod
    def of(cls, handler: t.Any) -> HandlerId:
        return cls(str(handler.get_name()), handler.get_path())


def handlers_for(notification: str, play: t.Any, blocks: t.Sequence[t.Any] | None = None) -> list[t.Any]:
    """The last handler of that name, and all that listen to it. By default, among those that the play has by now."""
    latest_first = [handler for block in reversed(blocks or play.handlers) for handler in block.block]
    named = next((handler for handler in latest_first if notification in _names(handler, play)), None)
    listeners: dict[object, t.Any] = {}
    for handler in latest_first:
        topics = getattr(handler, "listen", None) or ()
        if notification in ([topics] if isinstance(topics, str) else topics):
            listeners.setdefault(_own_name(handler, play) or handler, handler)
    return [*([named] if named else []), *(handler for handler in listeners.values() if handler is not named)]


def is_about_the_host(conditions: t.Iterable[object]) -> bool:
    """Whether conditions read only facts and groups, and so would have skipped a handler in the earlier run too."""
    try:
        trees = [jinja2.Environment().parse(f"{{{{ {condition} }}}}") for condition in conditions]
    except jinja2.TemplateError:
        return False
    return all(name.name.startswith(_ABOUT_THE_HOST) for tree in trees for name in tree.find_all(jinja2.nodes.Name))


def _names(handler: t.Any, play: t.Any) -> list[str]:
    if not (own := _own_name(handler, play)):
        return []
    with_role = (str(handler.get_name(include_role_fqcn=qualified)) for qualified in (True, False))
    return [own, *(name.removesuffix(handler.name) + own for name in with_role)]


def _own_name(handler: t.Any, play: t.Any) -> str:
    """Rendered as Ansible does when it looks for a handler: with the handler's own variables, and no host's."""
    if not hasattr(handler, "listen") or not handler.name:  # A block within a block has no handler to notify.
        return ""
    if handler.cached_name or "{" not in handler.name:
        return str(handler.name)
    variables = play.get_variable_manager().get_vars(play=play, task=handler)
    try:
        return str(Templar(loader=play.get_loader(), variables=variables).template(handler.name))
    except AnsibleError:
        return str(handler.name)
