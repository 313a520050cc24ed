"""The feature `bundling`: whether a release that includes this runtime's ERTS has crypto.

`mix release` and `rebar3 release` copy the emulator and the applications, and nothing that lies beside them.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import typing as t
from pathlib import Path

from ..._core.manifest import VmReport
from ..._host.supervisor import capture
from .probe import refuse_interrupted

_APPLICATIONS = ("kernel", "stdlib", "crypto")
_PROGRAM = """
    <<_:32/binary>> = crypto:hash(sha256, <<>>),
    case file:read_file("/proc/self/maps") of {ok, Maps} -> io:put_chars(Maps); _ -> ok end,
    io:format("~nbundle_works~n"),
    halt()."""


def can_be_bundled(prefix: Path, report: VmReport, timeout: float, flags: t.Sequence[str], near: Path) -> bool:
    """Copy what a release would, and run the copy. It goes below `near` if the temporary directory is noexec."""
    root, erts = Path(report["root"]), f"erts-{report['erts']}"
    noexec = os.statvfs(tempfile.gettempdir()).f_flag & getattr(os, "ST_NOEXEC", 0)
    with tempfile.TemporaryDirectory(prefix=".erlmcp-", dir=near if noexec else None) as release:
        parts = [root / erts / "bin"]
        for application in _APPLICATIONS:
            parts += [*root.glob(f"lib/{application}-*/ebin"), *root.glob(f"lib/{application}-*/priv")]
        for part in parts:
            shutil.copytree(part, release / part.relative_to(root), ignore_dangling_symlinks=True)
        shutil.copy(root / "bin/no_dot_erlang.boot", release)
        bindir = f"{release}/{erts}/bin"
        env = {"ROOTDIR": release, "BINDIR": bindir, "EMU": "beam", "PROGNAME": "erl", "HOME": release}
        env.update(PATH=os.defpath, ERL_CRASH_DUMP_SECONDS="0")
        argv = [f"{bindir}/erlexec", *flags, "+S", "1:1", "+Q", "1024", "+fnu", "-noinput"]
        ended = capture([*argv, "-boot", f"{release}/no_dot_erlang", "-eval", _PROGRAM], env, timeout, release)
    if "\nbundle_works\n" not in ended.output:
        refuse_interrupted(ended, f"The copy of {prefix}", timeout)
        return False
    return f" {prefix}/" not in ended.output  # A library that it loads from here would be missing on another host.
