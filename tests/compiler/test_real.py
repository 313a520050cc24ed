"""Whole builds of real sources. Each takes minutes."""

import difflib
import json
import re
import sys
import tarfile
from pathlib import Path

import pytest

from ..support import need, processes_of, sh
from ..support.machine import path_without
from ..support.otp import erl, kept, real_source, running_version
from ..support.release import CCACHE, pack_release, release_archive
from .conftest import Build

pytestmark = pytest.mark.extended


# How many installed modules include a header, and which of them lack the record that the patch adds to it.
SURVEY = """begin
    Forms = fun(File) -> case beam_lib:chunks(File, [abstract_code]) of {ok, {_, [{_, {_, F}}]}} -> F; _ -> [] end end,
    Includes = fun(F) -> [] =/= [P || {attribute, _, file, {P, _}} <- F, filename:basename(P) == "HEADER.hrl"] end,
    Files = filelib:wildcard(code:lib_dir() ++ "/{erts,kernel,stdlib,sasl}-*/ebin/*.beam"),
    Seen = [{filename:basename(File), [] =/= [ok || {attribute, _, record, {seen_HEADER, _}} <- F]}
            || File <- Files, F <- [Forms(File)], Includes(F)],
    {length(Seen), [Name || {Name, false} <- Seen]}
end"""
# What ss says of a socket that listens with prim_inet's own default backlog.
LISTENER = """begin
    {ok, Socket} = prim_inet:open(tcp, inet, stream),
    {ok, Port} = prim_inet:bind(Socket, {127, 0, 0, 1}, 0),
    ok = prim_inet:listen(Socket),
    io:put_chars(os:cmd("ss -Hltn sport = :" ++ integer_to_list(Port)))
end"""


def compiled(build):
    return set(re.findall(r"^ ERLC\t\S*?([^/\s]+\.beam)$", build.log.read_text(), re.M))


@pytest.mark.parametrize("suite", ["bookworm", "trixie", "forky"])
def test_a_tag_archive_builds_and_a_release_made_of_it_keeps_its_modules(directory, suite):
    need("ccache")
    source = real_source(suite)
    first = Build(directory, source)
    assert first(ccache_dir=CCACHE) == []
    assert "plain recipe" not in first.log.read_text() and processes_of(directory) == []
    assert running_version(first.prefix) == source.version
    assert erl(first.prefix, "erlang:system_info(emu_flavor)") == "jit"

    second = Build(directory, pack_release(first, source, directory / "release.tar.gz"))
    prebuilt = {path: path.stat().st_mtime for path in second.top.glob("lib/*/ebin/*.beam")}
    assert second(ccache_dir=CCACHE) == []
    assert "plain recipe" not in second.log.read_text() and running_version(second.prefix) == source.version
    assert len(prebuilt) > 900
    assert [path.name for path, made in prebuilt.items() if path.stat().st_mtime != made] == []
    assert len(compiled(second)) < 10 < len(compiled(first))


@pytest.mark.parametrize("suite", ["trixie", "forky"])
def test_two_compiles_in_different_homes_give_one_digest_with_or_without_ccache(directory, play, modules, suite):
    need("ccache")
    source, homes = real_source(suite), [directory / "a", directory / "a/much/longer/path"]
    without = {"PATH": f"{Path(sys.executable).parent}:{path_without(directory, 'ccache')}"}
    for home, env in zip(homes, (without, {})):
        play("erlmcp.beam.install", vars=source.vars(otp_home=home), env=env)
    first, second = (json.loads((home / "current/.erlmcp/manifest.json").read_text())["files"] for home in homes)
    assert [name for name in first if first[name] != second.get(name) and not name.endswith(("erl", "start"))] == []
    assert len({modules("otp_info", home=str(home))["digest"] for home in homes}) == 1


def test_a_header_patch_on_a_release_archive_is_seen_in_every_module_that_includes_it(directory, home, play):
    need("ccache", "patch", "ss")
    release = release_archive()
    first = Build(directory, release)

    # One header of an application, one that the preloaded prim_inet includes, and one that the bootstrap has a copy of.
    headers = {"systools": "lib/sasl/src", "inet_int": "lib/kernel/src", "zip": "lib/stdlib/include"}
    with (directory / "headers.patch").open("w") as patch:
        for header, place in headers.items():
            name = f"{place}/{header}.hrl"
            before = (first.top / name).read_text().splitlines(True)
            after = [line.replace("(LISTEN_BACKLOG, 5)", "(LISTEN_BACKLOG, 77)") for line in before]
            after += [f"-ifndef({header}).\n-define({header}, 1).\n-record(seen_{header}, {{}}).\n-endif.\n"]
            patch.writelines(difflib.unified_diff(before, "".join(after).splitlines(True), f"a/{name}", f"b/{name}"))
    asked = {"otp_build_profile": "server", "otp_build_patches": [directory / "headers.patch"]}
    play("erlmcp.beam.install", vars=release.vars(otp_home=home, otp_cache_dir=CCACHE.parent, **asked))

    for header in headers:
        survey = SURVEY.replace("HEADER", header)
        including, lacking = erl(home / "current", survey).strip("{}").split(",", 1)
        print(f"{header}.hrl: {including} modules")
        assert int(including) >= 2 and lacking.strip() == "[]", (header, including, lacking)
    # The copy of prim_inet inside the emulator has the new backlog too.
    assert erl(home / "current", LISTENER).split()[:3] == ["LISTEN", "0", "77"]


@pytest.mark.parametrize("suite", ["trixie", "forky"])
def test_a_patch_a_profile_an_emulator_docs_and_a_plt_all_take_effect(directory, home, play, suite):
    source, name = real_source(suite), "lib/stdlib/src/lists.erl"
    with tarfile.open(source.path) as archive:
        before = archive.extractfile(next(one for one in archive if one.name.endswith(name))).read().decode()
    after = before.replace("-export([", "-export([patched/0, ", 1) + "-doc false.\npatched() -> yes.\n"
    lines = difflib.unified_diff(before.splitlines(True), after.splitlines(True), f"a/{name}", f"b/{name}")
    (directory / "lists.patch").write_text("".join(lines))
    asked = {
        "profile": "server",
        "emulators": ["lcnt"],
        "docs": True,
        "plt": True,
        "patches": [directory / "lists.patch"],
    }
    given = source.vars(
        otp_home=home, otp_cache_dir=CCACHE.parent, **{f"otp_build_{option}": value for option, value in asked.items()}
    )
    play("erlmcp.beam.install", vars=given)

    prefix = home / "current"
    root = prefix / "lib/erlang"
    assert erl(prefix, "lists:patched()") == "yes"
    applications = {path.name.partition("-")[0] for path in (root / "lib").iterdir()}
    assert {"ssl", "ssh", "mnesia", "inets"} <= applications
    assert not {"megaco", "diameter", "snmp", "common_test"} & applications
    counting = 'io:write({erlang:system_info(lock_counting), size(crypto:hash(sha256, ""))}), halt().'
    assert sh(prefix / "bin/erl", "-emu_type", "lcnt", "-noinput", "-eval", counting) == "{true,32}"
    assert erl(prefix, "erlang:system_info(lock_counting)") == "false"
    # From OTP 27 most modules carry their own documentation. edoc's comes only from the chunks.
    assert list(root.glob("lib/edoc-*/doc/chunks/edoc.chunk"))
    assert "reverse order" in " ".join(erl(prefix, "c:h(lists, reverse, 1)").split())
    assert "Reads and processes a source file" in " ".join(erl(prefix, "c:h(edoc, read, 2)").split())
    assert "lists.beam" in sh(prefix / "bin/dialyzer", "--plt_info", "--plt", root / "dialyzer/otp.plt")
    assert play("erlmcp.beam.install", vars=given).count("changed") == 0


def test_clang_another_openssl_symbols_and_the_debug_emulator_all_take_effect(home, play):
    need("clang", "clang++", "micromamba", "readelf")
    create = ["micromamba", "create", "-y", "-c", "conda-forge", "openssl", "-p"]
    openssl = kept("openssl", lambda to: sh(*create, to / "env")) / "env"
    theirs = sh(openssl / "bin/openssl", "version").split()[1]
    assert theirs != sh("openssl", "version").split()[1]
    asked = {"env": {"CC": "clang", "CXX": "clang++"}, "openssl": openssl, "debug_symbols": True}
    asked |= {"emulators": ["debug"], "profile": "server"}
    given = real_source().vars(otp_home=home, **{f"otp_build_{option}": value for option, value in asked.items()})
    play("erlmcp.beam.install", vars={**given, "otp_require": ["jit", "tls"]})

    prefix = home / "current"
    (emulator,) = prefix.glob("lib/erlang/erts-*/bin/beam.smp")
    assert "clang" in sh("readelf", "-p", ".comment", emulator)
    assert ".debug_info" in sh("readelf", "-SW", emulator)
    assert f"OpenSSL {theirs} " in erl(prefix, "maps:get(cryptolib_version_linked, crypto:info())")
    kind = 'io:write({erlang:system_info(build_type), size(crypto:hash(sha256, ""))}), halt().'
    assert sh(prefix / "bin/erl", "-emu_type", "debug", "-noinput", "-eval", kind) == "{debug,32}"
    assert play("erlmcp.beam.install", vars=given).count("changed") == 0
