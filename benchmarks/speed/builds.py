"""The cases that compile OTP. Each returns its figures, in seconds unless the name says otherwise."""

import contextlib
import difflib
import http.server
import os
import re
import shutil
import socket
import tarfile
import threading

from tests.support import processes_of, sh
from tests.support.release import next_patch_release
from tests.support.ssh import ssh_hosts

from .bench import timed

SAME_APPLICATIONS = "--without-javac --without-odbc --without-wx --without-debugger --without-observer --without-et"
PATCHED = ("erts/emulator/beam/erl_bif_lists.c", "lib/stdlib/src/lists.erl")
DIGESTS = """
[io:format("~s ~w~n", [filename:basename(File), element(2, element(2, beam_lib:md5(File)))])
 || File <- filelib:wildcard(code:lib_dir() ++ "/*/ebin/*.beam")], halt().
"""
# Sorting, maps, binaries and big numbers, on one core.
PROGRAM = """#!/usr/bin/env escript
-mode(compile).
main(_) -> io:write(element(1, timer:tc(fun() -> [work(N) || N <- lists:seq(1, 5)] end))).
work(Seed) ->
    List = [erlang:phash2({Seed, N}) || N <- lists:seq(1, 200000)],
    Map = lists:foldl(fun(N, Acc) -> Acc#{N => N} end, #{}, lists:sort(List)),
    erlang:phash2({binary_to_term(term_to_binary(Map)), fib(32), lists:foldl(fun erlang:'*'/2, 1, lists:seq(1, 5000))}).
fib(N) when N < 2 -> N;
fib(N) -> fib(N - 1) + fib(N - 2).
"""


def cold(bench):
    """The role with default options and no ccache. It leaves the install and the artifact that other cases use."""
    return {"release": bench.build(bench.release(), bench.fresh("cold"), "cache")}


def next_patch(bench):
    """The release archive with ccache, and then the next patch release in the same home."""
    home, following = bench.fresh("next"), next_patch_release(bench.release(), bench.directory / "next.tar.gz")
    return {
        "release_ccache": bench.build(bench.release(), home, "next-cache", ccache=True),
        "next_patch": bench.build(following, home, "next-cache", ccache=True),
    }


def tag(bench):
    return {"cold": bench.build(bench.source, bench.fresh("tag"), "tag-cache")}


def tag_server(bench):
    return {"server": bench.build(bench.source, bench.fresh("server"), "server-cache", otp_build_profile="server")}


def tag_fleet(bench):
    """Twenty SSH hosts with nothing installed and an empty cache."""
    directory = bench.fresh("fleet")
    with ssh_hosts(directory, 20) as hosts:
        inventory = {host.name: host.vars for host in hosts}
        seconds = bench.build(bench.source, f"{directory}/{{{{ inventory_hostname }}}}", "fleet-cache", inventory)
    assert len(list(directory.glob("host*/current/bin/erl"))) == 20
    shutil.rmtree(directory)
    return {"fleet": seconds}


def tag_ccache(bench):
    """A first build with ccache present, which fills it."""
    return {"ccache": bench.build(bench.source, bench.fresh("ccache"), "ccache-cache", ccache=True)}


def tag_rebuild(bench):
    """The same again, with one C file and one Erlang module patched."""
    home, patch = bench.made_by("tag_ccache", "ccache"), bench.directory / "small.patch"
    name = f"patched_{os.urandom(4).hex()}"  # No earlier run has compiled it.
    additions = dict(zip(PATCHED, (f"int {name};\n", f"-type {name}() :: ok.\n-export_type([{name}/0]).\n")))
    with tarfile.open(bench.source.path) as archive, patch.open("w") as stream:
        for member in archive:
            if (path := member.name.partition("/")[2]) in additions:
                lines = archive.extractfile(member).read().decode().splitlines(keepends=True)
                at = next(index for index, line in enumerate(lines) if line.startswith(("#include", "-export(")))
                changed = [*lines[:at], *additions[path].splitlines(keepends=True), *lines[at:]]
                stream.writelines(difflib.unified_diff(lines, changed, f"a/{path}", f"b/{path}"))
    return {"rebuild": bench.build(bench.source, home, "ccache-cache", ccache=True, otp_build_patches=[patch])}


def kerl(bench):
    return {"release_kerl": _baseline(bench, bench.release(), "kerl", {})}


def tag_kerl(bench):
    return {"kerl": _baseline(bench, bench.source, "tag-kerl", {})}


def tag_kerl_tuned(bench):
    with socket.create_server(("127.0.0.1", 0)) as free:
        epmd = {"ERL_EPMD_PORT": str(free.getsockname()[1]), "ERL_EPMD_ADDRESS": "127.0.0.1"}
    tuning = {"CFLAGS": "-O2", "CXXFLAGS": "-O2", "ERLC_USE_SERVER": "yes", **epmd}
    return {"kerl_tuned": _baseline(bench, bench.source, "kerl-tuned", tuning)}


def same(bench):
    """Our tree against the baseline's: its files, the code of its modules, and its speed."""
    ours = bench.made_by("cold", "cold/current/lib/erlang")
    theirs = next(bench.made_by("kerl", "kerl/otp").glob("**/releases/RELEASES")).parents[1]
    (bench.directory / "program").write_text(PROGRAM)

    def files(root):
        return {path.relative_to(root) for top in root.glob("*") if top.is_dir() for path in top.rglob("*")}

    def modules(root):
        return set(sh(root / "bin/erl", "-noinput", "-eval", DIGESTS).splitlines())

    def code_size(root):
        sections = sh("size", "-A", *root.glob("erts-*/bin/beam.smp"))
        return int(re.search(r"^\.text +(\d+)", sections, re.M)[1])

    def program(root):
        return lambda: int(sh(root / "bin/escript", bench.directory / "program")) / 1e6

    our_modules, their_modules = modules(ours), modules(theirs)
    return {
        "applications": len(os.listdir(ours / "lib")),
        "modules": len(our_modules),
        "other_files": sorted(map(str, files(ours) ^ files(theirs))),
        "other_modules": sorted({line.split()[0] for line in our_modules ^ their_modules}),
        "code": code_size(ours),
        "code_kerl": code_size(theirs),
        **bench.in_turn(program=program(ours), program_kerl=program(theirs)),
    }


def _baseline(bench, source, name, tuning):
    """kerl if the user gave one, and otherwise configure, make and make install."""
    directory, version = bench.fresh(name), source.version
    env = {"PATH": bench.path_without_ccache(), "HOME": str(directory), "MAKEFLAGS": f"-j{bench.cores}", **tuning}
    (directory / ".kerl/archives").mkdir(parents=True)
    (directory / ".kerl/otp_releases").write_text(f"{version}\n")
    shutil.copy(source.path, directory / f".kerl/archives/OTP-{version}.tar.gz")
    with _release_server() as url:
        env.update(KERL_CONFIGURE_OPTIONS=SAME_APPLICATIONS, OTP_GITHUB_URL=url)
        script = '"$1" build "$2" otp && "$1" install otp "$HOME/otp"'
        if not bench.kerl:
            script = 'mkdir src && cd src && tar xf ../.kerl/archives/* && cd * && ./configure --prefix="$HOME/otp"'
            script += " $KERL_CONFIGURE_OPTIONS && make && make -j1 install"
        try:
            return timed(lambda: sh("sh", "-c", script, "sh", bench.kerl, version, cwd=directory, env=env))
        finally:
            for pid in processes_of(f"HOME={directory}\0"):  # OTP's compile server and its epmd.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, 9)


@contextlib.contextmanager
def _release_server():
    """kerl asks GitHub whether a release exists, even when it has the archive."""

    class Yes(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response_only(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Yes) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
