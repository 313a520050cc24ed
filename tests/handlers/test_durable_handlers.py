"""Handlers that survive a kill, a failure or a lost connection, through real playbooks."""

import json
import random
import re

import pytest
import yaml
from ansible_collections.erlmcp.beam.plugins.plugin_utils._handlers.journal import Journal, Origin, Writer

from ..support import ROOT
from .support import FAIL, RESUME, TWO_HOSTS, Site, change, handler


@pytest.mark.compat
def test_every_kind_of_notification_survives_a_kill(site, directory):
    role = directory / "roles/inner"
    for part, content in {"tasks": change("inner : of a role"), "handlers": handler("of a role")}.items():
        (role / part).mkdir(parents=True)
        (role / part / "main.yml").write_text(yaml.safe_dump([content]))
    tasks = [
        change("topic"),
        change("{{ names }}"),
        change("item {{ item }}", loop=[1, 2, 3], when="item != 2"),
        {"block": [{"debug": {}, "changed_when": "first | default(false)"}], "notify": "first link"},
        change("unchanged", changed_when=False),
        {"include_role": {"name": "inner"}},
        {"name": "Last", "debug": {}},
        RESUME,
    ]
    handlers = [
        *(handler(f"listener {number}", listen="topic") for number in (1, 2)),
        handler("{{ names[0] }}"),
        *(handler(f"item {number}") for number in (1, 2, 3)),
        handler("first link", changed_when=True, notify="second link"),
        handler("second link"),
        handler("unchanged"),
    ]
    site.write({"vars": {"names": ["templated"]}, "tasks": tasks, "handlers": handlers})
    clean = site.run(first=True)
    assert len(clean) == 8 and site.owed() == [] and "WARNING" not in site.output.partition("PLAY")[2]
    assert site.run(first=True, kill="after:Last") == []
    assert site.owed() == ["first link", "inner : of a role", "item 1", "item 3", "templated", "topic"]
    assert site.run() == clean and site.owed() == []


@pytest.mark.compat
def test_the_notification_is_on_disk_before_the_task_runs(site):
    site.write(
        {"tasks": [{"raw": f"grep -r reload {site.journal}", "notify": "reload"}], "handlers": [handler("reload")]}
    )
    assert site.run() == ["reload"]


def test_a_topic_is_owed_until_all_its_handlers_have_succeeded(site):
    handlers = [handler("one", listen="topic"), handler("two", listen="topic", failed_when="broken is defined")]
    site.write({"tasks": [change("topic"), RESUME], "handlers": handlers})
    site.run(first=True, broken=True, code=2)
    assert site.owed() == ["topic"] and "localhost still owes the handlers topic" in site.output
    assert site.run() == ["one", "two"] and site.owed() == []


def test_a_handler_that_a_handler_notified_survives(site):
    handlers = [handler("one", changed_when=True, notify="two"), handler("two")]
    site.write({"tasks": [change("one"), RESUME], "handlers": handlers})
    site.run(first=True, kill="before:two")
    assert site.owed() == ["two"]
    assert site.run() == ["two"]


def test_a_handler_that_includes_tasks_is_owed_until_they_have_run(site, directory):
    check = {"assert": {"that": "broken is undefined"}}
    (directory / "steps.yml").write_text(yaml.safe_dump([handler("stop"), check, handler("start")]))
    site.write({"tasks": [change("restart"), RESUME], "handlers": [{"name": "restart", "include_tasks": "steps.yml"}]})
    assert site.run(first=True, broken=True, code=2) == ["stop"] and site.owed() == ["restart"]
    assert site.run() == ["stop", "start"] and site.owed() == []


@pytest.mark.slow
def test_serial_limit_and_check(site):
    site.write({"serial": 1, "tasks": [change("reload"), FAIL, RESUME], "handlers": [handler("reload")]})
    assert site.run("--check", hosts=TWO_HOSTS, first=True) == ["reload@a", "reload@b"] and not site.journal.exists()
    for host in "ab":
        site.run("--limit", host, hosts=TWO_HOSTS, first=True, broken=True, code=2)
    assert site.run("--check", hosts=TWO_HOSTS) == ["reload@a", "reload@b"] and len(site.owed()) == 2
    assert site.run("--limit", "b", hosts=TWO_HOSTS) == ["reload@b"]
    assert site.run(hosts=TWO_HOSTS) == ["reload@a"] and site.owed() == []


def test_a_lost_connection_in_the_notifying_task(site):
    # Nothing listens on that port of localhost.
    dropped = {"ansible_connection": "{{ 'ssh' if broken is defined else 'local' }}", "ansible_port": 9}
    task = {"ping": {}, "notify": "reload", "vars": dropped}
    site.write({"tasks": [task, RESUME], "handlers": [handler("reload")]})
    site.run(broken=True, code=4)
    assert site.run() == ["reload"]


@pytest.mark.compat
def test_an_uninterrupted_run_is_as_without_the_callback_and_owes_nothing(site):
    tasks = [
        change("ignored", failed_when=True, ignore_errors=True),
        {"block": [change("rescued", failed_when=True)], "rescue": [{"debug": {}}]},
        change(["early", "once", "skipped", "meta"]),
        {"meta": "flush_handlers"},
        change("item {{ item }}", loop=[1, 2], changed_when="item == 1"),
        RESUME,
    ]
    handlers = [handler(name) for name in ("ignored", "rescued", "early", "item 1", "item 2")]
    handlers += [
        handler("once", run_once=True),
        handler("skipped", when=False),
        {"name": "meta", "meta": "clear_facts"},
    ]
    site.write({"tasks": tasks[:-1], "handlers": handlers})
    plain = site.run(hosts=TWO_HOSTS, first=True, env={"ANSIBLE_CALLBACKS_ENABLED": "erlmcp.beam.crash_point"})
    assert "once@a" in plain
    site.write({"tasks": tasks, "handlers": handlers})
    assert sorted(site.run(hosts=TWO_HOSTS, first=True)) == sorted(plain) and site.owed() == []


def test_each_play_and_playbook_has_its_own_and_an_unknown_name_is_kept(site, directory):
    other = {"name": "Other", "tasks": [RESUME], "handlers": [{**handler("other"), "name": "reload"}]}
    own = {"name": "Own", "tasks": [change(["reload", "old"]), FAIL, RESUME]}
    site.write(other, {**own, "handlers": [handler("reload"), handler("old")]})
    site.run(first=True, broken=True, code=2)
    site.write(other, {**own, "handlers": [handler("reload")]})
    elsewhere = Site(site.play, directory)
    elsewhere.path = directory / "elsewhere.yml"
    elsewhere.path.write_text(site.path.read_text())
    assert elsewhere.run() == []
    assert site.run() == ["reload"] and site.owed() == ["old"] and "still owes the handlers old" in site.output


def test_a_checkout_that_moves_keeps_its_journal(site, directory):
    for name in ("job1", "job2"):
        (directory / name).mkdir()
        site.path = directory / name / "site.yml"
        site.write({"tasks": [change("reload"), FAIL, RESUME], "handlers": [handler("reload")]})
        first = name == "job1"
        ran = site.run(first=first, broken=first, code=2 * first, env={"ERLMCP_HANDLER_PROJECT": directory / name})
    assert ran == ["reload"]


def test_a_damaged_or_newer_file_fails_the_role_and_is_kept(site):
    site.write({"tasks": [change(["a", "b", "c"]), FAIL, RESUME], "handlers": [handler(name) for name in "abc"]})
    site.run(first=True, broken=True, code=2)
    files = {json.loads(path.read_text())["name"]: path for path in site.journal.rglob("*.json")}
    files["a"].write_text("{")
    files["b"].write_text('{"format": 2}')
    assert site.run(code=2) == ["c"]
    assert "is damaged" in site.output and "has format 2" in site.output
    assert [files[name].read_text() for name in "ab"] == ["{", '{"format": 2}']


def test_a_journal_that_cannot_be_written_stops_the_task_before_it_runs(site, directory):
    site.journal.write_text("a file")
    site.write({"tasks": [{"raw": f"touch {directory}/ran", "notify": "reload"}], "handlers": [handler("reload")]})
    site.run(code=2)
    assert "Cannot write the journal" in site.output and not (directory / "ran").exists()


def test_any_bytes_in_a_file_give_a_notification_or_a_problem(directory):
    journal, chance = Journal(directory, "site.yml", "a/../b"), random.Random(5)
    journal.add("re\nload é", "play", Writer("run", 1), Origin(("play",), ("host",), "task", ("flush",)))
    (notification,) = journal.read().notifications
    assert notification.name == "re\nload é"
    whole = notification.path.read_bytes()
    for _round in range(300):
        cut = chance.randrange(len(whole))
        notification.path.write_bytes(whole[:cut] + chance.randbytes(chance.randrange(2)) + whole[cut + 3 :])
        assert sum(map(len, journal.read())) == 1


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"points": "changes,during"}, marks=pytest.mark.slow),
        pytest.param({"points": "all"}, marks=pytest.mark.extended),  # Each step of the journal is a point too.
    ],
)
def test_the_guides_playbook_passes_a_crash_test(first, directory, monkeypatch, options):
    guide = (ROOT / "docs/tools/durable-handlers.md").read_text()
    (directory / "ansible.cfg").write_text(re.search(r"```ini\n(.*?)```", guide, re.S)[1])
    (directory / "site.yml").write_text(re.search(r"```yaml\n(.*?)```", guide, re.S)[1])
    monkeypatch.setenv("ANSIBLE_CONFIG", str(directory / "ansible.cfg"))
    # As if pytest had started with that file: Ansible's settings in this process are read already.
    monkeypatch.setenv("ANSIBLE_CALLBACKS_ENABLED", re.search(r"callbacks_enabled = (.*)", guide)[1])
    (directory / "roles/app").mkdir(parents=True)
    (play,) = yaml.safe_load(
        re.search(r"# site.yml\n(.*?)```", (ROOT / "docs/tools/crash-testing.md").read_text(), re.S)[1]
    )
    for part in ("tasks", "handlers"):
        (directory / "roles/app" / part).mkdir()
        (directory / "roles/app" / part / "main.yml").write_text(yaml.safe_dump(play[part]))
    report = first(local=True, **options).run(directory / "site.yml").verify()
    assert len(report.outcomes) >= 5
