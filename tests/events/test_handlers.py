"""Handlers, in four groups: lifecycle, execution, crash recovery and integration."""

import json
import os
import signal
import socket
import stat
import subprocess
import time

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.module_utils._host.locks import locked

from ..support import processes_of, snapshot, until
from ..support.https import answer
from ..support.machine import kill_all
from .support import Inbox, register, report, until_idle

GATE = "touch waiting; until [ -e gate ]; do sleep 0.02; done"


def send(modules, name="app.ping", **options):
    return modules("notification", name=name, **options)


def dead_after(modules, **options):
    failed = modules.fails("notification", name="app.ping", wait=True, **options)
    assert failed["error"] == "handler_failed"
    return failed["dead"][0]


class TestLifecycle:
    def test_registering_is_idempotent_and_check_mode_predicts_it(self, modules, home):
        handler = {"name": "h", "events": ["app.*"], "argv": ["true"]}
        assert modules("notification_handler", **handler, _check=True)["changed"] and not home.exists()
        assert modules("notification_handler", **handler)["changed"]
        assert not modules("notification_handler", **handler)["changed"]
        diff = modules("notification_handler", **handler, wait=True)["diff"]
        assert (diff["before"]["wait"], diff["after"]["wait"]) == (False, True)
        before = snapshot(home)
        assert modules("notification_handler", name="h", state="absent", _check=True)["changed"]
        assert snapshot(home) == before
        assert modules("notification_handler", name="h", state="absent")["changed"]
        assert not modules("notification_handler", name="h", state="absent")["changed"]
        assert modules("notification_info")["handlers"] == {}

    def test_the_defaults(self, modules):
        modules("notification_handler", name="h", events=["*"], argv=["true"])
        limits = {"timeout": 60, "restart_delay": 1, "max_pending": 1000, "wait": False}
        assert modules("notification_info")["handlers"]["h"]["settings"] == {
            "events": ["*"],
            "argv": ["true"],
            **limits,
        }

    def test_with_no_handler_nothing_is_stored(self, modules, home):
        assert not send(modules, wait=True)["changed"]
        assert not modules("notification", state="resumed")["changed"]
        assert not home.exists()

    def test_no_process_stays_once_nothing_is_pending(self, modules, home, directory, inbox):
        inbox.register(home, f"setsid sleep 600 & {GATE}")
        send(modules)
        until((directory / "waiting").exists)
        assert report(home, "inbox")["running"] and processes_of(directory)
        (directory / "gate").touch()
        until_idle(directory)
        assert inbox.names() == ["app.ping"]

    def test_the_sixth_crash_gives_a_delivery_up_with_its_output(self, modules, home, directory):
        register(
            home,
            "h",
            argv=["sh", "-c", 'date +%s.%N >> "$0"; echo boom; exit 3', f"{directory}/runs"],
            restart_delay=0.02,
        )
        dead = dead_after(modules)
        assert (dead["attempts"], dead["reason"], dead["rc"], dead["output"]) == (6, "exited", 3, "boom\n")
        runs = [float(line) for line in (directory / "runs").read_text().split()]
        assert len(runs) == 6 and runs[5] - runs[4] >= 0.02 * 16
        counts = report(home, "h")
        assert [counts[name] for name in ("started", "crashed", "delivered", "given_up")] == [6, 6, 0, 1]

    def test_removing_a_handler_ends_it_and_says_what_is_discarded(self, modules, home, directory, inbox):
        inbox.register(home, GATE)
        send(modules)
        until((directory / "waiting").exists)
        removed = modules("notification_handler", name="inbox", state="absent")
        assert "1 undelivered" in json.dumps(removed["warnings"])
        assert (processes_of(directory), list((home / "events/mailboxes").iterdir())) == ([], [])

    @pytest.mark.parametrize(
        "bad",
        [
            {"argv": []},
            {"argv": [""]},
            {"argv": ["a\0"]},
            {"argv": ["true"], "events": []},
            {"argv": ["true"], "events": ["otp.activated otp.removed"]},
            {"argv": ["true"], "headers": {"A": "b"}},
            {"argv": ["true"], "environment": {"A=B": "c"}},
            {"argv": ["true"], "timeout": 0},
            {"argv": ["true"], "timeout": float("nan")},
            {"argv": ["true"], "restart_delay": -1},
            {"argv": ["true"], "rate_limit": 0},
            {"argv": ["true"], "max_pending": 0},
            {"argv": ["true"], "chdir": "relative"},
            {"function": "os.system"},
            {"socket": "/" + "x" * 200},
            {"url": "http://hooks.example.com/"},
            {"url": "https://user:word@127.0.0.1/"},
            {"url": "https://127.0.0.1:port/"},
            {"url": "https://127.0.0.1/a b"},
            {"url": "file:///etc/hostname"},
            {"url": "https://127.0.0.1/", "headers": {"A": "b\r\nC: d"}},
        ],
        ids=str,
    )
    def test_bad_settings_are_refused(self, home, bad):
        with pytest.raises(BeamError) as refusal:
            register(home, "h", **bad)
        assert refusal.value.code == "invalid_input" and not home.exists()

    def test_bad_requests_are_refused(self, modules, home):
        for bad in ({"name": "Not a name"}, {"name": "otp.activated"}, {"name": "a", "data": {"x": "y" * 70000}}):
            assert modules.fails("notification", **bad)["error"] == "invalid_input"
        assert modules.fails("notification", state="replayed", handler="nobody")["error"] == "handler_not_found"
        assert modules.fails("notification_handler", name="../x", state="absent")["error"] == "invalid_input"
        assert modules.fails("notification_info", limit=-1)["error"] == "invalid_input"


class TestExecution:
    def test_a_command_gets_the_event_and_only_its_own_environment(self, modules, home, directory, inbox):
        inbox.register(home, "env > env", events=["app.*"], environment={"MINE": "$(x) 'y'"})
        assert send(modules, "other.ping")["handlers"] == []
        sent = send(modules, data={"text": "é\n$(x)"}, wait=True, _env={"TASK_SECRET": "x"})
        (event,) = inbox.events()
        assert (event["id"], event["data"]) == (sent["id"], {"text": "é\n$(x)"})
        assert (event["origin"]["host"], event["origin"]["home"]) == (os.uname().nodename, str(home))
        env = dict(line.split("=", 1) for line in (directory / "env").read_text().splitlines())
        assert (env["ERLMCP_EVENT"], env["ERLMCP_EVENT_ID"], env["MINE"]) == ("app.ping", sent["id"], "$(x) 'y'")
        assert "TASK_SECRET" not in env
        counts = report(home, "inbox")
        assert counts["delivered"] == 1 and counts["total_seconds"] == counts["longest_seconds"] > 0

    @pytest.mark.parametrize("kind", ["def", "async def"])
    def test_a_python_function(self, modules, home, directory, kind):
        (directory / "hooks.py").write_text(
            f"{kind} note(name, event):\n    open('got', 'w').write(name + event['id'])"
        )
        register(home, "h", function="hooks:note", chdir=str(directory))
        send(modules, id="7", wait=True)
        assert (directory / "got").read_text() == "app.ping7"

    def test_a_webhook_is_retried_with_the_same_id(self, modules, home, https):
        https.routes["/hook"] = [answer(503), answer(204)]
        register(home, "h", url=f"{https.url}/hook", ca_path=https.ca, headers={"Authorization": "Bearer t0ken"})
        sent = send(modules, wait=True)
        assert [request.headers["Idempotency-Key"] for request in https.requests] == [sent["id"]] * 2
        assert https.requests[1].headers["Authorization"] == "Bearer t0ken"
        assert json.loads(https.requests[1].body)["name"] == "app.ping"

    def test_a_webhook_must_be_trusted_and_may_not_redirect(self, modules, home, https):
        https.routes.update({"/hook": answer(307, Location="/elsewhere"), "/elsewhere": b""})
        register(home, "h", url=f"{https.url}/hook")
        assert "CERTIFICATE_VERIFY_FAILED" in dead_after(modules)["output"] and not https.requests
        register(home, "h", url=f"{https.url}/hook", ca_path=https.ca)
        assert dead_after(modules)["reason"] == "refused"
        assert {request.path for request in https.requests} == {"/hook"}

    @pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
    def test_a_socket(self, modules, home, directory, kind):
        register(home, "h", socket=f"{directory}/socket")
        assert dead_after(modules, id="first")["reason"] == "unreachable"
        with socket.socket(socket.AF_UNIX, kind) as listener:
            listener.bind(f"{directory}/socket")
            listener.settimeout(60)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            modules("notification", state="replayed", wait=True)
            with listener.accept()[0] if kind == socket.SOCK_STREAM else listener as peer:
                assert json.loads(peer.recv(65536))["id"] == "first"

    def test_secrets_are_in_one_private_file_and_nowhere_else(self, modules, home):
        failing = {"argv": ["sh", "-c", "echo $TOKEN; false"], "secrets": {"TOKEN": "s3cret"}, "restart_delay": 0}
        hook = {"url": "https://127.0.0.1:9/s3cret", "headers": {"Authorization": "s3cret"}, "events": ["none"]}
        shown = [modules("notification_handler", name="a", events=["*"], **failing)]
        shown += [modules("notification_handler", name="b", **hook), dead_after(modules), modules("notification_info")]
        assert shown[2]["output"] == "********\n" and "s3cret" not in json.dumps(shown)
        files = [path for path in home.rglob("*") if path.is_file()]
        assert sorted(path.name for path in files if b"s3cret" in path.read_bytes()) == ["a.json", "b.json"]
        assert {stat.S_IMODE(path.stat().st_mode) for path in files if home / "events" in path.parents} == {0o600}

    def test_check_mode_delivers_nothing(self, modules, home, inbox):
        inbox.register(home)
        before = snapshot(home)
        assert send(modules, wait=True, _check=True)["changed"]
        assert snapshot(home) == before and not inbox.events()


class TestCrashRecovery:
    def test_a_killed_handler_is_restarted(self, modules, home, inbox):
        inbox.register(home, "[ -e once ] || { touch once; kill -9 $$; }")
        send(modules, wait=True)
        counts = report(home, "inbox")
        assert (counts["started"], counts["crashed"], counts["delivered"], len(inbox.events())) == (2, 1, 1, 1)

    @pytest.mark.parametrize(
        "settings, reason, output",
        [
            ({"argv": ["sleep", "600"], "timeout": 0.1}, "timeout", ""),
            ({"argv": ["/no/such/program"]}, "cannot_run", "/no/such/program"),
            ({"function": "json:loads"}, "exited", "TypeError"),
        ],
    )
    def test_each_kind_of_crash_is_recorded(self, modules, home, settings, reason, output):
        register(home, "h", **settings)
        dead = dead_after(modules)
        assert dead["reason"] == reason and output in dead["output"]

    def test_a_delivery_that_keeps_crashing_holds_up_no_other(self, modules, home, inbox):
        inbox.register(home, '[ "$ERLMCP_EVENT" = app.good ] || exit 1', restart_delay=600)
        send(modules, "app.bad")
        send(modules, "app.good", wait=True)
        (pending,) = modules("notification_info")["pending"]
        assert (inbox.names(), pending["event"]["name"], pending["attempts"]) == (["app.good"], "app.bad", 1)

    def test_dead_deliveries_are_replayed_or_discarded(self, modules, home, directory, inbox):
        inbox.register(home, "[ -e mended ] || exit 1")
        dead_after(modules, id="a")
        dead_after(modules, id="b")
        assert modules.fails("notification", state="replayed", id="a", wait=True)["error"] == "handler_failed"
        (directory / "mended").touch()
        assert modules("notification", state="replayed", _check=True)["count"] == 2
        assert modules("notification", state="replayed", id="a", wait=True)["count"] == 1
        assert modules("notification", state="discarded", handler="inbox")["count"] == 1
        assert not modules("notification", state="replayed")["changed"]
        assert [event["id"] for event in inbox.events()] == ["a"]

    def test_the_next_run_resumes_what_a_killed_courier_left(self, modules, home, directory, inbox):
        inbox.register(home, GATE)
        send(modules)
        until((directory / "waiting").exists)
        assert not modules("notification", state="resumed")["changed"]
        supervisor = json.loads((home / "run/events/inbox/status").read_text())["supervisor"][0]
        os.kill(supervisor, signal.SIGKILL)
        until(lambda: kill_all(directory))
        (directory / "gate").touch()
        assert modules("notification", state="resumed", _check=True)["changed"] and not processes_of(directory)
        assert modules("notification", state="resumed", wait=True)["changed"]
        assert inbox.names() == ["app.ping"]

    def test_a_corrupt_delivery_is_given_up_and_a_corrupt_handler_loses_nothing(self, modules, home, directory, inbox):
        inbox.register(home)
        send(modules, wait=True)
        until_idle(directory)
        (home / "events/mailboxes/inbox/pending/1_torn").write_text("{")
        assert modules.fails("notification", state="resumed", wait=True)["dead"][0]["reason"] == "corrupt"
        (home / "events/handlers/broken.json").write_text("{")
        modules("session_backend", id="s")
        modules("session_backend", id="s", state="absent")
        inbox.wait_for("session.cancelled")
        assert modules.fails("notification_info")["error"] == "corrupt_state"
        mended = Inbox(home.parent, "broken").register(home, events=["session.cancelled"])
        modules("notification", state="resumed", wait=True)
        assert mended.names() == ["session.cancelled"]
        (home / "events/handlers/broken.json").write_text('{"format": 2}')
        assert modules.fails("notification_handler", name="broken", state="absent")["error"] == "newer_format"


class TestIntegration:
    def test_a_stuck_handler_blocks_neither_the_sender_nor_another_handler(self, modules, home, directory, inbox):
        stuck = Inbox(directory, "a-stuck").register(home, GATE)
        inbox.register(home)
        assert send(modules)["handlers"] == ["a-stuck", "inbox"]
        inbox.wait_for("app.ping")
        assert modules.fails("notification", state="resumed", wait=True, wait_timeout=0.1)["error"] == "wait_timeout"
        assert not stuck.events()

    def test_a_wait_outlasts_the_couriers_last_step(self, modules, home, directory, inbox):
        """Or the next task could read counts that lack the delivery it waited for."""
        inbox.register(home, GATE)
        waiter = modules.start("notification", name="app.ping", wait=True)
        until((directory / "waiting").exists)
        with locked(home / "events/lock"):
            (delivery,) = (home / "events/mailboxes/inbox/pending").iterdir()
            delivery.unlink()
            with pytest.raises(subprocess.TimeoutExpired):
                waiter.wait(1)
        assert not modules.result(waiter).get("failed")

    def test_ten_senders_at_once_are_each_delivered_once(self, modules, home, directory, inbox):
        inbox.register(home)
        senders = [modules.start("notification", name="app.ping") for _unused in range(10)]
        ids = [modules.result(sender)["id"] for sender in senders]
        until_idle(directory)
        assert sorted(event["id"] for event in inbox.events()) == sorted(ids)

    def test_shutdown_gives_five_seconds_then_kills_and_keeps_the_delivery(self, modules, home, directory, inbox):
        inbox.register(home, f"trap 'touch asked' TERM; {GATE}")
        send(modules)
        until((directory / "waiting").exists)
        began = time.monotonic()
        assert modules("notification", state="stopped")["handlers"] == ["inbox"]
        assert time.monotonic() - began >= 5 and (directory / "asked").exists() and not processes_of(directory)
        counts = report(home, "inbox")
        assert (counts["pending"], counts["crashed"]) == (1, 0)
        assert not modules("notification", state="stopped")["changed"]

    def test_the_rate_limit_spaces_the_attempts(self, modules, home, directory, inbox):
        inbox.register(home, rate_limit=2)
        began = time.monotonic()
        modules("session_backend", sessions=[{"id": id} for id in "abcd"])
        until(lambda: len(inbox.events()) == 4)
        assert time.monotonic() - began >= 1.5
        assert [event["data"]["session"] for event in inbox.events()] == list("abcd")

    def test_an_urgent_event_passes_those_that_the_courier_has_already_listed(self, modules, home, directory, inbox):
        inbox.register(home, GATE)
        modules("session_backend", sessions=[{"id": id} for id in "abc"])
        until(lambda: report(home, "inbox")["started"] == 1)
        send(modules, "app.alarm", urgent=True)
        (directory / "gate").touch()
        modules("notification", state="resumed", wait=True)
        assert inbox.names() == ["session.created", "app.alarm", "session.created", "session.created"]

    def test_the_outbox_is_bounded(self, modules, home, directory, inbox):
        inbox.register(home, GATE, max_pending=2)
        assert send(modules, id="same")["changed"] and not send(modules, id="same")["changed"]
        modules("session_backend", sessions=[{"id": id} for id in "abcd"])
        assert modules.fails("notification", name="app.late")["error"] == "outbox_full"
        send(modules, "app.alarm", urgent=True)
        counts = report(home, "inbox")
        assert [counts[name] for name in ("pending", "dead", "given_up", "dropped")] == [3, 2, 4, 2]
        (directory / "gate").touch()
        modules("notification", state="replayed", wait=True)
        assert len(inbox.events()) == 5 and inbox.events("app.late")
