"""The start scripts that Mix and relx write, and the lines in them that choose the boot files and the emulator. Pure.

The text is read as Latin-1, so that every byte of the rest stays as it is.
"""

from __future__ import annotations

import re
import shlex

_MIX_READS_VERSION = re.compile(
    r"""^(export )?RELEASE_VSN=.*cut -d' ' -f2 "\$RELEASE_ROOT/releases/start_erl\.data".*$""", re.M
)
_MIX_DIRECTORY = 'REL_VSN_DIR="$RELEASE_ROOT/releases/$RELEASE_VSN"'
_MIX_EMULATOR = re.compile(r"^ERTS_BIN=.*$", re.M)
_MIX_USUAL_EMULATOR = re.compile(r'ERTS_BIN=(|"\$ERTS_BIN"|"\$SCRIPT_PATH"/\.\./\.\./erts-[\w.+-]+/bin/("")?|"")')

_RELX_VERSION = re.compile(r'^REL_VSN="([\w.+-]+)"$', re.M | re.ASCII)
_RELX_DIRECTORY = 'REL_DIR="$RELEASE_ROOT_DIR/releases/$REL_VSN"'
_RELX_ERTS = '_erts_dir="$RELEASE_ROOT_DIR/erts-$ERTS_VSN"'
_RELX_BOOT_FILE = re.compile(r'\$REL_DIR(?="?/(start|no_dot_erlang|\$REL_NAME|\$BOOTFILE))')
# relx 4 has the first name for the lib directory beside ERTS, and earlier releases have the second.
_RELX_LIBRARIES = re.compile(
    r'^(SYSTEM_LIB_DIR|ERTS_LIB_DIR)="(\$\(dirname "\$ERTS_DIR"\)|\$ERTS_DIR/\.\.)/lib"$', re.M
)


def is_mix(script: str, elixir: str) -> bool:
    """Tell whether bin/<name> and the release's copy of `elixir` choose their files as Mix has written them."""
    emulators = _MIX_EMULATOR.findall(elixir)
    is_usual = bool(emulators) and all(map(_MIX_USUAL_EMULATOR.fullmatch, emulators))
    return is_usual and _MIX_DIRECTORY in script and _MIX_READS_VERSION.search(script) is not None


def elixir_on(elixir: str, erlang_root: str) -> str:
    """Return the script `elixir`, changed to start this runtime."""
    return _MIX_EMULATOR.sub(lambda _line: f"ERTS_BIN={shlex.quote(erlang_root + '/bin/')}", elixir)


def relx_libraries(script: str, version: str) -> str | None:
    """Return the boot variable for the libraries beside ERTS, or None unless relx wrote this script for the version."""
    libraries = _RELX_LIBRARIES.search(script)
    is_usual = _RELX_DIRECTORY in script and script.count(_RELX_ERTS) == 1 and _RELX_BOOT_FILE.search(script)
    if not is_usual or not libraries or _RELX_VERSION.findall(script) != [version]:
        return None
    return libraries[1] if f'-boot_var {libraries[1]} "${libraries[1]}"' in script else None


def relx_on(script: str, erts_directory: str, suffix: str) -> str:
    """Return bin/<name>, changed to start this ERTS with the boot files in releases/<version><suffix>.

    It still takes vm.args and sys.config from the release's own directory, into which it may also write them.
    """
    script = script.replace(_RELX_ERTS, f"_erts_dir={shlex.quote(erts_directory)}")
    return _RELX_BOOT_FILE.sub(lambda _name: f"${{REL_DIR}}{suffix}", script)
