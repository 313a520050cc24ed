import json
import random

import pytest
import yaml
from ansible_collections.erlmcp.beam.plugins.doc_fragments._otp import ModuleDocFragment
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.options import (
    BUILD_OPTIONS,
    DEPENDANTS,
    BuildOptions,
)

from ..support.errors import refused
from .conftest import options

DEFAULTS = ["--without-javac", "--without-odbc", "--without-wx"]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {name[6:]: None for name in BUILD_OPTIONS},
        {name[6:]: spec.get("default") for name, spec in BUILD_OPTIONS.items()},
        {"flags": "--without-wx  --without-javac --without-odbc"},
        {"flags": ["--without-wx --without-javac", "--without-odbc"], "skip": ["observer"], "docs": "no"},
        {"flags": ["--without-javac"], "skip": "wx, odbc"},
    ],
)
def test_the_default_build_has_an_empty_identity_however_it_is_written(params):
    assert options(**params).identity() == {}


def test_each_option_changes_the_identity():
    changes = {
        "flags": [*DEFAULTS, "--disable-jit"],
        "skip": ["megaco"],
        "profile": "server",
        "openssl": "/opt/ssl",
        "env": {"CC": "clang"},
        "debug_symbols": True,
        "emulators": ["lcnt"],
        "docs": True,
        "plt": True,
    }
    assert {f"build_{name}" for name in changes} == set(BUILD_OPTIONS)
    identities = {json.dumps(options(**{name: value}).identity()) for name, value in changes.items()}
    assert len(identities - {"{}"}) == len(changes)


def test_kerl_style_flags_mean_the_same_as_the_options():
    flags = " ".join([*DEFAULTS, "--with-ssl=/opt/ssl/", "CFLAGS='-O2 -march=native'", "--without-snmp"])
    expected = options(openssl="/opt/ssl", env={"CFLAGS": "-O2 -march=native"}, skip=["snmp"])
    assert options(flags=flags) == expected
    assert options(flags=[*DEFAULTS, "--with-ssl=/opt/ssl --without-snmp", "CFLAGS=-O2 -march=native"]) == expected


def test_skipping_is_closed_over_dependants():
    assert options(flags=["--without-wx"]).skip == ("debugger", "et", "observer", "wx")
    assert options(flags=[], skip=["xmerl"]).skip == ("common_test", "edoc", "erl_docgen", "xmerl")


def test_the_server_profile_keeps_what_other_options_need():
    assert {"dialyzer", "edoc", "megaco"} <= set(options(profile="server").skip)
    kept = options(profile="server", plt=True, docs=True, flags=["--with-odbc"])
    assert not {"dialyzer", "edoc", "erl_docgen", "odbc"} & set(kept.skip)
    assert {"crypto", "ssl", "dialyzer", "odbc"} <= set(kept.required_applications())


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"skip": ["stdlib"]}, "stdlib is essential"),
        ({"flags": ["--without-ssl"]}, "ssl is essential"),
        ({"flags": ["--with-ssl=no"]}, "ssl is essential"),
        ({"skip": ["megacoo"]}, "'megacoo' is not an application"),
        ({"skip": ["dialyzer"], "plt": True}, "build_plt needs it"),
        ({"flags": ["--prefix=/usr"]}, "--prefix cannot be set"),
        ({"flags": ["-O2"]}, "go in build_env"),
        ({"flags": ['--with-x="a\'b"']}, "not a configure flag"),
        ({"flags": ["--with-x 'a"]}, "unclosed quote"),
        ({"flags": ["--with-ssl=/a"], "openssl": "/b"}, "Keep one"),
        ({"openssl": "relative"}, "absolute"),
        ({"env": {"DESTDIR": "/tmp"}}, "set by the build itself"),
        ({"env": {"A B": "1"}}, "not the name"),
        ({"env": {"CC": None}}, "one line of text"),
        ({"env": "gcc"}, "dict"),
        ({"emulators": ["fast"]}, "debug, lcnt"),
        ({"profile": "tiny"}, "full, server"),
    ],
)
def test_bad_options_are_refused(params, words):
    assert words in refused("invalid_input", options, **params).message


def test_any_options_are_refused_or_survive_a_round_trip():
    rng, accepted = random.Random(7), 0
    flags = [
        *DEFAULTS,
        "--with-odbc",
        "--with-ssl=/x",
        "--enable-x=a b",
        '"--with-y=a --b"',
        "CC=cc -m64",
        "'",
        "",
        "X=",
    ]
    for _round in range(500):
        params = {
            "flags": rng.sample(flags, rng.randrange(4)),
            "skip": rng.sample(sorted(DEPENDANTS), rng.randrange(4)),
            "profile": rng.choice(["full", "server"]),
            "env": rng.choice([{}, {"CFLAGS": " -O1 "}, {"N": 3}]),
            "emulators": rng.choices(["debug", "lcnt"], k=rng.randrange(3)),
            **{name: rng.random() < 0.3 for name in ("docs", "plt", "debug_symbols")},
        }
        try:
            chosen = options(**params)
        except BeamError:
            continue
        accepted += 1
        assert BuildOptions.from_identity(json.loads(json.dumps(chosen.identity()))) == chosen
    assert accepted > 200


def test_an_identity_from_a_newer_release_is_refused():
    refused("invalid_input", BuildOptions.from_identity, {"lto": True})


def test_the_documentation_agrees_with_the_argument_spec():
    documented = yaml.safe_load(ModuleDocFragment.BUILD)["options"]
    assert all(entry.pop("description") for entry in documented.values())
    assert documented == BUILD_OPTIONS
