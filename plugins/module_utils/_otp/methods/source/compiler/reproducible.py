"""Keeping the build directory out of what a build installs, so that the same source gives the same files anywhere."""

from __future__ import annotations

import re
from pathlib import Path

from ....model.options import BuildOptions

_DETERMINISTIC = "--enable-deterministic-build"
# The script runs in erts/emulator, so this relative path still leads to the top of the source.
_RELATIVE_ARGUMENTS = b"BEGIN { s{\\Q$ENV{ERL_TOP}\\E}{../..}g for @ARGV }\n"
_FLAGS_LINE = re.compile(rb"^#define ERTS_EMU_CMDLINE_FLAGS .*", re.M)


def configure_flags(top: Path, options: BuildOptions) -> list[str]:
    """The flag that makes the Erlang compiler record file names without their directories, if this OTP has it."""
    script = top / "erts/configure"
    is_chosen = any("able-deterministic-build" in flag for flag in options.flags)
    if is_chosen or not script.is_file() or _DETERMINISTIC.encode() not in script.read_bytes():
        return []
    return [_DETERMINISTIC]


def compiler_flags(top: Path, options: BuildOptions) -> list[str]:
    """Debug information names the directory in which each file was compiled."""
    has_symbols = options.debug_symbols or "debug" in options.emulators
    return [f"-fdebug-prefix-map={top}=."] if has_symbols else []


def hide_build_directory(top: Path) -> None:
    """Change a configured tree so that the emulator, which embeds its flags and all of config.h, does not name it."""
    for header in top.glob("erts/*/config.h"):
        header.write_bytes(_FLAGS_LINE.sub(lambda line: line[0].replace(bytes(top), b"."), header.read_bytes()))
    generator = top / "erts/emulator/utils/make_compiler_flags"
    if generator.is_file():
        generator.write_bytes(_RELATIVE_ARGUMENTS + generator.read_bytes())
