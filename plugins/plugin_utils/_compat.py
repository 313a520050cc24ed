"""All that differs between the releases of ansible-core that we support. Release 2.19 is the dividing line.

Before it, a template gives text, whatever the type of its expression; any text may be a template unless it is marked
as unsafe; and a callback reads a result through attributes with a leading underscore.
"""

from __future__ import annotations

import collections
import re
import typing as t

from ansible import release, template
from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader

from ..module_utils._core.versions import numbers

OLDEST = (2, 16)
_RUNNING = numbers(release.__version__)[:2]
_KEEPS_TYPES = _RUNNING >= (2, 19)
_ONE_EXPRESSION = re.compile(r"\{\{-?((?:(?!\{\{|\}\}).)*?)-?\}\}\n?", re.DOTALL)
_LONGEST_CHAIN = 20  # of variables that only name another; Ansible reports a loop


class TaskResult(t.NamedTuple):
    """What a callback is told when a task, or an item of its loop, has ended on a host."""

    host: t.Any
    task: t.Any  # with its keywords templated
    values: t.Mapping[str, t.Any]
    changed: bool

    @classmethod
    def of(cls, result: t.Any) -> TaskResult:
        if _KEEPS_TYPES:
            return cls(result.host, result.task, result.result, result.is_changed())
        return cls(result._host, result._task, result._result, result.is_changed())


def require_supported_ansible() -> None:
    """Each plugin calls this first, since Ansible itself only warns about `requires_ansible`."""
    if _RUNNING < OLDEST:
        oldest = ".".join(map(str, OLDEST))
        raise AnsibleError(
            f"erlmcp.beam needs ansible-core {oldest} or later and this is {release.__version__}, so with Python 3.10 "
            f"or later run: pip install --upgrade 'ansible-core>={oldest}'"
        )


def as_template(text: str) -> str:
    """Mark text that we wrote as a template that Ansible may evaluate."""
    return template.trust_as_template(text) if _KEEPS_TYPES else text


def load_templates(path: str) -> t.Any:
    """Read a YAML file whose texts may be templates, as those of a playbook are."""
    return DataLoader().load_from_file(path, **({"trusted_as_template": True} if _KEEPS_TYPES else {}))


def templated(templar: t.Any, value: object) -> t.Any:
    """Evaluate the templates in a value. One that is a single expression gives that expression's own type.

    The type matters: the YAML number 28.10 must be refused as a version, and not pass as the text "28.1".
    """
    return templar.template(value) if _KEEPS_TYPES else plain(_with_types(templar, value, _LONGEST_CHAIN))


def plain(value: t.Any) -> t.Any:
    """Remove the mark of unsafe text, on which pathlib fails before 2.19. Never template the result."""
    if _KEEPS_TYPES:
        return value
    if isinstance(value, str):
        return str.__str__(value)  # str() would keep the mark.
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return plain(value.data) if getattr(value, "__ENCRYPTED__", False) is True else value


def _with_types(templar: t.Any, value: object, steps_left: int) -> object:
    if isinstance(value, dict):
        return {key: _with_types(templar, item, steps_left) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_types(templar, item, steps_left) for item in value]
    found = _ONE_EXPRESSION.fullmatch(value) if isinstance(value, str) and not hasattr(value, "__UNSAFE__") else None
    if not found:
        return templar.template(value)
    expression, variables = found[1].strip(), templar.available_variables
    if expression in variables and steps_left:
        return _with_types(templar, variables[expression], steps_left - 1)
    values: list[object] = []

    def keep(result: object) -> object:
        values.append(result)
        return result  # So that Ansible still reports an undefined one.

    with templar.set_temporary_context(available_variables=collections.ChainMap({"__keep": keep}, variables)):
        templar.template(f"{{{{ __keep(({expression})) }}}}")
    return values[0]
