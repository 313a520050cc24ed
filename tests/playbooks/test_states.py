"""Every state of every module runs through ansible-playbook: in check mode, for real, and a second time."""

import json
import typing as t

import pytest

from ..companions.assets import assets
from ..companions.test_companions import ELIXIR, sha256
from ..companions.test_companions import source as full_source
from ..released.interface import describe
from ..support.ansible import environment
from ..support.conda import stand_in_conda
from ..support.machine import give_to_nobody, script
from ..support.otp import stub_source


class Step(t.NamedTuple):
    module: str
    args: dict
    # What the three runs report: c for changed, o for ok, and - for a run that does not apply.
    expected: str = "cco"
    then: str = "true"  # what must hold of `result`, the result of the real run


FIRST, SECOND = {"version": "25.2.3"}, {"version": "25.3"}
FETCH = {**FIRST, "url": ["{{ first_url }}"], "checksum": "{{ first_checksum }}"}
CACHED = {**FIRST, "source_checksum": "{{ first_checksum }}"}
SLOW_BUILD = {"version": "25.9", "src": "{{ endless }}"}
ELIXIR_ZIP = {"name": "elixir", "version": ELIXIR, "url": "{{ elixir_url }}", "checksum": "{{ elixir_checksum }}"}
INSTALLING = [
    Step("otp_dependencies", {"build": False}),
    Step("otp_fetch", {**FETCH, "state": "checked"}, "ooo"),
    Step("otp_fetch", FETCH, then="result.size > 0"),
    Step("otp_fetch", {**FETCH, "state": "aborted"}, "ooo"),
    Step("otp_build", {**FIRST, "state": "checked"}, "ooo"),
    Step("otp_build", {**CACHED, "src": "{{ first_path }}"}, then="result.method == 'source'"),
    Step("otp_build", {**SLOW_BUILD, "wait": 0}, "-o-", then="result.running"),
    Step("otp_build", {**SLOW_BUILD, "state": "aborted"}),
    Step("otp_verify", FIRST, "ooo", then="result.features.tls"),
    Step("otp_switch", FIRST),
    Step("otp_info", {}, "ooo", then="result.current == '25.2.3'"),
    Step("otp_companion", ELIXIR_ZIP, then=f"result.version == '{ELIXIR}'"),
    Step("otp_companion", {"name": "elixir", "state": "absent"}),
]
SHARING = [
    Step("otp_build", {**CACHED, "src": "{{ first_path }}"}, "-c-"),
    Step("otp_artifact", {**CACHED, "state": "packed", "dest": "{{ directory }}/artifact"}, "ccc"),
    Step("otp_artifact", CACHED),
    Step("otp_artifact", {**CACHED, "state": "installed", "home": "{{ directory }}/another"}),
    Step("otp_unpack", {**SECOND, "method": "conda", "state": "checked"}, "ooo"),
    Step("otp_unpack", {**SECOND, "method": "conda"}, then="result.method == 'conda'"),
    Step("otp_unpack", {**SECOND, "method": "conda", "state": "aborted"}, "ooo"),
    Step("otp_attempt", {"version": "25.4"}, "cc-", then="result.status == 'installing'"),
    Step("otp_attempt", {"state": "failed", "attempt": "{{ begun.attempt }}"}),
    Step("otp_attempt", {"version": "25.5"}, "-c-"),
    Step("otp_unpack", {"version": "25.5", "method": "conda", "attempt": "{{ begun.attempt }}"}, "-c-"),
    Step("otp_attempt", {"state": "committed", "attempt": "{{ begun.attempt }}"}, "cco"),
    Step("otp_attempt", {"version": "25.5"}, "ooo"),
    Step("otp_attempt", {"state": "notified"}, "ooo", then="not result.running"),
    Step("otp_attempt", {**SECOND, "state": "absent"}),
    Step("otp_prune", {}, then="result.removed | length == 1"),
    Step("otp_attempt", {"state": "cleared"}),
    Step("otp_attempt", {"state": "purged"}, then="(home ~ '/run') is not exists"),
]
TOOL = {"session": "s", "name": "t"}
HANDLER = {"name": "h", "events": ["job.*"], "argv": ["sh", "-c", "{{ handler }}"], "restart_delay": 0}
SESSIONS_AND_EVENTS = [
    Step("session_backend", {"id": "s"}),
    Step("session_backend", {"id": "s", "state": "accessed"}, "ccc"),
    Step("session_tool", {**TOOL, "argv": ["sleep", "600"]}, then="result.pid > 1"),
    Step("session_info", {"id": "s"}, "ooo", then="result.tools[0].state == 'running'"),
    Step("session_tool", {**TOOL, "state": "stopped"}, then="result.reason == 'stopped'"),
    Step("session_tool", {**TOOL, "argv": ["echo", "done"]}, "-c-"),
    Step("session_tool", {**TOOL, "state": "awaited"}, "ooo", then="result.output == 'done\n'"),
    Step("session_backend", {"id": "s", "state": "absent"}),
    Step("session_backend", {"id": "old", "timeout_ms": 1}, "-c-"),
    Step("session_backend", {"state": "cleaned"}, then="result.removed == ['old']"),
    Step("notification_handler", HANDLER),
    Step("notification", {"name": "job.slow", "id": "1"}),
    Step("notification", {"state": "stopped"}),
    Step("notification", {"state": "resumed"}),
    Step("notification_handler", {"name": "h", "state": "absent"}),
    Step("notification_handler", HANDLER, "-c-"),
    Step("notification", {"name": "job.bad", "id": "2", "wait": True, "_fails": True}, "-c-"),
    Step("notification", {"name": "job.bad", "id": "3", "wait": True, "_fails": True}, "-c-"),
    Step("notification_info", {}, "ooo", then="result.dead | length == 2"),
    Step("notification", {"state": "discarded", "id": "2"}),
    Step("notification_handler", {**HANDLER, "argv": ["true"]}, "-c-"),
    Step("notification", {"state": "replayed", "wait": True}, then="result.count == 1"),
]
STORIES = {"installing": INSTALLING, "sharing": SHARING, "sessions_and_events": SESSIONS_AND_EVENTS}


def tasks_of(step):
    args = {name: value for name, value in step.args.items() if name != "_fails"}
    for run, expected in zip(("check", "result", "again"), step.expected):
        if expected == "-":
            continue
        name = f"{step.module} {args.get('state', '')}: {run}"
        task = {"name": name, f"erlmcp.beam.{step.module}": args, "register": run, "check_mode": run == "check"}
        yield {**task, "ignore_errors": "_fails" in step.args}
        holds = [f"{run}.changed == {expected == 'c'}", step.then if run == "result" else "true"]
        yield {"name": f"{name} is as expected", "assert": {"that": holds, "quiet": True}}
    if step.module == "otp_attempt" and "state" not in args:
        yield {"set_fact": {"begun": "{{ result }}"}}


@pytest.mark.parametrize(
    "story, owner",
    [
        *(pytest.param(story, "caller", marks=[pytest.mark.slow, pytest.mark.compat]) for story in STORIES),
        *(pytest.param(story, "nobody", marks=pytest.mark.extended) for story in ("sharing", "sessions_and_events")),
    ],
)
def test_each_state_in_check_mode_for_real_and_again(play, home, directory, story, owner):
    if owner == "nobody":
        give_to_nobody(home)
    first, elixir = full_source(directory), assets() / "elixir.zip"
    programs = stand_in_conda(directory / "bin")
    script(programs / "apt-get", f'[ "$1" = update ] || touch {directory}/installed')
    script(programs / "dpkg-query", f"test -e {directory}/installed && echo installed")
    variables = {
        "home": home,
        "directory": directory,
        "first_url": first.path.as_uri(),
        "first_path": first.path,
        "first_checksum": first.checksum,
        "endless": stub_source(directory, "25.9", make="sleep 600").path,
        "elixir_url": elixir.as_uri(),
        "elixir_checksum": sha256(elixir.read_bytes()),
        "handler": '[ "$ERLMCP_EVENT" = job.slow ] && exec sleep 600; exit 1',
    }
    settings = {"module_defaults": {"group/erlmcp.beam.beam": {"home": home}}}
    settings["environment"] = {"PATH": f"{programs}:/usr/bin:/bin"}
    play([{**settings, "tasks": [task for step in STORIES[story] for task in tasks_of(step)]}], vars=variables)


def test_no_state_of_any_module_is_left_out(directory):
    run = {(step.module, step.args.get("state")) for story in STORIES.values() for step in story}
    missing = []
    for plugin, interface in describe(environment(directory)).items():
        kind, name = plugin.replace("erlmcp.beam.", "").split()
        if kind != "module" or name.startswith("_"):  # A private module is tested through its role.
            continue
        _type, _required, default, states = json.loads(interface["options"].get("state", "[0, 0, null, [null]]"))
        missing += [(name, state) for state in states if (name, None if state == default else state) not in run]
    assert missing == []
