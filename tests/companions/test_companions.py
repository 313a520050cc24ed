"""rebar3 and Elixir, on a real OTP 25. A second copy of it, labelled 26, stands for another major."""

import hashlib
import io
import os
import shutil
import signal
import subprocess
import zipfile

import pytest

from ..support import need, sh, snapshot
from ..support.otp import stub_source
from .assets import assets

ELIXIR, REBAR3 = "1.14.0", "3.19.0"
ZIP = f"/v{ELIXIR}/elixir-otp-25.zip"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def source(directory, version="25.2.3"):
    return stub_source(directory, version, install=f'cp -R {assets()}/unpacked/usr/lib/erlang/lib "$root"')


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return data.getvalue()


def run(home, command, **options):
    """As a user's shell would, in a directory of no project."""
    env = {"PATH": "/usr/bin:/bin", "HOME": str(home.parent), "LANG": "C.UTF-8"}
    argv = ["sh", "-c", f'. "$0/env.sh"; {command}', home]
    return subprocess.Popen(argv, env=env, cwd=home.parent, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)


def says(home, command):
    return run(home, command, text=True).communicate()[0].strip()


def trees(home):
    return sorted((home / "companions/store").glob("*"))


@pytest.fixture
def otp(modules, directory):
    def install(version="25.2.3", **consent):
        modules("otp_build", version=version, src=source(directory, version).path)
        modules("otp_switch", version=version, **consent)

    install()
    return install


@pytest.fixture
def serve(https):
    def offer(data, path=ZIP):
        https.routes.update({path: data, f"{path}.sha256sum": f"{sha256(data)}  {path.rpartition('/')[2]}\n".encode()})

    offer((assets() / "elixir.zip").read_bytes())
    return offer


@pytest.fixture
def elixir(https, serve):
    url = https.url + "/v{version}/elixir-otp-{otp_major}.zip"
    return {"name": "elixir", "version": ELIXIR, "url": url, "ca_path": https.ca}


@pytest.fixture
def rebar3(https):
    https.routes[f"/{REBAR3}/rebar3"] = data = (assets() / "rebar3").read_bytes()
    where = {"url": https.url + "/{version}/rebar3", "ca_path": https.ca}
    return {"name": "rebar3", "version": REBAR3, "checksum": f"sha256:{sha256(data)}", **where}


def test_install_repair_and_remove(otp, modules, home, https, elixir, rebar3):
    before = snapshot(home)
    assert modules("otp_companion", **elixir, _check=True)["diff"] == {
        "before": {"version": None},
        "after": {"version": ELIXIR},
    }
    assert snapshot(home) == before and not https.requests
    both = [modules.start("otp_companion", **elixir) for _unused in range(2)]
    results = sorted(map(modules.result, both), key=lambda result: result["changed"])
    assert [result["changed"] for result in results] == [False, True] and len(https.requests) == 2
    assert "was compiled with OTP 24" in str(results[1]["warnings"])  # Debian's is.
    assert modules("otp_companion", **rebar3)["changed"]
    assert says(home, """elixir -e 'IO.puts(System.version() <> " " <> hd(System.argv()))' 'a b'""") == f"{ELIXIR} a b"
    (home.parent / "src").mkdir()
    (home.parent / "src/a.app.src").write_text('{application, a, [{vsn, "1"}]}.\n')
    (home.parent / "src/a.erl").write_text("-module(a).\n")
    assert says(home, "rebar3 compile >&- && ls _build/default/lib/a/ebin").split() == ["a.app", "a.beam"]

    https.requests.clear()
    before = snapshot(home)
    for settings in (elixir, rebar3, {**elixir, "version": f"v{ELIXIR}-otp-25"}):
        assert not modules("otp_companion", **settings)["changed"]
    assert snapshot(home) == before and not https.requests

    (home / "companions/elixir-otp-25/lib/mix/ebin/Elixir.Mix.beam").unlink()
    assert modules("otp_companion", **elixir)["changed"]
    assert f"Mix {ELIXIR}" in says(home, "mix --version") and len(trees(home)) == 2

    with run(
        home, """exec elixir -e 'IO.puts(1); IO.read(:line); IO.puts(URI.encode("a b"))'""", stdin=subprocess.PIPE
    ) as vm:
        vm.stdout.readline()
        assert modules("otp_companion", name="elixir", state="absent")["changed"]
        assert vm.communicate(b"\n")[0] == b"a%20b\n"  # It still loads modules.
    assert not modules("otp_companion", name="elixir", state="absent")["changed"]
    assert os.listdir(home / "companions/bin") == ["rebar3"] and len(trees(home)) == 1


@pytest.mark.slow
@pytest.mark.measured
def test_a_switch_never_runs_another_majors_elixir(otp, modules, home, elixir, serve):
    modules("otp_companion", **elixir)
    root = "elixir -e 'IO.puts(:code.root_dir())'"
    otp("25.3")
    assert says(home, root).startswith(f"{home}/store/25.3-")
    otp("26.1", allow_incompatible=True)
    refusal = "mix: elixir is not installed for OTP 26. Run the role erlmcp.beam.otp with otp_elixir_version.\n127"
    assert says(home, "mix --version; echo $?") == refusal
    assert says(home, f'PATH="$0/otp-25.2.3/bin:$PATH" {root}').startswith(f"{home}/store/25.2.3-")
    assert "no elixir 1.14.0 for OTP 26" in modules.fails("otp_companion", **elixir)["msg"]
    assert not modules("otp_companion", **elixir, otp_version="25.x")["changed"]
    modules("otp_switch", version="25.3")
    assert says(home, f"PATH=/usr/bin:/bin $0/companions/bin/{root}").startswith(f"{home}/store/25.3-")


@pytest.mark.slow
@pytest.mark.measured
def test_a_failure_keeps_what_worked(otp, modules, home, https, elixir, rebar3, serve):
    modules("otp_companion", **elixir)
    kept, newer, path = trees(home), {**elixir, "version": "1.15.0"}, "/v1.15.0/elixir-otp-25.zip"
    programs = [f"bin/{name}" for name in ("elixir", "elixirc", "iex", "mix")]
    for data, error in (
        (https.routes[ZIP], "version_mismatch"),
        (https.routes[ZIP][:100_000], "bad_archive"),
        (zipped({"../../../escaped": ""}), "bad_archive"),
        (zipped({"elixir-1.15.0/Makefile": ""}), "missing_binaries"),
        (zipped(dict.fromkeys(programs, "#!/bin/sh\nexit 0")), "smoke_failed"),
        (
            zipped(dict.fromkeys(programs, "#!/bin/sh\necho 'Mix 1.15.0 (compiled with Erlang/OTP 26)'")),
            "version_mismatch",
        ),
    ):
        serve(data, path)
        assert modules.fails("otp_companion", **newer)["error"] == error
    https.routes[path] = b"changed"
    assert modules.fails("otp_companion", **newer)["error"] == "checksum_mismatch"
    https.routes[f"{path}.sha256sum"] = b"<html>"
    assert "holds no SHA-256" in modules.fails("otp_companion", **newer)["msg"]
    assert modules.fails("otp_companion", **{**rebar3, "checksum": "0" * 64})["error"] == "checksum_mismatch"
    for settings, cause in (
        ({**rebar3, "checksum": None}, "otp_rebar3_checksum"),
        ({**elixir, "version": 1.10}, "all three numbers"),
        ({**elixir, "version": "1.14.0-otp-26"}, "is not for OTP 25"),
        ({**elixir, "otp_version": "27"}, "has no OTP 27.x"),
        ({**newer, "url": "http://127.0.0.1:9/a.zip", "checksum": "0" * 64}, "not HTTPS"),
    ):
        assert cause in modules.fails("otp_companion", **settings)["msg"]
    assert trees(home) == kept and not list(home.parent.rglob("escaped"))
    assert f"Mix {ELIXIR}" in says(home, "mix --version")


def test_with_no_otp(modules, home, elixir):
    assert modules.fails("otp_companion", **elixir)["error"] == "not_installed"
    assert modules("otp_companion", **elixir, _check=True)["changed"]
    assert not modules("otp_companion", name="elixir", state="absent")["changed"]
    assert not home.exists()


@pytest.mark.slow
def test_a_kill_leaves_it_whole_or_absent(otp, modules, home, rebar3):
    points = "download:write download:renamed companion-seal:rename companion:rename companion:renamed"
    for point in [*points.split(), "companion-launcher:rename"]:
        shutil.rmtree(home / "companions", ignore_errors=True)
        killed = modules.start(
            "otp_companion", **rebar3, _env={"FIRST_PHASE": "EXECUTION", "FIRST_CRASH_TARGET": point}
        )
        assert modules.result(killed)["rc"] == -signal.SIGKILL
        if (link := home / "companions/rebar3-otp-25").is_symlink():
            assert REBAR3 in says(home, f"{link}/bin/rebar3 version")
        assert modules("otp_companion", **rebar3)["changed"]
        assert REBAR3 in says(home, "rebar3 version")
        assert len(trees(home)) == 1 and not list((home / "companions").rglob(".*.*"))


@pytest.mark.slow
@pytest.mark.measured
@pytest.mark.compat
def test_through_the_role(play, directory, home, https, elixir, rebar3):
    need("fish")
    settings = source(directory).vars(otp_home=home, otp_ca_path=https.ca)
    for one in (elixir, rebar3):
        settings.update({f"otp_{one['name']}_{key}": one[key] for key in ("version", "url", "checksum") if key in one})
    assert play("erlmcp.beam.install", "--check", vars=settings).count("changed") and not home.exists()
    play("erlmcp.beam.install", vars=settings)
    assert f"Mix {ELIXIR}" in says(home, "mix --version") and REBAR3 in says(home, "rebar3 version")
    https.routes.clear()
    assert play("erlmcp.beam.install", vars=settings).count("changed") == 0
    assert REBAR3 in sh("fish", "--no-config", "-c", f"source {home}/env.fish; rebar3 version", cwd=directory)

    active = (home / "current").resolve()
    play.fails("erlmcp.beam.install", vars={**settings, "otp_build_skip": ["ftp"], "otp_rebar3_version": "3.0.1"})
    assert (home / "current").resolve() == active and len(list(home.glob("store/*"))) == 2
