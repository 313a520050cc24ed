"""The guide's playbook: a shared CI host."""

import pytest

from ..support import ROOT, processes_of, until
from ..support.otp import stub_source
from .support import ERL, VERSION

PLAYBOOK = ROOT / "docs/examples/ci-job.yml"
PROGRAM = """-module(job).
-export([test/0]).
test() ->
    file:write_file("root", code:root_dir()),
    os:cmd("setsid sleep 600 > /dev/null 2>&1 & until [ -e gate ]; do sleep 0.05; done"),
    halt().
"""


@pytest.mark.parametrize("ending", ["finishes", pytest.param("is cancelled", marks=pytest.mark.slow)])
@pytest.mark.compat
def test_a_job_keeps_its_runtime_from_a_prune_and_leaves_no_process(modules, play, home, directory, ending):
    modules("otp_build", version=VERSION, src=stub_source(directory).path)
    checkout = directory / "checkout"
    checkout.mkdir()
    (checkout / "job.erl").write_text(PROGRAM)
    job = {"job_id": "build 7", "job_otp": VERSION, "job_checkout": checkout, "otp_home": home}
    running = play.start(PLAYBOOK, vars={**job, "job_compile": ["erlc", "job.erl"], "job_test": [*ERL, "job:test()"]})
    until(lambda: running.poll() is not None or (checkout / "root").exists(), 300)
    assert running.poll() is None, play.result(running).output
    assert [kept["reason"] for kept in modules("otp_prune")["kept"]] == ["held by a session"]
    assert (checkout / "root").read_text().startswith(f"{home}/store/{VERSION}-")

    if ending == "finishes":
        (checkout / "gate").touch()
    else:
        modules("session_backend", id="build 7", state="absent")
    played = play.result(running)
    assert (played.code == 0, "session_ended" in played.output) == (ending == "finishes", ending != "finishes")
    until(lambda: not processes_of(directory))
    assert [removed["version"] for removed in modules("otp_prune")["removed"]] == [VERSION]
