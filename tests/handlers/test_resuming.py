"""An entry of the journal is resumed by its own play, on its own host, at its own flush, and once."""

import re
import shlex

import pytest
import yaml

from ..support import processes_of, sh, until
from .support import FAIL, RESUME, TWO_HOSTS, change, handler

FLUSH = {"meta": "flush_handlers"}
slow = pytest.mark.slow


def service(label, *tasks, **play):
    """A play whose handler `restart` says which service it restarted."""
    return {"tasks": [*tasks, RESUME], "handlers": [{**handler(label), "name": "restart"}], **play}


def write_role(directory, name, **parts):
    for part, content in parts.items():
        (directory / "roles" / name / part).mkdir(parents=True)
        (directory / "roles" / name / part / "main.yml").write_text(yaml.safe_dump(content))


def fail_once(site, *args, **options):
    return site.run(*args, first=True, broken=True, code=2, **options)


@pytest.mark.parametrize(
    "names",
    [
        pytest.param([{"name": "Database {{ release }}"}, {"name": "Web {{ release }}"}], marks=pytest.mark.compat),
        pytest.param([{}, {}], marks=slow),
    ],
    ids=["with a variable", "missing"],
)
def test_each_play_resumes_its_own_handler_whatever_its_name(site, names):
    site.write(service("database", **names[0]), service("web", change("restart"), FAIL, **names[1]))
    fail_once(site, release=1)
    # The failing task is removed, and with it the task that notified.
    site.write(service("database", **names[0]), service("web", **names[1]))
    assert site.run(release=2) == ["web"] and site.owed() == []


@slow
def test_a_file_that_is_imported_twice_resumes_the_import_that_owes(site, directory):
    is_web = {"when": "app == 'web'"}
    site.write(service("{{ app }}", {"block": [change("restart"), FAIL], **is_web}, name="Deploy"))
    site.path.rename(directory / "service.yml")

    def imports(name, *apps, **more):
        site.path = directory / name
        site.path.write_text(
            yaml.safe_dump([{"import_playbook": "service.yml", "vars": {"app": app, **more}} for app in apps])
        )

    imports("site.yml", "database", "web")
    fail_once(site)
    imports("database.yml", "database")
    assert site.run() == [] and site.owed() == ["restart"]
    imports("site.yml", "database", "web")
    assert site.run() == ["web"] and site.owed() == []
    imports("web.yml", "web", release=1)
    fail_once(site)
    imports("web.yml", "web", release=2)
    assert site.run() == ["web"]


@slow
def test_a_renamed_play_resumes_and_a_removed_one_passes_nothing_on(site):
    web = service("web", {"block": [change("restart"), FAIL], "when": "first is defined"})
    site.write(service("database", name="Database"), {**web, "name": "Web"})
    fail_once(site)
    site.write(service("database", name="Database"))
    assert site.run() == [] and "still owes the handlers restart" in site.output
    site.write({"name": "New", "tasks": []}, service("database", name="Database"), {**web, "name": "Web servers"})
    assert site.run() == ["web"]


def test_a_listener_whose_failure_is_ignored_does_not_repeat_the_others(site):
    handlers = [handler("one", listen="topic"), handler("two", listen="topic", failed_when=True, ignore_errors=True)]
    site.write({"tasks": [change("topic"), RESUME], "handlers": handlers})
    assert site.run(first=True)[0] == "one" and site.owed() == []


@slow
@pytest.mark.measured
@pytest.mark.compat
def test_a_handlers_name_is_rendered_with_its_own_variables(site, directory):
    # The tasks that notify are left out of the second run, so that only the role can resume them.
    (directory / "changes.yml").write_text(
        yaml.safe_dump([change(["restart shop", "restart own", "restart db"]), FAIL])
    )
    write_role(directory, "given", handlers=[handler("restart {{ app }}")])
    write_role(directory, "included", handlers=[handler("restart {{ unit }}")], defaults={"unit": "db"})
    tasks = [
        {"include_role": {"name": "included"}},
        {"include_tasks": "changes.yml", "when": "first is defined"},
        RESUME,
    ]
    own = handler("restart {{ mine }}", vars={"mine": "own"})
    site.write({"roles": [{"role": "given", "app": "shop"}], "tasks": tasks, "handlers": [own]})
    fail_once(site)
    assert sorted(site.run()) == ["restart db", "restart own", "restart shop"] and site.owed() == []


@slow
@pytest.mark.parametrize("first_run", [pytest.param("goes on", marks=pytest.mark.measured), "is killed"])
def test_a_second_run_leaves_alone_what_a_task_under_way_will_notify(site, directory, first_run):
    wait = f"touch {directory}/inside; until [ -e {directory}/gate ] || [ ! -d {directory} ]; do sleep 0.05; done"
    site.write(service("web", {"raw": wait, "notify": "restart", "when": "first is defined"}, FAIL))
    running = site.start(first=True, broken=True)
    until((directory / "inside").exists)
    if first_run == "is killed":  # Its worker finishes the task all the same.
        running.kill()
    assert site.run() == [] and site.owed() == ["restart"] and "still going" in site.output
    (directory / "gate").touch()
    running.communicate()
    until(lambda: not processes_of(directory))
    assert site.run() == ["web"] and site.owed() == []


@pytest.mark.parametrize(
    "differs", [pytest.param("in its path", marks=pytest.mark.compat), pytest.param("in the address", marks=slow)]
)
def test_two_inventories_with_one_host_name_are_kept_apart(site, directory, differs):
    def run(name, edit="", **options):
        inventory = directory / (name if differs == "in its path" else "inventory")
        (inventory / "group_vars").mkdir(parents=True, exist_ok=True)
        (inventory / "hosts").write_text(f"web1 ansible_connection=local {edit}\n")
        variable = "stage" if differs == "in its path" else "ansible_host"
        (inventory / "group_vars/all.yml").write_text(f"{variable}: {name}.invalid\n")
        return site.run("-i", inventory / "hosts", **options)

    site.write(service("web", change("restart"), FAIL, hosts="web1"))
    run("staging", first=True, broken=True, code=2)
    assert run("production") == [] and "of another inventory" in site.output
    assert run("staging", edit="workers=4") == ["web"] and site.owed() == []


@slow
def test_two_inventories_that_differ_only_in_their_ssh_settings_are_kept_apart(site):
    staging, production = ({"ANSIBLE_SSH_ARGS": f"-F {name}.cfg"} for name in ("staging", "production"))
    site.write(service("web", change("restart"), FAIL))
    fail_once(site, env=staging)
    assert site.run(env=production) == [] and "of another inventory" in site.output
    assert site.run(env=staging) == ["web"]


@pytest.mark.parametrize(
    "rerun", [pytest.param("passes the task", marks=pytest.mark.compat), pytest.param("does not", marks=slow)]
)
def test_a_handler_is_resumed_by_the_flush_that_would_have_run_it(site, directory, rerun):
    """Not later, or the wait for the new port fails. Not earlier, where the service is only half set up."""
    (directory / "settings.yml").write_text(yaml.safe_dump([change("restart")]))
    settings = {"include_tasks": "settings.yml", "when": "first is defined" if rerun == "does not" else True}
    restart = handler("restart", register="restarted", failed_when="set_up is undefined")
    tasks = [settings, FAIL, {"set_fact": {"set_up": True}}, FLUSH, {"assert": {"that": "restarted is defined"}}]
    write_role(directory, "common", tasks=[{"debug": {}}, FLUSH])
    write_role(directory, "app", tasks=tasks, handlers=[restart])
    site.write({"roles": ["common", "app", "erlmcp.beam.resume_handlers"]})
    fail_once(site, hosts=TWO_HOSTS)
    assert sorted(site.run(hosts=TWO_HOSTS)) == ["restart@a", "restart@b"] and site.owed() == []


@slow
@pytest.mark.parametrize("strategy", ["linear", "free"])
def test_the_flush_after_pre_tasks_resumes_too(site, strategy):
    tasks = [{"assert": {"that": "restarted is defined"}}, RESUME]
    handlers = [handler("restart", register="restarted")]
    site.write({"strategy": strategy, "pre_tasks": [change("restart"), FAIL], "tasks": tasks, "handlers": handlers})
    fail_once(site)
    assert site.run() == ["restart"] and site.owed() == []


@pytest.mark.compat
def test_a_resumed_handler_that_its_condition_skips_is_still_owed(site):
    handlers = [
        handler("always", listen="topic"),
        handler("if changed", listen="topic", when="settings is changed"),
        handler("elsewhere", listen="topic", when=["inventory_hostname == 'another'", "settings is changed"]),
    ]
    site.write({"tasks": [change("topic", register="settings"), FAIL, RESUME], "handlers": handlers})
    fail_once(site)
    assert site.run() == ["always"] and site.owed() == ["if changed"]
    assert "still owes the handlers if changed. A `when` skipped" in site.output
    assert site.run(settings={"changed": True}) == ["if changed"] and site.owed() == []


@slow
def test_a_skipped_part_of_a_handler_is_reported_until_the_printed_command_is_run(site, directory):
    (directory / "steps.yml").write_text(
        yaml.safe_dump([handler("stop"), handler("migrate", when="settings is changed")])
    )
    handlers = [{"name": "restart", "include_tasks": "steps.yml"}]
    site.write({"tasks": [change("restart", register="settings"), FAIL, RESUME], "handlers": handlers})
    fail_once(site)
    assert site.run() == ["stop"]
    assert site.run() == [] and site.owed() == ["restart"]
    sh(*shlex.split(re.search(r"then run: (rm \S+)", site.output)[1]))
    assert site.owed() == []


@pytest.mark.compat
def test_the_role_fails_without_the_callback_and_loses_no_handler_by_that(site):
    site.write(service("web", change("restart")))
    assert site.run(first=True, code=2, env={"ANSIBLE_CALLBACKS_ENABLED": "erlmcp.beam.crash_point"}) == ["web"]
    assert "Add it to callbacks_enabled" in site.output
