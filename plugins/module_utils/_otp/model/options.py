"""What a user can ask of a build: the table of its options, and their one canonical form.

The modules' argument specs and documentation are made from TABLE, and `make docs` writes it into the role.
To add an option, add a row there and its effect to BuildOptions.
"""

from __future__ import annotations

import re
import typing as t

from ..._core.errors import BeamError, Code
from ..._host.arguments import FLAGS, WORDS, Option, Params

# The options that differ from the defaults, as JSON. Request digests and cache keys are made from this.
Identity = dict[str, object]

REQUIRED = ("kernel", "stdlib", "sasl", "compiler", "crypto", "asn1", "public_key", "ssl")
ESSENTIAL = {*REQUIRED, "erts", "erl_interface", "parsetools", "syntax_tools"}  # The last three build the others.
# Each application that can be left out, with those that cannot be built or used without it.
DEPENDANTS = {
    **dict.fromkeys(("common_test", "debugger", "dialyzer", "diameter", "eldap", "erl_docgen", "eunit", "ftp"), ()),
    **dict.fromkeys(("hipe", "inets", "jinterface", "megaco", "mnesia", "observer", "odbc", "os_mon", "reltool"), ()),
    **dict.fromkeys(("snmp", "ssh", "tftp"), ()),
    "edoc": ("erl_docgen",),
    "et": ("observer",),
    "runtime_tools": ("et", "observer"),
    "tools": ("common_test", "reltool"),
    "wx": ("debugger", "et", "observer"),
    "xmerl": ("common_test", "edoc"),
}
_NOT_ON_SERVERS = {"common_test", "dialyzer", "diameter", "edoc", "ftp", "jinterface", "megaco", "odbc", "reltool"}
_NOT_ON_SERVERS |= {"snmp", "tftp", "wx"}
_NEEDED_BY = {"build_docs": {"edoc", "erl_docgen", "xmerl"}, "build_plt": {"dialyzer"}}
_ASKED_BY = {"--with-javac": "jinterface", "--with-odbc": "odbc", "--with-wx": "wx", "--with-wx-config": "wx"}
_OUR_FLAGS = re.compile(r"--(prefix|exec[-_]prefix|bindir|libdir|srcdir|help|version|enable-bootstrap-only)(=.*)?")
_OUR_VARIABLES = re.compile(r"ERL_TOP|ERL_ROOTDIR|DESTDIR|(INSTALL|EXTRA)_PREFIX|(GNU)?MAKEFLAGS|ERL_EPMD_.*|ERLMCP_.*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_ERLC_VARIABLES = ("ERL_COMPILER_OPTIONS", "ERL_COMPILE_FLAGS", "ERLC_FLAGS", "ERL_DETERMINISTIC")

_PATCHED_FILE = re.compile(r'^(?:\+\+\+|---|\*\*\*) "?[^/\s]*/([^\t\r\n"]+)', re.MULTILINE)
_NATIVE = (".c", ".h", ".cc", ".cpp", ".hpp", ".md")


class BuildOption(t.NamedTuple):
    spec: Option
    description: list[str]


def _switch(*description: str) -> BuildOption:
    return BuildOption({"type": "bool", "default": False}, list(description))


TABLE = {
    "build_flags": BuildOption(
        {"type": FLAGS, "elements": "str", "default": ["--without-javac", "--without-odbc", "--without-wx"]},
        [
            "Flags for OTP's C(configure). They replace the default. An item may hold several, separated by spaces.",
            "C(--without-APPLICATION) is the same as naming it in O(build_skip).",
            "C(--with-wx), C(--with-odbc) and C(--with-javac) make the build fail where that cannot be built.",
        ],
    ),
    "build_skip": BuildOption(
        {"type": WORDS, "elements": "str", "default": []},
        [
            "Applications to leave out. Those that depend on them are left out too.",
            "An unknown or essential application is refused.",
        ],
    ),
    "build_profile": BuildOption(
        {"type": "str", "choices": ["full", "server"], "default": "full"},
        ["V(server) leaves out the graphical, telecom, FTP, test and analysis applications, and builds sooner."],
    ),
    "build_openssl": BuildOption(
        {"type": "path"},
        ["The prefix, on the host, of an OpenSSL to use in place of the system's. It must stay there."],
    ),
    "build_env": BuildOption(
        {"type": "dict", "default": {}},
        [
            "Variables for the build, such as C(CC), C(CXX), C(CFLAGS) and C(LDFLAGS).",
            "Of the host's own environment, only C(PATH) reaches the build.",
            "They are recorded with the install, so put no secret here.",
        ],
    ),
    "build_debug_symbols": _switch("Compile the emulator and the native libraries with C(-g)."),
    "build_emulators": BuildOption(
        {"type": WORDS, "elements": "str", "choices": ["debug", "lcnt"], "default": []},
        ["Emulators to build beside the normal one. Start one with C(erl -emu_type lcnt)."],
    ),
    "build_docs": _switch("Build and install the documentation chunks that the shell's C(h/1) and editors read."),
    "build_plt": _switch("Build a Dialyzer PLT of the core applications, as C(lib/erlang/dialyzer/otp.plt)."),
}

BUILD_OPTIONS = {name: option.spec for name, option in TABLE.items()}


class BuildOptions(t.NamedTuple):
    """Two requests that give the same build are equal, however they were written."""

    flags: tuple[str, ...] = ("--without-javac",)  # For configure, less those that the other fields say.
    skip: tuple[str, ...] = ("debugger", "et", "observer", "odbc", "wx")
    openssl: str | None = None
    env: tuple[tuple[str, str], ...] = ()
    debug_symbols: bool = False
    emulators: tuple[str, ...] = ()
    docs: bool = False
    plt: bool = False

    @classmethod
    def from_params(cls, params: Params) -> BuildOptions:
        """From values that Ansible has validated against BUILD_OPTIONS."""
        given = {name: params.get(name, spec.get("default")) for name, spec in BUILD_OPTIONS.items()}
        flags = []
        skip = set(given["build_skip"])
        openssl = given["build_openssl"]
        env = dict(given["build_env"])
        for flag in given["build_flags"]:
            name, equals, value = flag.partition("=")
            if equals and _VARIABLE.fullmatch(name):
                env.setdefault(name, value)
            elif not re.fullmatch(r"--[A-Za-z][^'\x00-\x1f]*", flag):
                raise _invalid("build_flags", f"{flag!r} is not a configure flag. Compiler flags go in build_env.")
            elif _OUR_FLAGS.fullmatch(flag):
                raise _invalid("build_flags", f"{name} cannot be set. Remove it: `home` says where installs go.")
            elif name.startswith("--without-") and name[10:] in {*DEPENDANTS, *ESSENTIAL}:
                skip.add(name[10:])
            elif name == "--with-ssl" and value == "no":
                skip.add("ssl")
            elif name == "--with-ssl" and value not in ("", "yes"):
                if openssl and openssl.rstrip("/") != value.rstrip("/"):
                    raise _invalid("build_openssl", f"{openssl} differs from {flag}. Keep one of the two.")
                openssl = value
            else:
                flags.append(flag)
        if openssl and not re.fullmatch(r"/[\w@+=,./-]*", openssl):
            raise _invalid("build_openssl", f"{openssl!r} must be an absolute path with no spaces or shell characters.")
        needed = {app: option for option, apps in _NEEDED_BY.items() if given[option] for app in apps}
        needed.update(_asked(flags))
        if given["build_profile"] == "server":
            skip |= _NOT_ON_SERVERS - set(needed)
        return cls(
            tuple(flags),
            _closed(skip, needed),
            (openssl.rstrip("/") or "/") if openssl else None,
            tuple(sorted(_variable(name, value) for name, value in env.items())),
            given["build_debug_symbols"],
            tuple(sorted(set(given["build_emulators"]))),
            given["build_docs"],
            given["build_plt"],
        )

    def identity(self) -> Identity:
        """All that makes the result differ from a default build's, as JSON."""
        return {
            name: dict(self.env) if name == "env" else list(value) if isinstance(value, tuple) else value
            for name, value in self._asdict().items()
            if value != self._field_defaults[name]
        }

    @classmethod
    def from_identity(cls, identity: Identity) -> BuildOptions:
        if unknown := sorted(set(identity) - set(cls._fields)):
            raise BeamError(
                Code.INVALID_INPUT, f"Unknown build options {unknown}.", "Upgrade the collection erlmcp.beam."
            )
        params = {f"build_{name}": value for name, value in {**cls._field_defaults, **identity}.items()}
        return cls.from_params(params)

    def value_of(self, flag: str) -> str | None:
        """The value of a configure flag such as --with-ssl-incl."""
        values = [one.partition("=")[2] for one in self.flags if one.startswith(f"{flag}=")]
        return values[-1] if values else None

    @property
    def changes_erlang_code(self) -> bool:
        """Whether the Erlang compiler gets other options than it had for a release archive's prebuilt modules."""
        by_variable = any(name in _ERLC_VARIABLES for name, _value in self.env)
        return by_variable or "--enable-deterministic-build" in self.flags

    def required_applications(self) -> list[str]:
        """configure leaves out in silence what it cannot build, so what was asked for is demanded too."""
        return [*REQUIRED, *sorted(_asked(self.flags)), *(["dialyzer"] if self.plt else [])]


# What a default build has beside the essential ones. It has no Java, and newer OTPs have dropped the other two.
EXPECTED = frozenset(DEPENDANTS) - {*BuildOptions().skip, "jinterface", "hipe", "erl_docgen"}


def patched_files(texts: t.Iterable[str]) -> list[str]:
    """Return the files that patches change, relative to the top of the source."""
    return sorted({name.strip() for text in texts for name in _PATCHED_FILE.findall(text)} - {"dev/null"})


def changes_erlang_code(options: BuildOptions, patched: t.Iterable[str]) -> bool:
    """Whether the modules that come compiled with the source are out of date."""
    return options.changes_erlang_code or any(not name.endswith(_NATIVE) for name in patched)


def _invalid(option: str, message: str) -> BeamError:
    return BeamError(Code.INVALID_INPUT, f"{option}: {message}")


def _asked(flags: t.Iterable[str]) -> dict[str, str]:
    names = (flag.partition("=")[0] for flag in flags if not flag.endswith("=no"))
    return {_ASKED_BY[name]: name for name in names if name in _ASKED_BY}


def _closed(skip: set[str], needed: dict[str, str]) -> tuple[str, ...]:
    for app in sorted(skip):
        if app in ESSENTIAL:
            raise _invalid("build_skip", f"{app} is essential, and cannot be left out. Remove it (or --without-{app}).")
        if app not in DEPENDANTS:
            raise _invalid("build_skip", f"{app!r} is not an application. Choose from {', '.join(sorted(DEPENDANTS))}.")
    while more := {dependant for app in skip for dependant in DEPENDANTS[app]} - skip:
        skip = skip | more
    if clash := sorted(skip & set(needed)):
        raise _invalid("build_skip", f"{clash[0]} is left out, but {needed[clash[0]]} needs it. Drop one of the two.")
    return tuple(sorted(skip))


def _variable(name: object, value: object) -> tuple[str, str]:
    if not isinstance(name, str) or not _VARIABLE.fullmatch(name):
        raise _invalid("build_env", f"{name!r} is not the name of a variable.")
    if _OUR_VARIABLES.fullmatch(name):
        raise _invalid("build_env", f"{name} is set by the build itself. Remove it; build_jobs sets make's -j.")
    if isinstance(value, bool) or not isinstance(value, (str, int)) or re.search(r"[\x00\n]", str(value)):
        raise _invalid("build_env", f"The value of {name} must be one line of text. Put it in quotes.")
    if name in ("CFLAGS", "LDFLAGS") and "'" in str(value):
        raise _invalid("build_env", f"OTP's configure cannot pass on a single quote in {name}. Remove it.")
    return name, str(value).strip()
