"""The programs in companions/bin. Each picks, when it is run, the install that was made for the OTP in use.

So a switch of OTP needs no second step, and can never leave an Elixir on a major that it was not installed for.
"""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from ..._core.system_links import COMPANIONS
from ..._host.home import Home

# Both links are resolved once: a switch while the program runs changes nothing under it.
_SCRIPT = """#!/bin/sh
# Written by erlmcp.beam; edits are overwritten.
home={home}
real() {{ CDPATH= cd -P -- "$1" 2>/dev/null && pwd -P; }}
erl=$(command -v erl) && otp=$(real "${{erl%/*}}") || otp=
case $otp in "$home"/store/*) ;; *) otp=$(real "$home/current") ;; esac
if [ -z "$otp" ]; then
  echo "{program}: no OTP is active in $home." >&2
  exit 127
fi
otp=${{otp#"$home"/store/}}
otp=${{otp%%/*}}
major=${{otp%%.*}}
if ! tree=$(real "$home/companions/{name}-otp-$major"); then
  echo "{program}: {name} is not installed for OTP $major. Run the role erlmcp.beam.otp with otp_{name}_version." >&2
  exit 127
fi
PATH=$home/store/$otp/bin:$tree/bin:$PATH
export PATH
exec "$tree/bin/{program}" "$@"
"""


def launchers(home: Home, name: str) -> dict[Path, bytes]:
    quoted = shlex.quote(str(home.root))
    return {
        home.root / "companions/bin" / program: os.fsencode(_SCRIPT.format(home=quoted, name=name, program=program))
        for program in COMPANIONS[name]
    }


def outdated(home: Home, name: str) -> dict[Path, bytes]:
    wanted = launchers(home, name)
    return {path: text for path, text in wanted.items() if not os.access(path, os.X_OK) or path.read_bytes() != text}
