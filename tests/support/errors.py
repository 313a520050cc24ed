"""Our errors, where a test calls the code directly."""

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError


def refused(code, function, *args, **kwargs):
    with pytest.raises(BeamError) as caught:
        function(*args, **kwargs)
    assert caught.value.code == code, caught.value.message
    return caught.value
