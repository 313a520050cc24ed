"""How a VM was started: the few parts of its command line and environment that say what it can load."""

from __future__ import annotations

import os
import re
import typing as t

from . import procfs

_EMULATOR = re.compile(r"beam(\.[a-z.]*)?")  # beam.smp, beam.debug.smp, beam.jit
_NODE = re.compile(r"[\w.-]{1,255}(@[\w.:-]{1,255})?", re.ASCII)
_MOST_DIRECTORIES = 1000


class Launch(t.NamedTuple):
    """The rest of the command line and of the environment, with any cookie, is dropped here."""

    program: str = ""  # argv[0]
    bindir: str | None = None
    root: str | None = None
    boot: str | None = None
    libraries: tuple[str, ...] = ()  # of a release, from -boot_var
    erl_libs: tuple[str, ...] | None = ()  # None if the environment cannot be read.
    before: tuple[str, ...] = ()  # -pa
    after: tuple[str, ...] = ()  # -pz
    node: str | None = None

    @classmethod
    def of(cls, pid: int) -> Launch:
        argv = procfs.arguments(pid)
        argv = argv[: argv.index("-extra")] if "-extra" in argv else argv
        cwd = procfs.directory(pid)

        def values(*flags: str, offset: int = 1) -> list[str]:
            return [value for flag, value in zip(argv, argv[offset:]) if flag in flags]

        def paths(flag: str, offset: int = 1) -> list[str]:
            return [value for value in values(flag, offset=offset) if value.startswith("/")]

        def absolute(names: list[str]) -> tuple[str, ...]:
            return tuple(os.path.join(cwd or "/", name) for name in names[:_MOST_DIRECTORIES] if name)

        erl_libs = procfs.variable(pid, "ERL_LIBS")
        return cls(
            next(iter(argv), ""),
            next(iter(paths("-bindir")), None),
            next(iter(paths("-root")), None),
            next(map(os.path.dirname, paths("-boot")), None),
            tuple(paths("-boot_var", offset=2)[:8]),
            None if erl_libs is None else absolute(erl_libs.split(":")),
            absolute(_all_values(argv, "-pa")),
            absolute(_all_values(argv, "-pz")),
            next(filter(_NODE.fullmatch, values("-name", "-sname")), None),
        )


def is_started_as_vm(pid: int) -> bool:
    """Whether it has the arguments that erlexec gives any emulator. A wrapper has them too, but no threads."""
    return {"--", "-root", "-progname"} <= set(procfs.arguments(pid)) and len(procfs.threads(pid)) > 1


def is_emulator(pid: int) -> bool:
    name = procfs.program_name(pid)
    # Other programs are called `beam` too. erlexec always passes -bindir.
    named = _EMULATOR.fullmatch(name) is not None and (name.endswith("smp") or "-bindir" in procfs.arguments(pid))
    return named or is_started_as_vm(pid)


def is_epmd(pid: int) -> bool:
    """Whether it is the daemon, and not a client such as `epmd -names`."""
    return procfs.name(pid) == "epmd" and not {"-names", "-dump", "-kill", "-stop"} & set(procfs.arguments(pid))


def _all_values(argv: list[str], flag: str) -> list[str]:
    """Every value of a flag that takes several, and may be repeated."""
    found, current = [], ""
    for word in argv:
        if word.startswith(("-", "+")):
            current = word
        elif current == flag:
            found.append(word)
    return found
