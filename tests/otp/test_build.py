import hashlib
import json
import os
import pwd
import sys

import pytest

from ..support import need, processes_of, sh, until
from ..support.ansible import LIVE
from ..support.installs import Gate, assert_tidy
from ..support.otp import running_version, stub_source

DAEMON = "setsid sleep 600 </dev/null >/dev/null 2>&1 &"


def args_for(source, **more):
    return {"version": source.version, "src": source.path, **more}


def test_alone_it_publishes_without_activating_and_leaves_no_process(modules, home, directory):
    args = args_for(stub_source(directory, compression="xz", make=DAEMON))
    assert modules("otp_build", **args, _check=True)["changed"] and not home.exists()
    built = modules("otp_build", **args)
    assert (built["changed"], built["method"], running_version(built["path"])) == (True, "source", "25.2.3")
    assert not (home / "current").exists()
    assert_tidy(home, trees=1)
    assert not modules("otp_build", **args)["changed"]
    assert modules("otp_build", **args, build_skip=["megaco"], _check=True)["changed"]


def test_as_a_task_it_shows_progress_and_takes_home_from_the_action_group(play, home, directory):
    gate = Gate(directory)
    task = {"erlmcp.beam.otp_build": args_for(stub_source(directory, make=gate.hook))}
    run = play.start([{"module_defaults": {"group/erlmcp.beam.beam": {"home": home}}, "tasks": [task]}], env=LIVE)
    assert any("OTP 25.2.3 make" in line for line in run.stdout)
    gate.open()
    assert play.result(run).count("changed") == 1 and running_version(home / "otp-25.2.3") == "25.2.3"


def test_the_environment_does_not_leak_in_and_the_build_is_niced(modules, directory, output):
    bad = dict.fromkeys(
        ["ERL_TOP", "ERL_LIBS", "ERL_FLAGS", "ERL_AFLAGS", "ERL_ROOTDIR", "MAKEFLAGS", "DESTDIR"], "leak"
    )
    source = stub_source(directory, make=f"env > {output}/env; nice > {output}/nice")
    modules("otp_build", **args_for(source), _env=bad)
    assert "leak" not in (output / "env").read_text()
    assert int((output / "nice").read_text()) == min(19, os.nice(0) + 10)


def test_it_can_be_aborted(modules, home, directory):
    gate = Gate(directory)
    args = args_for(stub_source(directory, make=f"{DAEMON}\n{gate.hook}"))
    job = modules("otp_build", **args, wait=0)["job"]
    gate.reached()
    info = modules("otp_info")
    assert (info["status"], info["jobs"][0]["phase"]) == ("installing", "make")
    assert modules.fails("otp_attempt", state="cleared")["error"] == "in_use"
    assert modules("otp_build", **args, state="aborted")["changed"]
    assert processes_of(directory) == []
    assert modules.fails("otp_build", **args, job=job)["error"] == "aborted"
    assert_tidy(home, trees=0)


def test_a_build_that_nobody_polls_aborts_itself(modules, home, directory):
    modules("otp_build", **args_for(stub_source(directory, make="sleep 600")), wait=0, abandon_after=1)
    until(lambda: not processes_of(directory))
    info = modules("otp_info")
    assert (info["status"], info["failure"]["error"]) == ("failed", "aborted")
    assert [*home.glob("store/*"), *home.glob("build/*")] == []


@pytest.mark.parametrize(
    ("hooks", "options", "error", "said"),
    [
        ({"make": "sleep 600"}, {"timeout": 2}, "timeout", "over 2 s"),
        ({"make": "head -c 3M /dev/zero > big; sleep 600"}, {"max_build_mb": 2}, "build_too_large", "passed 2 MB"),
        ({"install": 'rm "$root"/lib/crypto-*/priv/lib/crypto.so'}, {}, "missing_libs", "crypto does not work"),
        ({"install": 'rm "$prefix"/bin/erlc'}, {}, "missing_binaries", "erlc"),
        ({"install": 'ln -s /bin/true "$prefix"/bin/dialyzer'}, {"build_plt": True}, "worker_crashed", "the PLT"),
        ({"files": {"OTP_VERSION": "25.1\n"}}, {}, "version_mismatch", "source is of OTP 25.1"),
        ({"files": {"../../out": ""}}, {}, "bad_archive", "outside"),
        ({}, {"patch_texts": ["--- a/make.sh\n+++ b/make.sh\n@@ -1 +1 @@\n-no\n+yes"]}, "build_failed", "Patch 1"),
        ({}, {"source_checksum": "0" * 64}, "checksum_mismatch", "source_checksum says"),
        ({}, {"build_jobs": "0"}, "invalid_input", "build_jobs"),
        ({}, {"build_user": "no-such-user"}, "invalid_input", "no user"),
        ({}, {"src": "/no/such/file"}, "invalid_input", "otp_fetch"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing(modules, home, directory, hooks, options, error, said):
    failed = modules.fails("otp_build", **args_for(stub_source(directory, **hooks), **options))
    assert failed["error"] == error and said in failed["msg"]
    assert_tidy(home, trees=0)


def test_root_builds_as_the_user_who_became_root_and_owns_the_result(modules, home, directory):
    need(root=True)
    (directory / "elsewhere").mkdir()
    trap = f'ln -s {directory}/elsewhere "$prefix/.erlmcp"; '
    source = stub_source(
        directory, install=trap + 'id -un > "$prefix/who"; chmod -R go= "$prefix"; chmod o+w "$prefix/who"'
    )
    sudo = {"SUDO_UID": pwd.getpwnam("nobody").pw_uid}
    modules("otp_build", **args_for(source), _env=sudo, _prefix=["sh", "-c", 'umask 077; exec "$@"', "sh"])
    assert (home / "otp-25.2.3/who").read_text() == "nobody\n" and list(directory.glob("elsewhere/*")) == []
    paths = [home, home / "store", *home.glob("store/**/*")]
    assert {(path.stat().st_uid, path.stat().st_mode & 0o026) for path in paths} == {(0, 0o004)}

    home.chmod(0o700)
    assert (
        "who cannot reach" in modules.fails("otp_build", **args_for(stub_source(directory, "25.1")), _env=sudo)["msg"]
    )


# It adopts the detached job, so that the peak counts that too; only ours is Python, and so of interest.
PEAK = """
import ctypes, os, pathlib, subprocess, sys, time
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
module, peak = subprocess.Popen(sys.argv[2:]), 0
while module.poll() is None:
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cmdline").read_bytes().split(b"\\0")[1:-1] == [os.fsencode(arg) for arg in sys.argv[3:]]:
                peak = max(peak, int((process / "status").read_text().split("VmHWM:")[1].split()[0]))
        except (OSError, IndexError):
            pass
    time.sleep(0.01)
pathlib.Path(sys.argv[1]).write_text(str(peak // 1024))
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_download_or_the_log(modules, https, directory):
    def peak(module, **args):
        result = modules.result(modules.start(module, **args, _prefix=[sys.executable, "-c", PEAK, directory / "peak"]))
        return result, int((directory / "peak").read_text())

    code = "import ansible.module_utils.basic; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    bare = int(sh(sys.executable, "-c", code)) // 1024
    https.routes["/big"] = body = bytes(200 * 2**20)
    url, checksum = f"{https.url}/big", hashlib.sha256(body).hexdigest()
    fetched, fetching = peak("otp_fetch", version="25.2.3", url=url, checksum=checksum, ca_path=https.ca)
    noisy = "head -c 100M /dev/zero | tr '\\0' x; yes a-line-of-output | head -n 200000"
    built, building = peak(
        "otp_build", **args_for(stub_source(directory, make=noisy, files={"big": "x" * 100 * 2**20}))
    )
    print(json.dumps({"bare": bare, "fetch": fetching, "build": building}))
    assert fetched["size"] == len(body) and built["method"] == "source"
    assert bare / 2 < fetching < bare + 40 and bare / 2 < building < bare + 40
