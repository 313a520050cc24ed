"""What users do with a runtime once it is there."""

import shutil

import pytest

from ..support import need, sh
from ..support.ansible import ONLINE, warnings_of
from ..support.otp import stub_source

pytestmark = pytest.mark.usefixtures("leave_no_process")


def test_bundling_is_shown_by_running_a_copy(modules, install, home, directory):
    install()
    assert modules("otp_verify", require=["bundling"])["features"]["bundling"]
    # A crypto that needs a library beside the runtime, which a release does not take along.
    (directory / "nif.c").write_text("int needed(void) { return 0; }")
    private = (
        f'cc -shared -o "$prefix/libprivate.so" {directory}/nif.c; nif=$(echo "$root"/lib/crypto-*/priv/lib); '
        'mv "$nif/crypto.so" "$prefix/libcrypto-nif.so"; '
        'cc -shared -o "$nif/crypto.so" -Wl,--no-as-needed -L"$prefix" -lcrypto-nif -Wl,-rpath,"$prefix"'
    )
    install("25.3", install=private)
    assert modules.fails("otp_verify", require=["bundling"])["missing"] == ["bundling"]


@pytest.mark.slow
def test_conda_warns_about_releases_and_cannot_be_bundled(modules):
    need("micromamba")
    installed = modules("otp_unpack", version="28.3.3", method="conda", _env=ONLINE)
    assert "mix release" in warnings_of(installed)
    assert modules.fails("otp_verify", version="28.3.3", require=["bundling"])["missing"] == ["bundling"]
    assert not modules("otp_attempt", version="28.3.3", activate=False, update=["conda"], _env=ONLINE).get("warnings")


def test_the_same_request_in_an_empty_home_gives_the_same_root(install, home):
    first = install()["tree"]
    shutil.rmtree(home)
    assert install()["tree"] == first


def test_erl_call_is_on_the_path_and_somebody_elses_is_left_alone(modules, install, home, directory):
    install()
    assert "where" in sh("sh", "-c", f". {home}/env.sh; erl_call -h 2>&1 || true", env={"PATH": "/usr/bin:/bin"})
    (directory / "bin").mkdir()
    (directory / "bin/start_erl").write_text("theirs")
    linked = modules("otp_switch", version="25.2.3", link_dir=directory / "bin")
    assert (directory / "bin/erl_call").resolve() == (home / "current/bin/erl_call").resolve()
    assert "start_erl is not linked" in warnings_of(linked) and (directory / "bin/start_erl").read_text() == "theirs"


@pytest.mark.parametrize(
    ("option", "name", "cause"),
    [
        ("build_dir", "LINFO2", "rewrite O2"),
        ("build_dir", "my builds", "a space"),
        ("home", ".erlang", "reads a file of that name"),
        ("cache_dir", "file/cache", "is a file"),
    ],
)
def test_a_path_that_otp_cannot_live_in_is_refused_by_its_own_name(modules, directory, option, name, cause):
    (directory / "file").touch()
    refused = modules.fails("otp_build", version="27.3", state="checked", **{option: directory / name})["msg"]
    assert cause in refused and f"otp_{option} " in refused


def test_a_vm_that_needs_an_emulator_flag_gets_it_from_then_on(modules, home, directory, before_erl):
    before_erl.file.write_text('case " $* " in *" +sbtu "*) ;; *) kill -SEGV $$;; esac')
    build = {"version": "25.2.3", "src": stub_source(directory, install=before_erl.hook).path}
    assert "otp_verify_flags" in modules.fails("otp_build", **build)["msg"]
    modules("otp_build", **build, verify_flags="+sbtu")
    shutil.rmtree(home / "run")
    assert modules("otp_switch", version="25.2.3")["changed"]
