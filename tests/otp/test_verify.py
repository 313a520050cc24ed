import os
import shutil
from pathlib import Path

import pytest

from ..support import need, sh, snapshot
from ..support.ansible import warnings_of


def test_it_reports_what_the_runtime_can_do_and_remembers_a_pass(modules, install):
    install()
    first = modules("otp_verify", max_age=0)
    assert (first["version"], first["remembered"], first["changed"]) == ("25.2.3", False, False)
    assert [first["features"][name] for name in ("tls", "tagged_monitors", "heap_limits")] == [True] * 3
    assert modules("otp_verify", version="25.2.3")["remembered"]
    assert modules.fails("otp_verify", applications=["kernel", "wx"])["missing"] == ["wx"]
    assert modules.fails("otp_verify", max_age=0, timeout=0.001)["error"] == "verify_inconclusive"
    if int(first["erts"].split(".")[0]) < 16:
        lacking = ["priority_messages", "hibernate", "nominal_types"]
        assert modules.fails("otp_verify", require=["tls", *lacking])["missing"] == lacking


def test_the_environment_cannot_fool_it(modules, install, home, directory):
    install()
    lie = "-eval 'io:format(\"2~n\"), halt(0).'"
    (directory / ".erlang").write_text("halt(0).")
    (directory / "crypto.beam").write_text("not a module")
    hostile = dict.fromkeys(["ERL_AFLAGS", "ERL_FLAGS", "ERL_ZFLAGS", "ERL_OTP25_FLAGS"], lie)
    hostile.update(ERL_ROOTDIR="/nowhere", ERL_LIBS=directory, HOME=directory, LANG="C", LC_ALL="C")
    assert modules("otp_verify", max_age=0, _env=hostile)["version"] == "25.2.3"
    wrong = modules.fails("otp_verify", path=home / "current", version="25.2.4", _env=hostile)
    assert (wrong["error"], wrong["found"]) == ("version_mismatch", "25.2.3")


def test_it_checks_any_erlang(modules, install, directory):
    ours, theirs = Path(install()["tree"]), directory / "theirs"
    shutil.copytree(ours, theirs, symlinks=True)
    script = theirs / "lib/erlang/bin/erl"
    script.write_text(f'#!/bin/sh\nexec {ours}/bin/erl "$@"\n')
    assert "runs another tree" in modules.fails("otp_verify", path=theirs)["msg"]
    script.write_text("#!/bin/sh\necho 2\n")
    assert modules.fails("otp_verify", path=theirs)["error"] == "smoke_failed"
    script.write_text((ours / "lib/erlang/bin/erl").read_text().replace(str(ours), str(theirs)))
    assert [modules("otp_verify", path=theirs, version="25.2.3")["remembered"] for _run in "12"] == [False, True]
    next(theirs.glob("lib/erlang/lib/crypto-*/priv/lib/crypto.so")).unlink()
    assert "crypto" in modules.fails("otp_verify", path=theirs)["missing"]
    assert modules.fails("otp_verify", path=directory)["missing"] == ["erl", "erlc", "escript"]


def test_a_vm_that_is_told_to_stop_proves_nothing(modules, install, before_erl):
    install(install=before_erl.hook)
    # The VM outlives the timeout's SIGTERM, and answers before SIGKILL is due.
    before_erl.file.write_text("trap '' TERM; sleep 0.5")
    assert modules.fails("otp_verify", max_age=0, timeout=0.2)["error"] == "verify_inconclusive"
    # Another's SIGTERM, as the checks begin. By default a VM then shuts down, with status 0.
    at_first_output = (
        "Out = group_leader(), erlang:suspend_process(Out), spawn(fun Watch() -> case process_info(Out, messages) of "
        '{_, []} -> timer:sleep(1), Watch(); _ -> os:cmd("kill " ++ os:getpid()) end end)'
    )
    before_erl.file.write_text(f"set -- -eval '{at_first_output}' \"$@\"")
    killed = modules.fails("otp_verify", max_age=0)
    assert killed["error"] == "verify_inconclusive" and "killed" in killed["msg"]


def test_changed_files_are_noticed(modules, install, home):
    install()
    victim = next(home.glob("current/lib/erlang/lib/stdlib-*/ebin/zip.beam"))
    good = victim.read_bytes()
    victim.write_bytes(good + b"x")
    assert modules.fails("otp_verify")["error"] == "tree_damaged"
    assert modules("otp_info")["drift"][0].endswith("zip.beam has changed")
    victim.write_bytes(good[::-1])
    assert modules.fails("otp_verify")["error"] == "tree_damaged"  # By its time, since the last pass.
    shutil.rmtree(home / "run")
    before = snapshot(home)
    # With no record of a pass, nothing vouches for a file, so all are hashed.
    assert modules.fails("otp_verify", _check=True)["error"] == "tree_damaged" and snapshot(home) == before
    assert modules.fails("otp_verify", hashes=True)["problems"] == modules("otp_info", hashes=True)["drift"] != []


@pytest.mark.parametrize("touched", [False, True])
def test_a_changed_library_boots_the_vm_again(modules, install, directory, touched):
    need("cc")
    (directory / "empty.c").touch()
    sh("cc", "-shared", "-o", directory / "libsystem.so", directory / "empty.c")
    boots = f'sed -i "1a echo >> {directory}/boots; export LD_PRELOAD={directory}/libsystem.so" "$root/bin/erl"'
    install(install=boots)
    if touched:
        os.utime(directory / "libsystem.so")
    for _run in "12":
        assert not modules("otp_attempt", version="25.2.3")["changed"]
    assert (directory / "boots").read_text() == "\n" * (1 + touched)


def test_with_no_remembered_pass_the_contents_are_checked(modules, install, home):
    install()
    victim = next(home.glob("current/lib/erlang/lib/stdlib-*/ebin/zip.beam"))
    victim.write_bytes(bytes(victim.stat().st_size))
    shutil.rmtree(home / "run")
    assert modules("otp_info")["drift"] == [f"{victim.relative_to(home / 'current')} has changed"]
    begun = modules("otp_attempt", version="25.2.3")
    assert begun["status"] == "installing" and "zip.beam has changed" in warnings_of(begun)


def test_an_empty_seal_is_named(modules, install, home):
    install("25.1")
    install("25.2")
    (home / "previous/.erlmcp/install.json").write_text("")
    failed = modules.fails("otp_switch", version="previous")
    assert failed["error"] == "tree_damaged" and "install.json" in failed["msg"]
    assert "install.json" in warnings_of(modules("otp_attempt", version="25.1", allow_downgrade=True))
