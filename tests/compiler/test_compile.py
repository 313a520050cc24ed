"""compile_otp on stub trees, which it does not recognise and so builds by the plain recipe."""

import os
import tracemalloc

import pytest

from ..support import need
from ..support.errors import refused
from ..support.otp import running_version

SKIP = "mkdir -p lib/{0}; echo '{1}' > lib/{0}/SKIP"
KILLED = "g++: fatal error: Killed signal terminated program cc1plus"


def test_a_tree_becomes_a_working_prefix(stub):
    build = stub("27.1", real_install=True, make="echo compiling")
    assert build() == []
    assert running_version(build.prefix) == "27.1"
    assert [report["phase"] for report in build.reports] == ["configure", "make", "install"]
    assert "\ncompiling\n" in build.log.read_text()


def test_only_what_was_asked_for_reaches_the_build(stub, monkeypatch):
    leaks = [
        "ERL_TOP",
        "ERL_LIBS",
        "ERL_FLAGS",
        "ERL_AFLAGS",
        "ERL_ROOTDIR",
        "MAKEFLAGS",
        "DESTDIR",
        "GREP_OPTIONS",
        "CC",
    ]
    for name in leaks:
        monkeypatch.setenv(name, "leaked")
    monkeypatch.setenv("ERLMCP_JOB", "this-job")
    build = stub(configure="env > seen", make="env >> seen", install="env >> seen")
    build(env={"MINE": "a b", "CFLAGS": "-march=x86-64"}, debug_symbols=True)
    seen = (build.top / "seen").read_text()
    assert "leaked" not in seen
    flags = f"\nCFLAGS=-O2 -g -march=x86-64 -fdebug-prefix-map={build.top}=."
    for line in ("MINE=a b", flags, f"ERL_TOP={build.top}", "ERLMCP_JOB=this-job"):
        assert seen.count(f"{line}\n") == 3


def test_options_become_configure_flags(stub):
    build = stub()
    build(flags=["--without-wx", "--enable-x"], openssl="/opt/ssl")
    flags = "--enable-x --without-debugger --without-et --without-observer --without-wx --with-ssl=/opt/ssl"
    assert (build.top / "configure.args").read_text() == f"--prefix={build.prefix} {flags}\n"


def test_a_build_that_would_lack_crypto_stops_after_configure(stub):
    build = stub(configure=SKIP.format("crypto", "No usable OpenSSL found"), make="touch made")
    error = refused("build_failed", build)
    assert error.details["phase"] == "configure" and "No usable OpenSSL found" in error.message
    assert not (build.top / "made").exists()


def test_what_configure_drops_takes_its_dependants_along(stub):
    build = stub(
        configure="mkdir -p lib/debugger; " + SKIP.format("wx", "No wxWidgets"), make="test -f lib/debugger/SKIP"
    )
    (warning,) = build(flags=[])
    assert "wx: No wxWidgets" in warning


def test_an_old_otp_builds_with_a_c23_compiler(stub, c23):
    hooks = {"make": "$CC $CFLAGS -c dist.c", "files": {"dist.c": "int bool;\n"}}
    stub("25.3", **hooks)(env={"CC": c23})
    assert (
        "two or more data types"
        in refused("build_failed", stub("27.3", **hooks), env={"CC": c23}).details["first_error"]
    )


@pytest.mark.parametrize(
    ("phase", "lines", "first"),
    [
        ("configure", ["x.c:1:1: error: a probe", "configure: error: No curses library", "bye"], 1),
        ("make", ["a.c:1:2: warning: unused", "dist.c:5:9: error: two types", "b.c:1:1: error: later", "bye"], 1),
        ("make", ["a.erl:3:1: Warning: unused", "lists.erl:7:2: function f/0 undefined", "bye"], 1),
        ("make", ["/bin/sh: 1: perl: not found", "bye"], 0),
        ("install", ["copying", "install: cannot stat x"], 1),
    ],
)
def test_a_failure_gives_its_phase_and_first_real_error(stub, phase, lines, first):
    error = refused("build_failed", stub(**{phase: "".join(f"echo '{line}'\n" for line in lines) + "exit 1"}))
    assert error.details["phase"] == phase
    assert error.details["first_error"].startswith(lines[first]) and lines[first] in error.message


def test_a_killed_compiler_is_retried_with_fewer_jobs(stub):
    build = stub(make=f'case "$MAKEFLAGS" in *-j[48]*) echo "{KILLED}"; exit 1;; esac')
    assert ["-j4" in warning or "-j2" in warning for warning in build(jobs=8)] == [True, True]
    error = refused("build_failed", stub(make=f"echo '{KILLED}'; exit 1"))
    assert "ran out of memory even with one job" in error.message


def test_a_full_disk_is_told_from_a_build_error(stub):
    assert refused("no_space", stub(make="/bin/echo data > /dev/full")).details["phase"] == "make"
    build = stub()
    build.log.symlink_to("/dev/full")
    with pytest.raises(OSError) as closing:  # The test's own file cannot be flushed either.
        build()
    assert closing.value.__context__.code == "no_space"


def test_output_of_any_size_takes_constant_memory(stub):
    build = stub("27.1", make="head -c 30000000 /dev/zero; printf '\\377\\n'")
    tracemalloc.start()
    try:
        build()
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert build.log.stat().st_size > 30_000_000


def test_a_daemon_that_keeps_the_output_open_does_not_hold_the_build(stub):
    build = stub(configure="sleep 600 & echo $! > daemon")
    build()
    os.kill(int((build.top / "daemon").read_text()), 9)


def test_emulators_and_docs_are_built_in_parallel_and_installed_with_one_job(stub):
    rule = "\t@echo $@ $(TYPE) $(DOC_TARGETS) $(filter -j%,$(MAKEFLAGS)) >> $(ERL_TOP)/calls\n"
    files = {
        "Makefile": f"all install docs install-docs:\n{rule}",
        "erts/emulator/Makefile": f"generate lcnt release:\n{rule}",
    }
    build = stub(files=files)
    build(emulators=["lcnt"], docs=True)
    made = ["all -j2", "generate lcnt -j2", "lcnt -j2", "docs chunks -j2"]
    assert (build.top / "calls").read_text().splitlines() == [*made, "install", "release lcnt", "install-docs chunks"]


def test_ccache_serves_a_build_in_another_directory_until_a_header_changes(stub, directory):
    need("ccache")

    def answer(value):
        files = {
            "main.c": "#include <value.h>\nint main(void) { return VALUE; }\n",
            "value.h": f"#define VALUE {value}\n",
        }
        build = stub("27.1", files=files, make='gcc -I"$ERL_TOP" -c main.c; gcc main.o; ./a.out || echo $? > answer')
        build(ccache_dir=directory / "ccache", env={"CCACHE_STATSLOG": str(build.directory / "stats")})
        return int((build.top / "answer").read_text()), "direct_cache_hit" in (build.directory / "stats").read_text()

    assert [answer(1), answer(1), answer(2)] == [(1, False), (1, True), (2, False)]
