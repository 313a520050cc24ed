"""Ansible's own argument validator, for values that the controller reads itself."""

from __future__ import annotations

import typing as t

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ..module_utils._core.errors import BeamError, Code
from ..module_utils._host.arguments import Option, Params


def validated(spec: t.Mapping[str, Option], values: t.Mapping[str, object]) -> Params:
    """The values as a module would get them. None counts as unset."""
    result = ArgumentSpecValidator(dict(spec)).validate({name: one for name, one in values.items() if one is not None})
    if result.error_messages:
        raise BeamError(Code.INVALID_INPUT, f"{result.error_messages[0].rstrip('.')}.", "Correct it.")
    return t.cast("Params", result.validated_parameters)
