"""The next run recovers."""

import threading

import pytest

from ..support import processes_of, snapshot, until
from ..support.installs import Gate
from ..support.machine import read_only
from ..support.otp import stub_source

pytestmark = pytest.mark.usefixtures("leave_no_process")


def test_a_corrected_url_is_used_while_the_old_download_is_stalled(modules, https, source, directory):
    released = threading.Event()
    https.routes.update({"/stalled": lambda _request: released.wait(300), "/right": source.path})
    fetch = {"version": "25.2.3", "checksum": source.checksum, "ca_path": https.ca, "stall_timeout": 300}
    assert modules("otp_fetch", **fetch, url=f"{https.url}/stalled", wait=0)["running"]
    until(lambda: https.requests)
    assert modules("otp_fetch", **fetch, url=f"{https.url}/right", wait=30).get("url") == f"{https.url}/********"
    assert https.requests[-1].path == "/right"
    until(lambda: not processes_of(directory), 30)  # The old job has given way.
    released.set()


@pytest.mark.slow
def test_the_workers_of_a_killed_controller_stop_polling(play, home, directory):
    gate = Gate(directory)
    build = {"home": home, "version": "25.2.3", "src": stub_source(directory, make=gate.hook).path, "abandon_after": 5}
    run = play.start([{"tasks": [{"erlmcp.beam.otp_build": build}]}])
    gate.reached()
    run.kill()
    run.wait()
    until(lambda: not processes_of(directory), 60)
    run.stdout.close()
    assert list(home.glob("store/*")) == []


def test_a_read_only_home_with_the_version_and_a_handler_needs_no_change(modules, install, home):
    install()
    handler = {"name": "h", "events": ["otp.*"], "argv": ["true"], "wait": True}
    modules("notification_handler", **handler)
    steps = [
        ("otp_attempt", {"version": "25.2.3"}),
        ("otp_attempt", {"state": "notified"}),
        ("otp_switch", {"version": "25.2.3"}),
        ("otp_prune", {}),
        ("notification_handler", handler),
        ("notification", {"state": "resumed"}),
    ]
    assert [modules(name, **args, _prefix=read_only(home))["changed"] for name, args in steps] == [False] * 6


def test_a_switch_leaves_the_directories_in_env_sh_alone(modules, install, home, directory):
    install(activate=False)
    modules("otp_attempt", version="25.2.3", cache_dir=directory / "it's elsewhere")
    before = snapshot(home)
    assert not modules("otp_switch", version="25.2.3")["changed"] and snapshot(home) == before


@pytest.mark.parametrize(
    "killing",
    [
        "kill -HUP $$",
        "sh -c 'kill -9 $$'; exit $?",
        # Before the probe's own program has begun.
        """set -- -eval 'os:cmd("kill " ++ os:getpid()), timer:sleep(infinity)' "$@" """,
    ],
)
def test_a_vm_that_another_process_kills_proves_nothing(modules, install, before_erl, killing):
    install(install=before_erl.hook)
    before_erl.file.write_text(killing)
    assert modules.fails("otp_verify", max_age=0)["error"] == "verify_inconclusive"
    before_erl.file.write_text("kill -SEGV $$")
    assert modules.fails("otp_verify", max_age=0)["error"] == "smoke_failed"
