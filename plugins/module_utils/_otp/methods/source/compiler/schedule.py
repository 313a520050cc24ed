"""A makefile that runs OTP's own makefiles side by side, where OTP runs them one after another.

It only gets work done early. The plain `make` still follows it, and builds whatever it missed or failed at.
"""

from __future__ import annotations

import re
from pathlib import Path

_TOP_TARGETS = ("all_bootstraps", "emulator", "bootstrap_setup", "libs")
# These need only the first compiler, so they fill the cores that the later bootstrap stages leave idle.
_EARLY = ("kernel", "mnesia", "crypto")
_SCHEDULE = """
export TARGET := {target}
BOOTSTRAP_PATH := PATH="$(ERL_TOP)/bootstrap/bin:$$PATH"
EMULATOR := $(MAKE) -C erts/emulator -f $(TARGET)/Makefile -f {emulator_rules} TYPE=opt
EARLY := {early}
LATE := {late}

everything: bootstrapped $(EARLY) $(LATE) {preloaded}
generated:
\t+$(EMULATOR) generate longest_inputs
# In OTP 29, listing its headers is also what copies some of them into place.
interface:
\tERTS_SKIP_DEPEND=false $(MAKE) -C lib/erl_interface opt
vm: generated
\t+$(EMULATOR) longest all
first_compiler: {vm} interface
\t$(MAKE) emulator bootstrap_setup
bootstrapped: first_compiler
\t$(MAKE) all_bootstraps
preloaded: bootstrapped
\t$(MAKE) erts
$(EARLY): first_compiler
$(LATE): bootstrapped
eunit: stdlib
$(EARLY) $(LATE):
\t$(BOOTSTRAP_PATH) $(MAKE) -C lib/$@ opt BUILD_ALL=true ERL_COMPILE_WARNINGS_AS_ERRORS=yes
.PHONY: everything generated interface vm first_compiler bootstrapped preloaded $(EARLY) $(LATE)
"""
# The regular expression engine is the slowest file of all, and OTP starts it last.
# It must be a goal of its own, with its inputs ready, or make puts it off again.
_LONGEST_FIRST = ".PHONY: longest longest_inputs\nlongest: $(EPCRE_LIB)\nlongest_inputs: $(PCRE_GENINC)\n"


def skipped(top: Path) -> dict[str, str]:
    """The applications that configure left out, each with its reason."""
    reasons = dict.fromkeys(_text(top / "lib/SKIP-APPLICATIONS").split(), "left out on request")
    return {**reasons, **{path.parent.name: " ".join(_text(path).split()) for path in top.glob("lib/*/SKIP")}}


def file_count(top: Path) -> int:
    """About how many files a configured tree has to compile."""
    native = sum(
        1 for directory in ("erts/emulator", "lib/erl_interface/src") for _file in (top / directory).rglob("*.c*")
    )
    return native + sum(map(len, _todo(top).values()))


def write(top: Path) -> Path | None:
    """The makefile, or None for a configured tree whose own are not laid out as we know them."""
    makefile, settings = _text(top / "Makefile"), list(top.glob("make/*/otp.mk"))
    if len(settings) != 1 or not all(re.search(rf"^{name}:", makefile, re.M) for name in _TOP_TARGETS):
        return None
    target, configured = settings[0].parent.name, _text(settings[0])
    if "ERTS_SKIP_DEPEND" not in _text(top / "erts/emulator" / target / "Makefile"):
        return None
    if not re.search(r"^CROSS_COMPILING *= *no", configured, re.M):
        return None
    todo = _todo(top)
    by_size = sorted(todo, key=lambda name: (-sum(todo[name]), name))
    (top.parent / "emulator.mk").write_text(_LONGEST_FIRST)
    path = top.parent / "schedule.mk"
    path.write_text(
        _SCHEDULE.format(
            target=target,
            early=" ".join(name for name in by_size if name in _EARLY),
            late=" ".join(name for name in by_size if name not in _EARLY),
            preloaded="preloaded" if re.search(r"^erts:", makefile, re.M) else "",
            # Without the JIT, the emulator is built twice and profiled in between. That is left to OTP.
            vm="generated" if re.search(r"^USE_PGO *= *true", configured, re.M) else "vm",
            emulator_rules=top.parent / "emulator.mk",
        )
    )
    return path


def _todo(top: Path) -> dict[str, list[int]]:
    left_out = skipped(top)
    apps = [path.parent for path in top.glob("lib/*/Makefile") if path.parent.name not in left_out]
    return {app.name: _uncompiled(app) for app in apps}


def _uncompiled(app: Path) -> list[int]:
    """The sizes of the sources that have no module yet. A release archive comes with nearly all of them."""
    sources = (path for path in (app / "src").rglob("*") if path.suffix in (".erl", ".yrl", ".asn"))
    return [path.stat().st_size for path in sources if not (app / "ebin" / f"{path.stem}.beam").exists()]


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
