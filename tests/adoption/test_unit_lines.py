"""Which line of a user's own unit to change."""

from pathlib import Path

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.adoption import unit_lines

HOME = Path("/opt/erlmcp")
KERL, ASDF, OWN = "/srv/kerl/27.3", "/srv/app/.asdf/installs/erlang/27.3", "/usr/local/lib/erlang"


@pytest.mark.parametrize(
    ("root", "line", "change"),
    [
        (KERL, f"ExecStart={KERL}/bin/erl -setcookie secret", f"{KERL}/bin/erl to {HOME}/current/bin/erl"),
        (KERL, f'Environment="PATH={KERL}/bin:/usr/bin"', f"{KERL}/bin to {HOME}/current/bin"),
        (KERL, f"ExecStart=/bin/sh -c '. {KERL}/activate; exec erl'", f"{KERL}/activate to {HOME}/env.sh"),
        (ASDF, "PATH=/srv/app/.asdf/shims:$PATH", f"/srv/app/.asdf/shims to {HOME}/current/bin"),
        (OWN, f"ExecStart={OWN}/bin/escript a", f"{OWN}/bin/escript to {HOME}/current/bin/escript"),
        (KERL, f"# ExecStart={KERL}/bin/erl", None),
        (KERL, f"ExecStart={KERL}.1/bin/erl", None),
    ],
)
def test_the_place_and_the_path_are_named_and_never_the_line(root, line, change):
    edits = unit_lines.edits({"/etc/app.service": f"[Service]\r\n{line}\r\n"}, root, HOME)
    assert list(map(str, edits)) == ([f"In /etc/app.service, line 2, change {change}."] if change else [])
