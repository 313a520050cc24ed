"""Which hosts a playbook runs on: names that look like patterns, and runs that would see less than they should."""

import json
import re
import shlex
from types import SimpleNamespace

import pytest
import yaml
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.plugin_utils._play import patterns

from ..support.ansible import said
from .feeds import between, record, write
from .test_playbooks import AUDIT, GONE, STATUS
from .test_reports import OLDER_ONES
from .test_services import ONLY_REPORT

ODD_NAMES = ["web 1", "db:a", "fe80::1", "a,b", "!x", "&x", "@x", "~x", "w*", "w[1]", " pad", "mq"]


@pytest.fixture
def inventory():
    made = InventoryManager(DataLoader(), parse=False)
    made.add_group("mq")
    for name in [*ODD_NAMES, "web", "1", "db", "a", "x", "w1"]:
        made.add_host(name, group="mq" if name in ("web 1", "a") else "all")
    made.reconcile_inventory()
    return made


@pytest.mark.parametrize("names", [*([name] for name in ODD_NAMES), ODD_NAMES])
def test_a_limit_names_its_hosts_and_no_others(inventory, names):
    assert patterns.hosts_in(inventory, names) == names
    inventory.subset(patterns.naming(names))
    assert sorted(host.name for host in inventory.get_hosts("all")) == sorted(names)


def test_a_pattern_names_its_hosts_whatever_the_limit_is(inventory):
    inventory.subset("a")
    inventory.restrict_to_hosts(inventory.get_hosts("db,a"))
    remote = SimpleNamespace(play=SimpleNamespace(get_variable_manager=lambda: SimpleNamespace(_inventory=inventory)))
    assert patterns.hosts_named(remote, ["db", "a"]) == patterns.hosts_named(remote, "db:a:!w1") == ["db", "a"]
    assert patterns.hosts_named(remote, ["web*,!web", "x"]) == ["web 1", "x"] and not patterns.hosts_named(remote, [])
    with pytest.raises(BeamError, match="is not a valid host pattern"):
        patterns.hosts_named(remote, "~(")


@pytest.mark.parametrize(
    ("playbook", "source", "named"),
    [
        pytest.param(AUDIT, "inventory", "inventory/cloud/broken.sh", marks=pytest.mark.compat),
        (STATUS, "absent.yml", "absent.yml"),
        *(
            (f"erlmcp.beam.{name}", "inventory/cloud", "broken.sh")
            for name in ("install", "rollout", "patch", "lock", "bundle")
        ),
    ],
)
def test_an_inventory_source_that_does_not_load_fails_the_run(play, directory, playbook, source, named):
    (directory / "inventory/cloud").mkdir(parents=True)
    (directory / "inventory/good.yml").write_text(yaml.safe_dump({"all": {"hosts": {"b": GONE}}}))
    (directory / "inventory/cloud/broken.sh").write_text("#!/bin/sh\necho The token has expired >&2\nexit 1\n")
    (directory / "inventory/cloud/broken.sh").chmod(0o755)
    played = play.fails(playbook, "-i", source, hosts={"a": GONE}, vars=ONLY_REPORT)
    assert re.search(rf"could not load the inventory source \S*{named}, so", said(played)), played.output
    assert "TASK" not in played.output


@pytest.mark.compat
def test_what_ansible_ignores_or_finds_empty_is_no_missing_source(machine, play, directory):
    for name in ("README.md", ".hidden", "hosts.orig", "group_vars/all.yml", "empty", "nothing/.keep"):
        (directory / "inventory" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "inventory" / name).write_text("" if name == "empty" else "a: [b]")
    (directory / "link").symlink_to("inventory")
    played = play(STATUS, "-i", "link/", "-i", "b,", "--limit", "a", hosts={"a": machine("a").vars()})
    assert played.count("ok") == 2  # The survey, and the table.


@pytest.mark.parametrize(
    ("playbook", "args", "cause"),
    [
        pytest.param(AUDIT, ["--tags", "otp"], "would run none of its tasks", marks=pytest.mark.compat),
        (STATUS, ["--skip-tags", "untagged"], "would run none of its tasks"),
        ("erlmcp.beam.install", ["--tags", "otp"], "would run none of its tasks"),
        (AUDIT, ["--start-at-task", "Report"], "--start-at-task would skip tasks"),
        (STATUS, ["--step"], "--step would skip tasks"),
        ("erlmcp.beam.patch", ["--start-at-task", "Report"], "--start-at-task would skip tasks"),
    ],
)
def test_a_run_that_would_skip_tasks_is_refused(play, playbook, args, cause):
    played = play.fails(playbook, *args, hosts={"a": GONE}, vars=ONLY_REPORT)
    assert cause in said(played) and "TASK" not in played.output, played.output


@pytest.mark.compat
def test_tags_that_select_the_whole_playbook_or_leave_out_its_import(play, directory):
    site = directory / "site.yml"
    site.write_text(yaml.safe_dump([{"import_playbook": AUDIT, "tags": ["otp"]}]))
    options = {"hosts": {"a": GONE}, "vars": ONLY_REPORT}
    for run in ((site, "--tags", "otp"), (AUDIT, "--skip-tags", "otp")):
        assert "Could not be read: 1." in play.fails(*run, **options).output
    assert "TASK" not in play(site, "--tags", "web", **options).output


@pytest.mark.compat
def test_two_audits_in_one_process_each_read_the_hosts_and_the_advisories(machine, install, play, directory, home):
    install("25.2.3")
    feed = write(directory / "feed", record("CVE-2030-0001", 9.8, between("25.0", "25.2.3")))
    news = json.dumps(record("CVE-2030-0002", 9.8, between("25.0", "25.2.4")))
    publish = {"hosts": "all", "gather_facts": False, "tasks": [{"copy": {"content": news, "dest": f"{feed}/2.json"}}]}
    (directory / "site.yml").write_text(
        yaml.safe_dump([{"import_playbook": AUDIT}, publish, {"import_playbook": AUDIT}])
    )
    variables = {"otp_home": home, "otp_audit_sources": feed, "otp_audit_ignore": OLDER_ONES}
    played = play.fails(directory / "site.yml", hosts={"a": machine("a").vars()}, vars=variables)
    assert re.findall(r"or more: (\d) of 1 host", played.output) == ["0", "1"], played.output
    first = played.output.partition("PLAY [all]")[0]
    assert len(re.findall(r"^ok: ", first, re.M)) == 2 and "Fail each host" not in first


@pytest.mark.compat
def test_odd_names_are_audited_and_the_advised_limit_reaches_them(machine, install, play, directory, home):
    install("25.1")
    one, names = machine("one"), ["web 1", "db:a"]
    hosts = {**dict.fromkeys(names, one.vars(otp_home=home)), **dict.fromkeys(("web", "1", "db", "a"), GONE)}
    feed = write(directory / "feed", record("CVE-2030-0001", 9.8, between("25.0", "25.2.3")))
    for target, exposed in (("web 1", names[:1]), (names, names)):
        variables = {"target": target, "otp_audit_sources": feed, "otp_audit_ignore": OLDER_ONES}
        played = play.fails(AUDIT, hosts=hosts, vars=variables)
        assert f"{len(exposed)} of {len(exposed)} host" in played.output, played.output
        command = shlex.split(re.search(r"^  ansible-playbook .*", played.output, re.M)[0])
        listed = play(*command[3:], "--list-hosts", hosts=hosts).output
        assert sorted(re.findall(r"^      (.+)", listed.partition("play #2")[0], re.M)) == sorted(exposed)


@pytest.mark.compat
def test_a_limited_patch_keeps_the_other_hosts_in_the_metrics(machine, play, directory):
    hosts = dict.fromkeys(("canary", "web 1", "retired"), machine("one").vars())
    variables = {**ONLY_REPORT, "otp_audit_metrics": "otp.prom"}
    play(AUDIT, hosts=hosts, vars=variables)
    del hosts["retired"]
    play("erlmcp.beam.patch", "--limit", "canary", hosts=hosts, vars=variables)
    read_at = dict(re.findall(r'read_timestamp_seconds{host="(.*)"} (\d+)', (directory / "otp.prom").read_text()))
    assert read_at.keys() == {"canary", "web 1"} and int(read_at["web 1"]) < int(read_at["canary"])
