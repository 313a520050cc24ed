"""The playbooks `audit` and `status`, and the lookup, on hosts with real VMs."""

import datetime
import json
import re
import shlex

import pytest
import yaml

from ..support import ROOT, need, sh, snapshot
from ..support.ansible import said
from ..support.https import answer
from ..support.otp import _private_apt, kept, stub_source
from .conftest import COOKIE, NOBODY, make_release
from .feeds import TODAY, between, record, since, write
from .test_reports import OLDER_ONES

AUDIT, STATUS = "erlmcp.beam.audit", "erlmcp.beam.status"
GONE = {"ansible_host": "127.0.0.1", "ansible_port": 9}


def two_revisions():
    """The oldest and the newest revision that apt offers of one Erlang: on Debian 12, +deb12u1 and +deb12u4."""
    need("apt-get", "dpkg")

    def make(directory):
        apt = _private_apt(directory)
        offers = re.findall(r"\| +(\S+) \| .* Packages", sh("apt-cache", *apt[2:], "madison", "erlang-base"))
        for name, version in (("old", offers[-1]), ("new", offers[0])):
            (directory / name).mkdir()
            sh(*apt, "download", f"erlang-base={version}", f"erlang-ssh={version}", cwd=directory / name)

    directory = kept("revisions", make)
    return [sorted(directory.glob(f"{name}/*.deb")) for name in ("old", "new")]


@pytest.fixture
def audit(play, directory):
    """Returns the run, and its JSON report's hosts by name."""

    def run(hosts, *args, **variables):
        given = {"sources": ["shipped"], "max_age": "never", "json": directory / "out/audit.json", **variables}
        given = {f"otp_audit_{name}": value for name, value in given.items() if value is not None}
        played = play.result(play.start(AUDIT, *args, hosts=hosts, vars=given))
        assert "Traceback" not in played.output and (directory / "out/audit.json").exists(), played.output
        text = (directory / "out/audit.json").read_text()
        (directory / "out/audit.json").unlink()
        assert COOKIE not in text + played.output
        return played, {host["host"]: host for host in json.loads(text)["hosts"]}

    return run


def ids(runtime, key="advisories"):
    return {advisory["id"] for advisory in runtime[key]}


@pytest.mark.extended
def test_from_an_advisory_to_a_patched_host(machine, install, start_vm, audit, play, directory, home):
    """The guide's steps. The stub source's label says 25.1, and the flaw is by release alone."""
    mq, web, bare = machine("mq"), machine("web"), machine("bare")
    install("25.1")
    pid = start_vm(home / "current/bin/erl", prefix=mq.enter, node="broker")
    make_release(web.directory / "shop")
    hosts = {"mq": mq.vars(otp_home=home), "web": web.vars(), "bare": bare.vars(), "gone": GONE}
    feed = write(directory / "feed", record("CVE-2030-0001", 9.8, between("25.0", "25.2.3")))
    before = snapshot(home)
    played, report = audit(hosts, sources=feed, paths=[web.directory], ignore=OLDER_ONES)
    assert [host["status"] for host in report.values()] == ["exposed", "unused", "unused", "unreadable"]
    assert [played.count("failed", name) for name in hosts] == [1, 0, 0, 1] and snapshot(home) == before
    assert re.search(r"^mq +25.1 +running \(broker\) +9.8 +1 +25.2.3 ", played.output, re.M), played.output
    assert [(one["origin"], one["state"]) for one in report["web"]["runtimes"]] == [("release", "on disk")]

    command = shlex.split(re.search(r"^  ansible-playbook .*", played.output, re.M)[0])
    assert command[3:] == ["erlmcp.beam.patch", "--limit", "mq"]
    assert "On mq: set otp_rollout_restart to a command that restarts the VMs." in played.output
    source = stub_source(directory).vars()
    assert (
        "nothing says how to restart the service"
        in play.fails("erlmcp.beam.rollout", "-l", "mq", hosts=hosts, vars=source).output
    )
    play("erlmcp.beam.install", "-l", "mq", hosts=hosts, vars=source)  # An install alone leaves the VM behind.
    hosts = {"mq": hosts["mq"]}
    played, report = audit(hosts, sources=feed, ignore=OLDER_ONES)
    old, new = report["mq"]["runtimes"]
    assert (old["version"], old["vms"][0]["restart_needed"], new["state"]) == ("25.1", True, "active")
    assert played.code and "Patch to OTP 25.2.3, " in played.output
    assert re.search(rf"25.1 \(restart needed\) +25.1 +{home}", play(STATUS, hosts=hosts).output)

    mq.run("sh", "-c", f"kill -9 {pid}")
    start_vm(home / "current/bin/erl", prefix=mq.enter)
    played, report = audit(hosts, sources=feed)
    assert played.code == 0 and [one["state"] for one in report["mq"]["runtimes"]] == ["running", "inactive"]


@pytest.mark.slow
@pytest.mark.measured
def test_debians_own_erlang_and_its_backports(machine, start_vm, audit):
    old_debs, new_debs = two_revisions()
    machines = {name: machine(name) for name in ("old", "new", "upgraded")}
    for name, one in machines.items():
        one.run("dpkg", "--install", "--force-depends", *(new_debs if name == "new" else old_debs))
        start_vm("/usr/bin/erl", prefix=one.enter)
    machines["upgraded"].run("dpkg", "--install", "--force-depends", *new_debs)
    played, report = audit({name: one.vars() for name, one in machines.items()})
    (old,), (new,), (running, on_disk) = (report[name]["runtimes"] for name in machines)
    assert [old["revision"], new["revision"]] == [
        sh("dpkg-deb", "-f", debs[0], "Version").strip() for debs in (old_debs, new_debs)
    ]
    assert old["origin"] == "package" and not old["covered"] and "backported" in played.output
    assert "CVE-2025-32433" in ids(old, "backported") - ids(old)
    assert "CVE-2025-48041" in ids(old) & ids(new, "backported") and ids(new) < ids(old)
    # The new package's fixes are not in a VM that started before it.
    assert running["vms"][0]["restart_needed"] and "CVE-2025-48041" in ids(running) - ids(on_disk)


@pytest.mark.compat
@pytest.mark.slow
@pytest.mark.measured
def test_without_become_the_systems_home_is_found(machine, start_vm, audit, play, directory):
    host = machine("host")
    play("erlmcp.beam.install", hosts={"host": host.vars()}, vars=stub_source(directory).vars())
    start_vm("/opt/erlmcp/current/bin/erl", prefix=host.enter)
    hosts = {"host": host.vars(NOBODY)}
    played = play(STATUS, hosts=hosts, vars={"otp_status_json": directory / "status.json"})
    (row,) = json.loads((directory / "status.json").read_text())
    assert (row["status"], row["home"]) == ("installed", "/opt/erlmcp") and " /opt/erlmcp " in played.output
    assert row["vms"][0].items() >= {"user": "root", "version": "25.2.3", "ours": True, "restart_needed": None}.items()

    host.run("mount", "-o", "remount,hidepid=2", "/proc")
    played, report = audit(hosts, sources=None, fail_on="never")  # The default feeds, behind a closed proxy.
    assert report["host"]["status"] == "unreadable" and played.code and "hides the processes" in played.output
    assert "A live feed failed" in played.output and "from the shipped table" in played.output
    assert "Home: /opt/erlmcp." in played.output and "OTP 25 gets no more fixes" in played.output


@pytest.mark.compat
def test_the_lookups_examples_and_its_errors(play, directory, https):
    examples = re.search(r'EXAMPLES = r"""(.*?)"""', (ROOT / "plugins/lookup/otp_advisories.py").read_text(), re.S)
    https.routes["/one.json"] = json.dumps(
        record("CVE-2030-0001", 7, since("27.0", "28.2"), ssh=since("5.2", "5.3.4"))
    ).encode()

    def task(arguments, **more):
        return {"ansible.builtin.debug": {"msg": f"{{{{ query('erlmcp.beam.otp_advisories', {arguments}) }}}}"}, **more}

    old = write(directory / "old", record("CVE-2030-0001", 7, since("27.0", "28.0"), date="2020-01-01"))
    own = "sources=[feed], ca_path=ca"
    entry = {"id": "CVE-2030-0001", "application": "ssh", "applications": ["ssh"], "score": 7, "fixed_in": "28.2"}
    entry["url"] = "https://www.cve.org/CVERecord?id=CVE-2030-0001"
    tasks = [
        *yaml.safe_load(examples[1]),
        task(f"'OTP-28.0.0', {own}", register="one"),
        task(f"'28.0', without=['ssh'], {own}", register="empty"),
        {"ansible.builtin.assert": {"that": ["one.msg == [entry]", "empty.msg == []"]}},
        *(task(arguments, ignore_errors=True) for arguments in (f"'25.0', {own}", "'28.x'", "28.1", "'28.0', '27.0'")),
        task("'25.2.3'"),
        task(f"'28.0', max_age=30, sources=['{old}']", ignore_errors=True),
    ]
    variables = {
        "feed": f"{https.url}/one.json",
        "ca": https.ca,
        "entry": entry,
        "otp_audit_sources": "{{ 'shipped' }}",
        "otp_audit_max_age": "never",
        "otp_ca_path": "/only/on/the/hosts.pem",
    }
    played = play([{"tasks": tasks}], vars=variables)
    assert played.count("ignored") == 5 and len(https.requests) == 1 and "CVE-2026-55953" in played.output
    for text in ("25.0 is not covered", "is a range", "YAML number", "takes one version", "25.2.3 is not covered"):
        assert text in played.output
    assert "Stale data" in played.output


def test_check_mode_writes_nothing_and_a_bad_output_path_is_an_error(machine, play, directory):
    hosts, variables = {"host": machine("host").vars()}, {"otp_audit_sources": "shipped", "otp_audit_max_age": "never"}
    played = play(AUDIT, "--check", hosts=hosts, vars={**variables, "otp_audit_html": directory / "page.html"})
    assert "no Erlang found" in played.output and not (directory / "page.html").exists()
    assert "Cannot write" in play.fails(AUDIT, hosts=hosts, vars={**variables, "otp_audit_html": directory}).output


def test_an_audit_that_ends_in_an_error_leaves_no_earlier_report(play, directory):
    (directory / "audit.json").write_text('{"format": 1, "failed": false}')
    variables = {"otp_audit_sources": "absent", "otp_audit_json": "audit.json"}
    assert "Cannot read absent" in play.fails(AUDIT, hosts={"gone": GONE}, vars=variables).output
    assert not (directory / "audit.json").exists()


@pytest.mark.slow
@pytest.mark.measured
@pytest.mark.compat
def test_the_guides_variables_and_every_output(machine, start_vm, audit, directory):
    variables = yaml.safe_load(
        re.search(r"```yaml\n(otp_audit_.*?)```", (ROOT / "docs/patch/audit.md").read_text(), re.S)[1]
    )
    web = machine("web")
    make_release(web.directory / "older")
    web.run("sh", "-c", f"mkdir /opt/apps && cp -r {web.directory}/older /opt/apps")
    start_vm(make_release(web.directory / "shop"), prefix=web.enter)
    played, report = audit(
        {"web": web.vars()}, **{name.removeprefix("otp_audit_"): one for name, one in variables.items()}
    )
    release, older = report["web"]["runtimes"]
    assert (release["state"], older["root"]) == ("running", "/opt/apps/older")
    assert ids(release, "ignored") == {"CVE-2025-4748"} and "rebuild the release" in played.output
    assert (
        "CVE-2025-4748" in (directory / "audit.html").read_text()
        and len(list(directory.glob("sbom/web-25.2.3-*.cdx.json"))) == 2
    )


@pytest.mark.compat
@pytest.mark.parametrize(
    ("playbook", "args", "cause"),
    [
        (AUDIT, ["-e", "target=brokres"], "No host or group matches brokres"),
        (STATUS, ["-e", "target=a,brokres", "--limit", "a"], "No host or group matches brokres"),
        ("erlmcp.beam.rollout", ["-e", "target=a", "--limit", "b"], "No host matches a within --limit b"),
        ("erlmcp.beam.install", ["-e", "target=empty"], "No host matches empty"),
    ],
)
def test_a_playbook_with_no_hosts_fails_and_leaves_no_earlier_report(play, directory, playbook, args, cause):
    reports = {"otp_audit_json": AUDIT, "otp_audit_html": AUDIT, "otp_status_json": STATUS}
    for name in reports:
        (directory / name).write_text("{}")
    paths = {name: f"{{{{ reports }}}}/{name}" for name in reports}
    (directory / "groups.yml").write_text(yaml.safe_dump({"all": {"vars": paths}, "empty": {}}))
    played = play.fails(playbook, "-i", "groups.yml", *args, hosts={"a": GONE, "b": GONE}, vars={"reports": directory})
    assert cause in " ".join(played.output.split()) and "TASK" not in played.output, played.output
    assert [name for name in reports if not (directory / name).exists()] == [
        n for n in reports if reports[n] == playbook
    ]


@pytest.mark.compat
def test_stale_data_fails_the_audit_and_the_controller_has_its_own_ca(machine, play, directory, https):
    https.routes["/a.json"] = json.dumps(record("CVE-2030-0001", 7, since("27.0"), date="2020-01-01")).encode()
    variables = {"otp_audit_sources": f"{https.url}/a.json", "otp_audit_json": directory / "audit.json"}
    variables.update(otp_ca_path="/only/on/the/hosts.pem", otp_controller_ca_path=https.ca)
    played = play.fails(AUDIT, hosts={"host": machine("host").vars()}, vars=variables)
    assert "no Erlang found" in played.output and "raise otp_audit_max_age" in played.output, played.output
    assert json.loads((directory / "audit.json").read_text())["failed"]


@pytest.mark.compat
def test_a_feed_that_has_been_out_of_reach_for_days_fails_the_audit_and_the_lookup(machine, play, directory, https):
    feed = record("CVE-2030-0001", 7, since("27.0", "27.1"))
    https.routes["/a.json"] = [json.dumps(feed).encode(), answer(403)]
    variables = {"otp_audit_sources": f"{https.url}/a.json", "otp_controller_ca_path": https.ca}
    lookup = [{"tasks": [{"ansible.builtin.debug": {"msg": "{{ query('erlmcp.beam.otp_advisories', '27.0') }}"}}]}]
    play(lookup, vars=variables)
    (copy,) = directory.glob("controller/erlmcp-beam/advisories/*.json")
    last_week = datetime.date.fromisoformat(TODAY) - datetime.timedelta(7)
    copy.write_text(json.dumps({**json.loads(copy.read_text()), "checked": str(last_week)}))
    for playbook in (AUDIT, lookup):
        played = play.fails(
            playbook, hosts={"host": machine("host").vars()} if playbook == AUDIT else None, vars=variables
        )
        assert f"is of {last_week}, over 3 days ago" in said(played) and "set otp_audit_max_age" in said(played)
    assert "CVE-2030-0001" in play(lookup, vars={**variables, "otp_audit_max_age": 30}).output
