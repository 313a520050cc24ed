"""Using a host's cores: how many jobs it can bear, and a makefile that runs OTP's own makefiles side by side.

OTP runs them one after another. Our makefile only gets work done early. The plain `make` still follows it, and builds
whatever it missed or failed at.
"""

from __future__ import annotations

import math
import os
import re
import typing as t
from pathlib import Path

# The largest compiler peaks at 440 MB, and a warm Erlang compiler holds about as much for its largest module.
JOB_BYTES = 600 * 2**20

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


def auto_jobs(root: Path = Path("/")) -> int:
    """Bounded by the CPUs that we may use, every enclosing cgroup's quota, and the memory that is free."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += [kilobytes * 1024 // JOB_BYTES for kilobytes in _numbers(root / "proc/meminfo", "MemAvailable:")]
    for group in _cgroups(root):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", "", group / "cpu.cfs_period_us")
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / max(quota[1], 1)))
        for limit in _numbers(group / "memory.max", "", group / "memory.high", group / "memory.limit_in_bytes"):
            # Not the cgroup's whole usage: that counts the page cache, which gives way.
            used = _numbers(group / "memory.stat", "anon ") or _numbers(group / "memory.stat", "total_rss ")
            limits.append((limit - sum(used)) // JOB_BYTES)
    return max(1, min(limits))


def _cgroups(root: Path) -> t.Iterator[Path]:
    for line in _lines(root / "proc/self/cgroup"):
        controllers, _colon, name = line.partition(":")[2].partition(":")
        path = Path(name.lstrip("/"))
        for part in (path, *path.parents):
            yield root / "sys/fs/cgroup" / controllers / part


def _numbers(path: Path, label: str = "", *more: Path) -> list[int]:
    lines = [line for one in (path, *more) for line in _lines(one) if line.startswith(label)]
    return [int(word) for line in lines for word in line.split() if word.isdigit()]


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").splitlines()
    except OSError:
        return []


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
