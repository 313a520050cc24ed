"""Whole builds of real sources. Each takes minutes."""

import difflib
import os
import re
import tarfile

import pytest

from ..support import WORK, need, processes_of, sh
from ..support.otp import Source, erl, kept, real_source, running_version
from .conftest import Build

pytestmark = pytest.mark.extended
CCACHE = WORK / "otp-cache" / f"ccache-{os.geteuid()}"  # Kept between runs. Delete it to compile every file anew.


def compiled(build):
    return set(re.findall(r"^ ERLC\t\S*?([^/\s]+\.beam)$", build.log.read_text(), re.M))


@pytest.mark.parametrize("suite", ["bookworm", "trixie", "forky"])
def test_a_tag_archive_builds_and_a_release_made_of_it_keeps_its_modules(folder, suite):
    need("ccache")
    source = real_source(suite)
    first = Build(folder, source)
    assert first(ccache_dir=CCACHE) == []
    assert "plain recipe" not in first.log.read_text() and processes_of(folder) == []
    assert running_version(first.prefix) == source.version
    assert erl(first.prefix, "erlang:system_info(emu_flavor)") == "jit"

    # OTP's own script for making a release archive out of a built tree.
    (folder / "packing").mkdir()
    pack = ["bash", first.top / "scripts/build-otp-tar", "-s", "-b", first.top, "-w", folder / "packing"]
    sh(*pack, "-o", folder / "clean.tar.gz", folder / "release.tar.gz", source.path, cwd=folder)
    second = Build(folder, Source(source.version, folder / "release.tar.gz"))
    prebuilt = {path: path.stat().st_mtime for path in second.top.glob("lib/*/ebin/*.beam")}
    assert second(ccache_dir=CCACHE) == []
    assert "plain recipe" not in second.log.read_text() and running_version(second.prefix) == source.version
    assert len(prebuilt) > 900
    assert [path.name for path, made in prebuilt.items() if path.stat().st_mtime != made] == []
    assert len(compiled(second)) < 10 < len(compiled(first))


@pytest.mark.parametrize("suite", ["trixie", "forky"])
def test_a_patch_a_profile_an_emulator_docs_and_a_plt_all_take_effect(folder, home, play, suite):
    source, name = real_source(suite), "lib/stdlib/src/lists.erl"
    with tarfile.open(source.path) as archive:
        before = archive.extractfile(next(one for one in archive if one.name.endswith(name))).read().decode()
    after = before.replace("-export([", "-export([patched/0, ", 1) + "-doc false.\npatched() -> yes.\n"
    lines = difflib.unified_diff(before.splitlines(True), after.splitlines(True), f"a/{name}", f"b/{name}")
    (folder / "lists.patch").write_text("".join(lines))
    asked = {"profile": "server", "emulators": ["lcnt"], "docs": True, "plt": True, "patches": [folder / "lists.patch"]}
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
