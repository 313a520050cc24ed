"""A tree laid out like OTP's, in miniature, whose bootstrap compiler is a real erlc."""

import os

import pytest

from ..support import need, processes_of, sh, until
from ..support.errors import refused
from ..support.machine import script
from ..support.otp import runtime

TOP = """CROSS_COMPILING = no
export PATH := $(ERL_TOP)/bootstrap/bin:$(PATH)
all: libs
all_bootstraps: emulator bootstrap_setup
emulator:
bootstrap_setup:
libs:
\tfor app in lib/*/; do $(MAKE) -C $$app opt || exit 1; done
install:
"""
APP = """opt: $(patsubst src/%.erl,ebin/%.beam,$(wildcard src/*.erl))
ebin/%.beam: src/%.erl
\t@mkdir -p ebin; echo " ERLC\t$@"
\t$(BEFORE) erlc -W -I include $(FLAGS) -o ebin $<
"""
TREE = {
    "Makefile": TOP,
    "make/host/otp.mk": "CROSS_COMPILING = no\n",
    "erts/emulator/host/Makefile": "# ERTS_SKIP_DEPEND\ngenerate all:\n",
    "lib/erl_interface/Makefile": "opt:\n",
    "lib/stdlib/Makefile": APP,
}


def module(name, body="1", head=""):
    return f"-module({name}).\n{head}\n-export([f/0]).\nf() -> {body}.\n"


@pytest.fixture
def tree(stub, directory):
    def make(files):
        build = stub("27.1", files={**TREE, **files})
        (build.top / "bootstrap/bin").mkdir(parents=True)
        (erts,) = runtime().glob("erts-*/bin")
        (build.top / "bootstrap/bin/erlc").symlink_to(erts / "erlc")
        launch = f'ROOTDIR={runtime()} BINDIR={erts} EMU=beam PROGNAME=erl exec {erts}/erlexec "$@"'
        script(build.top / "bootstrap/bin/erl", f"echo $$ >> {build.directory}/vms\n{launch}")
        return build

    return make


def vms(build):
    return (build.directory / "vms").read_text().split() if (build.directory / "vms").exists() else []


def value(build, name):
    paths = build.top.glob("lib/*/ebin")
    return sh(build.top / "bootstrap/bin/erl", "-noinput", "-pa", *paths, "-eval", f"io:write({name}:f()), halt().")


def test_one_vm_compiles_many_applications_and_ends_with_the_build(tree, directory):
    files = {f"lib/{app}/src/{app}{n}.erl": module(f"{app}{n}", n) for app in ("stdlib", "ssl") for n in range(3)}
    build = tree({**files, "lib/ssl/Makefile": APP, "lib/ssl/src/noisy.erl": module("noisy", "X = 1, 2")})
    build(jobs=1)
    assert len(vms(build)) == 1 and int(vms(build)[0]) not in processes_of(directory)
    until(lambda: not processes_of(directory), 10)  # The VM's erl_child_setup ends a moment after it.
    assert value(build, "ssl2") == "2"
    assert "variable 'X' is unused" in build.log.read_text()
    assert any(report["progress"].endswith("%") for report in build.reports)


def test_applications_are_built_side_by_side(tree):
    meet = "opt:\n\ttouch here; timeout 60 sh -c 'until test -f ../{}/here; do sleep 0.05; done'\n"
    build = tree({"lib/ssl/Makefile": meet.format("ssh"), "lib/ssh/Makefile": meet.format("ssl")})
    build()
    assert "plain recipe" not in build.log.read_text()


def test_an_order_that_we_do_not_know_falls_back_to_the_plain_recipe(tree):
    needs_a = {"lib/b/Makefile": "opt:\n\ttest -f ../a/built && touch built\n", "lib/b/src/largest.erl": "%"}
    build = tree({"lib/a/Makefile": "opt:\n\ttouch built\n", **needs_a})
    build(jobs=1)
    assert "plain recipe" in build.log.read_text() and (build.top / "lib/b/built").exists()


def test_the_plain_recipe_shows_progress_too(tree):
    fails_once = "opt:\n\ttest -f tried || { touch tried; false; }\n"
    build = tree({"lib/erl_interface/Makefile": fails_once, "lib/stdlib/src/m.erl": module("m")})
    build()
    assert "plain recipe" in build.log.read_text()
    assert any(report["progress"].endswith(" 99%") for report in build.reports)


def test_erl_interface_gets_the_headers_that_its_dependency_step_copies(tree):
    otp29 = "ifneq ($(ERTS_SKIP_DEPEND),true)\nopt: md5.h\nendif\nopt:\n\ttest -f md5.h\nmd5.h:\n\ttouch $@\n"
    build = tree({"lib/erl_interface/Makefile": otp29})
    build()
    assert "plain recipe" not in build.log.read_text()


def test_a_compile_error_is_reported_in_the_compilers_words(tree):
    error = refused("build_failed", tree({"lib/stdlib/src/bad.erl": module("bad", "g()")}))
    assert error.details["first_error"].endswith("bad.erl:4:8: function g/0 undefined")


def test_a_job_sees_its_own_path_and_environment_and_no_earlier_ones(tree):
    transform = (
        "-module(pt).\n-export([parse_transform/2]).\nparse_transform(Forms, _) ->\n"
        "[case F of {{function, L, f, 0, _}} -> {{function, L, f, 0, [{{clause, L, [], [], [{{atom, L, {}}}]}}]}};"
        " _ -> F end || F <- Forms].\n"
    )
    files = {}
    for app in ("a", "b"):
        files[f"lib/{app}/Makefile"] = f"FLAGS = -pa ebin\n{APP}ebin/{app}.beam: ebin/pt.beam\n"
        files[f"lib/{app}/src/pt.erl"] = transform.format(f"from_{app}")
        files[f"lib/{app}/src/{app}.erl"] = module(app, head="-compile({parse_transform, pt}).")
    files["lib/c/Makefile"] = f"BEFORE = ERL_COMPILER_OPTIONS=\"[{{d,'V',7}}]\"\n{APP}"
    build = tree({**files, "lib/c/src/c1.erl": module("c1", "?V")})
    build(jobs=1)
    assert len(vms(build)) == 2
    assert [value(build, name) for name in ("a", "b", "c1")] == ["from_a", "from_b", "7"]


def test_a_killed_vm_costs_no_module(tree):
    kill = "ebin/two.beam: ebin/one.beam | kill\nkill: ebin/one.beam\n\tkill -9 `head -1 $(ERL_TOP)/../../vms`\n"
    files = {f"lib/stdlib/src/{name}.erl": module(name, name) for name in ("one", "two")}
    build = tree({**files, "lib/stdlib/Makefile": APP + kill.replace("`\n", "` && touch kill\n")})
    build(jobs=1)
    assert value(build, "two") == "two" and "plain recipe" not in build.log.read_text()


def test_modules_are_reused_until_anything_that_they_read_changes(tree, directory):
    need("ccache")

    def built(inner="1", flags="", **more):
        files = {
            "lib/stdlib/Makefile": f"FLAGS = -DW=0 {flags}\n{APP}",
            "lib/stdlib/src/m.erl": module("m", "?V", '-include("outer.hrl").'),
            "lib/stdlib/include/outer.hrl": '-include("deep/inner.hrl").\n',
            "lib/stdlib/include/deep/inner.hrl": f"-define(V, {inner}).\n",
        }
        build = tree({**files, **more})
        build(ccache_dir=directory / "cache")
        return "compiled" if vms(build) else "reused", value(build, "m")

    assert [built(), built(), built("2")] == [("compiled", "1"), ("reused", "1"), ("compiled", "2")]
    assert built(flags="+debug_info") == ("compiled", "1")
    stamped = "+'{parse_transform,sys_pre_attributes}'"
    assert [built(flags=stamped), built(flags=stamped)] == [("compiled", "1"), ("reused", "1")]
    assert built(**{"lib/stdlib/src/outer.hrl": "-define(V, shadowed).\n"}) == ("compiled", "shadowed")
    assert built(**{"bootstrap/lib/compiler/ebin/new.beam": "another compiler"}) == ("compiled", "1")
    for entry in (directory / "cache/beam").glob("*/*"):
        os.truncate(entry, 100)
    assert built() == ("compiled", "1")


def test_the_slowest_file_is_started_first(tree):
    emulator = """# ERTS_SKIP_DEPEND
EPCRE_LIB = regex.a
PCRE_GENINC = regex.inc
generate:
all: first.o second.o regex.a
regex.a: regex.o
regex.o: regex.inc
first.o second.o third.o regex.o regex.inc:
\t@echo $@ >> order; sleep 0.2; touch $@
second.o: third.o
.SECONDARY:
"""
    build = tree({"erts/emulator/host/Makefile": emulator})
    build()
    order = (build.top / "erts/emulator/order").read_text().split()
    assert order[0] == "regex.inc" and "regex.o" in order[1:3] and len(order) == 5
