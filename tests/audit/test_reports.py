"""The gate and the outputs, for a fleet as otp_info describes it."""

import dataclasses
import datetime
import html.parser
import json
import os
import re

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.inspection.runtime import Runtime
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.inspection.vms import Vm
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.reports import Offer, Origin
from ansible_collections.erlmcp.beam.plugins.plugin_utils import _disk
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit import advice, page, sbom, sources, text
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.fixes import cases
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.inventory import Surveyed
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.outputs import Outputs
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.report import Audit
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.settings import AuditPolicy, AuditSettings
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.summary import as_json
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.table import OLDER
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from ..support import ROOT, need, sh
from ..support.ansible import environment
from ..support.otp import _private_apt, debian_mirror, kept
from .feeds import TODAY, between, published_as, record, vex, write

NOW = datetime.datetime(2030, 6, 1, tzinfo=datetime.timezone.utc)
APPLICATIONS = {"erts": "16.0", "kernel": "10.3", "ssh": "5.3", "shop": "1.0.0-rc.1+a"}
UNSCORED = {"id": "OSV-2030-3", "reason": "Reviewed."}
# These feeds lack the older advisories, so they cannot clear a build that has every application.
OLDER_ONES = [{"id": claim.id, "reason": "Reviewed."} for claim in OLDER]
HOSTILE = [
    "<script>document.title='pwned'</script>",
    '"><img src=x onerror="document.title=\'pwned\'">',
    "</table><h1>{{ 7 * 7 }}",
    "../../étage\x1b[2J",
    "x" * 300,
]


def runtime(version="28.0", origin=Origin.OURS, **more):
    root = f"/h/store/{version}-0123abcd000000/lib/erlang" if origin is Origin.OURS else f"/{origin.value}/{version}"
    return Runtime("/usr/lib/erlang" if origin is Origin.PACKAGE else root, version, APPLICATIONS, origin, **more)


def surveyed(name, **info):
    nothing = {"installs": [], "runtimes": [], "vms": [], "unseen": [], "platform": None, "dependents": {}}
    return Surveyed.parse(name, {"home": "/h", "rollout": {"unit": None, "interrupted": ""}, **nothing, **info})


def host(name, active=None, inactive=(), running=(), on_disk=(), container=False, **more):
    installs = [{**one.as_result(), "active": one is active, **more} for one in [active, *inactive] if one]
    vms = [Vm(7, "rabbitmq", "mq.service", None, container, None, False, one).as_result() for one in running]
    runtimes = [{**one.as_result(), **more} for one in on_disk]
    return surveyed(name, installs=installs, runtimes=runtimes, vms=vms)


def variables(**given):
    return {f"otp_audit_{name}": value for name, value in given.items()}.get


def with_policy(found, **given):
    return dataclasses.replace(found, policy=AuditPolicy.of(variables(**given)))


def audit_of(data, *hosts, **given):
    """What is `given` replaces the policy of every host."""
    return Audit.of([with_policy(one, **{"max_age": 30, **given}) if given else one for one in hosts], data, NOW)


@pytest.fixture
def audit(directory):
    serious = record("CVE-2030-0001", 7, between("28.0", "28.2"), ssh=between("5.3", "5.3.4"))
    feeds = [
        published_as(published_as(serious, "GHSA-2345-6789-cfgh"), "GHSA-jmpq-rvwx-2345", tag="related"),
        record("CVE-2030-0002", 5, between("28.0", "28.0.2")),
        vex(28, ("OSV-2030-3", "affected", "28.0")),
    ]
    data = sources.gather([write(directory / "feeds", *feeds)], None)
    return lambda *hosts, **given: audit_of(data, *hosts, **given)


def shown(audit, offer=None):
    offers = {case.kind: offer for one in audit.hosts for case in cases(one) if case.revisions}
    return text.render(audit, advice.remedies(audit, advice.Invocation(["my hosts"], False, "/srv/otp"), offers))


def test_only_what_is_running_or_active_fails(audit):
    one = runtime()
    hosts = [host("a", one), host("b", running=[one]), host("c", inactive=[one]), host("d", on_disk=[one])]
    assert [one.fails for one in audit(*hosts).hosts] == [True, True, False, False]
    verdicts = [audit(hosts[0], fail_on=one, ignore=[UNSCORED]).hosts[0].fails for one in ("7.0", 7.1, " Never ", 0)]
    assert verdicts == [True, False, False, True]


def test_an_exception_lasts_until_its_day_is_over(audit):
    def run(expires):
        ignore = [{"id": " cve-2030-0001", "reason": "No ssh.", "expires": expires}, UNSCORED]
        return audit(host("a", runtime()), ignore=ignore)

    for expires in (None, "2030-06-01", datetime.date(2030, 6, 1)):
        (result,) = as_json(run(expires))["hosts"]
        (one,) = result["runtimes"]
        assert not result["failed"] and (one["fixed_in"], one["ignored"][0]["reason"]) == ("28.0.2", "No ssh.")
    assert run("2030-05-31").hosts[0].fails and "expired on 2030-05-31" in run("2030-05-31").warnings[0]


@pytest.mark.parametrize(
    "written",
    [
        "GHSA-2345-6789-cfgh",
        "ghsa-2345-6789-CFGH",
        "EEF-CVE-2030-0001",
        "CVE\N{NON-BREAKING HYPHEN}2030\N{NON-BREAKING HYPHEN}0001",
        "CVE\N{EN DASH}2030\N{MINUS SIGN}0001",
        "\N{ZERO WIDTH SPACE}CVE-2030-0001\N{NO-BREAK SPACE}",
    ],
)
def test_an_exception_may_use_another_name_and_any_dash(audit, written):
    result = audit(host("a", runtime()), ignore=[{"id": written, "reason": "No ssh."}, UNSCORED])
    ignored = as_json(result)["hosts"][0]["runtimes"][0]["ignored"]
    assert (ignored[0]["id"], ignored[0]["reason"]) == ("CVE-2030-0001", "No ssh.")
    assert not result.hosts[0].fails and result.warnings == []
    expired = audit(host("a", runtime()), ignore=[{"id": written, "reason": "No ssh.", "expires": "2020-01-01"}])
    assert ["expired on 2020-01-01" in warning for warning in expired.warnings] == [True]


@pytest.mark.parametrize("written", ["CVE-2030-001", "GHSA-jmpq-rvwx-2345", "OTP-20130", "OTP 25", "ssh"])
def test_an_exception_that_no_source_knows_is_pointed_out(audit, written):
    known = [UNSCORED, *OLDER_ONES, *({"id": one, "reason": "Old."} for one in ("OTP-25", "otp-29.0-rc1"))]
    result = audit(host("a", runtime()), ignore=[{"id": written, "reason": "No ssh."}, *known])
    assert [warning.startswith(f"No source knows {written} ") for warning in result.warnings] == [True]
    assert result.hosts[0].fails


def test_the_shipped_table_and_openvex_have_other_names_too(directory):
    statements = vex(28, ("OSV-2030-3", "affected", "28.0"))
    statements["statements"][0]["vulnerability"]["aliases"] = ["CVE-2030-0003"]
    facts = sources.gather([write(directory, statements)], None).facts
    names = {"GHSA-37cp-fgq5-7wc2": "CVE-2025-32433", "GHSA-9g37-pgj9-wrhc": "CVE-2025-4748"}
    for name, advisory in {**names, "CVE-2030-0003": "OSV-2030-3"}.items():
        assert advisory in facts.ids_of(name)


def test_a_cut_changelog_is_named_where_it_may_hide_a_fix(audit):
    def report(is_cut, *fixed):
        package = runtime(origin=Origin.PACKAGE, revision="1:28.0-1", backports=list(fixed), changelog_cut=is_cut)
        return shown(audit(host("a", running=[package]), ignore=[UNSCORED]))

    assert "changelog cut" in report(True) and "`apt-get changelog erlang-base`" in report(True)
    assert "changelog" not in report(False) + report(True, "CVE-2030-0001", "CVE-2030-0002")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"fail_on": "high"}, "from 0 to 10"),
        ({"fail_on": 11}, "from 0 to 10"),
        ({"fail_on": "nan"}, "from 0 to 10"),
        ({"ignore": "CVE-2030-0001"}, "is not a list"),
        ({"ignore": ["CVE-2030-0001"]}, "needs an id and a reason"),
        ({"ignore": [{"id": "CVE-2030-0001", "reason": " "}]}, "needs an id and a reason"),
        ({"ignore": [{"id": "a", "reason": "b", "until": "2030-01-01"}]}, "unknown key until"),
        ({"ignore": [{"id": "a", "reason": "b", "expires": "01/02/2030"}]}, "YYYY-MM-DD"),
        ({"sources": {"a": 1}}, "must be a list"),
        ({"max_age": "a month"}, "number of days"),
        ({"max_age": -1}, "number of days"),
    ],
)
def test_bad_settings(given, cause):
    with pytest.raises(BeamError, match=cause):
        (AuditSettings if "sources" in given else AuditPolicy).of(variables(**given))


def test_the_unknown_is_never_shown_as_clean(audit):
    no_proc = surveyed("mac", home="/g", vms=None)
    future = Runtime("/r", "99.0", {"kernel": "99"})
    result = audit(host("a", running=[Runtime()]), host("b", running=[future]), no_proc, Surveyed.parse("c", {}))
    assert [(one.status, one.fails) for one in result.hosts] == [
        ("unreadable", True),
        ("not_covered", True),
        ("not_covered", True),
        ("unreadable", True),
    ]
    assert "99.0     running (mq.service)  ?      ?" in shown(result) and "Homes: /h (a, b), /g (mac)." in shown(result)


@pytest.mark.parametrize(
    ("version", "given", "fails"),
    [
        ("28.0", {"fail_on": 9}, True),
        ("28.0", {"fail_on": 9, "ignore": [UNSCORED]}, False),
        ("28.0", {"fail_on": "never"}, False),
        ("99.0", {}, True),
        ("99.0", {"ignore": [{"id": "OTP-98", "reason": "Another."}]}, True),
        ("99.0", {"ignore": [{"id": "otp-99", "reason": "A trial."}]}, False),
        ("99.0", {"ignore": [{"id": "OTP-99.0", "reason": "A trial."}]}, False),
        ("99.0", {"fail_on": "never"}, False),
    ],
)
def test_an_unscored_advisory_or_an_uncovered_otp_fails_unless_excepted(audit, version, given, fails):
    result = audit(host("a", running=[Runtime("/r", version, {"kernel": "99"})]), **given)
    assert as_json(result)["failed"] == fails
    assert not fails or "otp_audit_ignore" in text.why_failed(result.hosts[0])


def test_an_advisory_that_no_source_rules_out_fails_if_it_may_be_serious(directory):
    def fails(score, **given):
        feeds = [record("CVE-2030-0001", score, []), record("CVE-2030-0002", 5, between("28.0", "28.1"))]
        data = sources.gather([write(directory, *feeds)], None)
        return audit_of(data, host("a", runtime("28.1")), **given).hosts[0].fails

    assert [fails(7), fails(6.9), fails(7, ignore=[{"id": "CVE-2030-0001", "reason": "No."}])] == [True, False, False]


@pytest.mark.parametrize(
    ("days", "max_age", "fails"), [(30, 30, False), (31, 30, True), (154, "200", False), (9999, " Never", False)]
)
def test_old_data_fails_every_host(directory, days, max_age, fails):
    date = datetime.date.fromisoformat(TODAY) - datetime.timedelta(days)
    data = sources.gather([write(directory, record("CVE-2030-0001", 5, between("28.0", "28.1"), date=date))], None)
    result = audit_of(data, host("a", runtime("28.1")), max_age=max_age, fail_on="never")
    assert (as_json(result)["failed"], result.hosts[0].status) == (fails, "not_covered" if fails else "clean")
    assert not fails or "raise otp_audit_max_age" in text.why_failed(result.hosts[0])


def test_the_ca_of_the_hosts_serves_the_controller_only_if_it_is_there(directory):
    def chosen(**given):
        return AuditSettings.of({f"otp_{name}": value for name, value in given.items()}.get).controller_ca_path

    assert [chosen(ca_path=f"{directory}/absent"), chosen(ca_path=__file__)] == [None, __file__]
    assert chosen(ca_path=__file__, controller_ca_path="own.pem") == "own.pem"


def test_an_old_epmd_is_listed_with_its_version_and_a_current_one_is_not(audit):
    def with_epmd(name, version, restart_needed):
        daemon = Runtime(runtime(version).root, version, {"erts": "16.0"}, Origin.OURS)
        epmd = Vm(9, "rabbitmq", None, None, False, "/ours", restart_needed, daemon).as_result()
        install = {**runtime("28.2").as_result(), "applications": {"kernel": "99"}, "active": True}
        return surveyed(name, installs=[install], epmd=[epmd])

    result = audit(with_epmd("old", "28.0", True), with_epmd("new", "28.2", False), ignore=[UNSCORED])
    assert [[one["epmd"] for one in host["runtimes"]] for host in as_json(result)["hosts"]] == [[True, False], [False]]
    assert re.search(r"^old +28.0 +running \(epmd\) +- +0 .*restart needed", shown(result), re.M)
    assert "On old: epmd still runs OTP 28.0. The service's next turn in a rollout" in shown(result)
    assert "stop the nodes that use it, end pid 9," in shown(result)


def test_the_command_names_no_unit_that_only_contains_the_vm_and_names_a_users_home(audit):
    theirs = Runtime("/home/deploy/.erlmcp/store/28.0-0123abcd000001/lib/erlang", "28.0", APPLICATIONS, Origin.OURS)
    vm = Vm(7, "deploy", "cron.service", None, False, "tree", False, theirs, runs_unit=False)
    found = surveyed("a", home="/opt/erlmcp", vms=[vm.as_result()], runtimes=[{**theirs.as_result(), "active": True}])
    said = shown(audit(found, ignore=[UNSCORED, *OLDER_ONES]))
    assert "cron" not in said and "erlmcp.beam.patch -e otp_home=/home/deploy/.erlmcp --limit a" in said


def test_the_command_that_refreshes_is_only_for_a_service_on_the_active_tree(audit):
    active = runtime("28.2")

    def needing_restart(name, one, unit="mq.service", container=False, **more):
        install = {**active.as_result(), "active": True, "tree": active.root.removesuffix("/lib/erlang")}
        vm = Vm(7, "rabbitmq", unit, None, container, None, True, one, **more)
        return surveyed(name, installs=[install], vms=[vm.as_result()])

    result = audit(
        needing_restart("a", active),
        needing_restart("no-unit", active, unit=None),
        needing_restart("left-behind", runtime("28.3")),
        needing_restart("other-home", dataclasses.replace(active, root=f"/home/deploy{active.root}")),
        needing_restart("debian", runtime("28.2", Origin.PACKAGE)),
        needing_restart("release", runtime("28.2", Origin.RELEASE)),
        needing_restart("container", active, container=True),
        needing_restart("session", active, unit=None, session="job"),
        needing_restart("oneshot", active, oneshot=True),
        ignore=[UNSCORED, *OLDER_ONES, {"id": "CVE-2030-0001", "reason": "No ssh."}],
    )
    refresh = "  ansible-playbook -i 'my hosts' erlmcp.beam.patch -e otp_rollout_refresh=true -e otp_home=/srv/otp"
    assert shown(result).partition("Home: /h.\n\n")[2].splitlines() == [
        "Restart the services that run replaced files, in a rollout:",
        f"{refresh} -b --limit a",
        "Restart the services that run replaced files, in a rollout:",
        f"{refresh} --limit no-unit",
        "On no-unit: set otp_rollout_restart to a command that restarts the VMs.",
        "On left-behind, other-home, debian, release, container: restart mq.service.",
        "On session: restart pid 7.",
    ]


def test_no_earlier_report_of_an_audited_host_stays(audit, directory):
    outputs = Outputs(directory / "audit.json", directory / "audit.html", directory / "sbom", None)
    outputs.write(audit(host("web", runtime()), host("web-2", runtime())), [])
    (directory / "sbom/theirs.cdx.json").write_text("[]")
    outputs.write(audit(host("web", runtime("28.2"))), [])
    assert sorted(path.name[:8] for path in outputs.sbom.iterdir()) == ["theirs.c", "web-2-28", "web-28.2"]
    outputs.json.write_text('{"format": 2}')
    with pytest.raises(BeamError, match="has format 2"):
        _disk.discard_report(outputs.json)
    with pytest.raises(BeamError, match="Give a path"):
        Outputs.of({"otp_audit_html": True}.get)


def test_each_kind_of_runtime_gets_its_own_remedy(audit):
    package = runtime(origin=Origin.PACKAGE, revision="1:28.0-1")
    result = audit(
        host("a", runtime(), running=[runtime()]),
        host("b", running=[runtime(origin=Origin.OTHER)]),
        host("c", running=[runtime(origin=Origin.RELEASE)]),
        host("d", running=[runtime(origin=Origin.OTHER)], container=True),
        host("e", on_disk=[package], newer_revision="1:28.0-2"),
        host("f", running=[package]),
        ignore=[UNSCORED, *OLDER_ONES],
    )
    adopt = "erlmcp.beam.rollout -e otp_version=28.2 -e otp_rollout_service=mq.service -e otp_rollout_adopt=true"
    relink = "erlmcp.beam.patch -e otp_rollout_relink=true"
    offer = Offer("28.0", "1:28.0-2", ["CVE-2030-0001"], "apt")
    assert shown(result, offer).partition("Home: /h.\n\n")[2].splitlines() == [
        "Patch to OTP 28.2, or to what else the hosts can get that passes:",
        "  ansible-playbook -i 'my hosts' erlmcp.beam.patch -e otp_home=/srv/otp -b --limit a",
        "Take mq.service over, on OTP 28.2:",
        f"  ansible-playbook -i 'my hosts' {adopt} -e otp_home=/srv/otp -b --limit b",
        "Until a release is rebuilt, relink it to a fixed OTP. This fixes no Hex package:",
        f"  ansible-playbook -i 'my hosts' {relink} -e otp_home=/srv/otp -b --limit c",
        "On c: rebuild the release in /release/28.0 on OTP 28.2.",
        "On d: rebuild the container's image on OTP 28.2.",
        "On e: apt offers 1:28.0-2. Upgrade the erlang packages, then restart what runs them.",
        "On f: a plain `apt upgrade` would do, to 1:28.0-2. Then restart mq.service.",
    ]
    assert f"{adopt} -e otp_home=/srv/otp -b --limit b,f" in shown(result, offer._replace(backports=[]))


def test_the_advice_names_a_change_of_behaviour_that_the_fix_brings(directory):
    data = sources.gather([write(directory, record("CVE-2030-0001", 9, between("28.0", "28.4.2")))], None)
    said = shown(audit_of(data, host("a", runtime()), ignore=OLDER_ONES))
    assert "Patch to OTP 28.4.2" in said and "On a: OTP 28.4.2 behaves differently from 28.0: " in said


def test_the_metrics_pass_promtool_and_leave_out_what_is_unknown(hostile, directory):
    Outputs(None, None, None, directory / "otp.prom").write(hostile, [])
    lines = (directory / "otp.prom").read_text().splitlines()
    sh(promtool(), "check", "metrics", input="\n".join([*lines, ""]))
    assert [line for line in lines if '"debian"' in line or '"gone"' in line] == [
        'erlmcp_audit_failed{host="debian"} 1',
        'erlmcp_audit_failed{host="gone"} 1',
        'erlmcp_audit_readable{host="debian"} 1',
        'erlmcp_audit_readable{host="gone"} 0',
        'erlmcp_audit_worst_score{host="debian"} 0',
        'erlmcp_audit_open_advisories{host="debian"} 1',
        'erlmcp_audit_restart_needed{host="debian"} 0',
        'erlmcp_audit_rollout_unfinished{host="debian"} 0',
        f'erlmcp_audit_read_timestamp_seconds{{host="debian"}} {int(NOW.timestamp())}',
    ]
    assert (
        "erlmcp_audit_data_age_seconds 0" in lines
        and sum("worst_score{" in line and line[-2:] == " 7" for line in lines) == 5
    )
    sh(promtool(), "check", "rules", ROOT / "docs/examples/alerts.rules")


def promtool():
    need("apt-get", "dpkg")

    def make(directory):
        apt = _private_apt(directory, f"deb [trusted=yes] {debian_mirror()} trixie main")
        sh(*apt, "download", "promtool", cwd=directory)
        sh("dpkg", "-x", next(directory.glob("*.deb")), directory)

    return kept("promtool", make) / "usr/bin/promtool"


@pytest.fixture
def hostile(audit):
    patched = runtime(origin=Origin.PACKAGE, revision="1:28.0-1", backports=["CVE-2030-0001"])
    hosts = [host(name, runtime()) for name in HOSTILE] + [host("debian", running=[patched])]
    return audit(
        *hosts, Surveyed.parse("gone", {"msg": HOSTILE[0]}), ignore=[{"id": "CVE-2030-0002", "reason": HOSTILE[1]}]
    )


def test_each_runtime_has_a_valid_sbom(hostile):
    documents = dict(sbom.documents(hostile))
    assert len(documents) == 6 and all("/" not in name and name[0] != "." and len(name) < 200 for name in documents)
    validator = JsonStrictValidator(SchemaVersion.V1_6)
    for document in documents.values():
        assert validator.validate_str(json.dumps(document)) is None
        assert "pkg:otp/ssh@5.3" in [component["purl"] for component in document["components"]]
    states = {one["id"]: one.get("analysis", {}).get("state") for one in document["vulnerabilities"]}
    assert states == {"CVE-2030-0001": "resolved", "CVE-2030-0002": None, "OSV-2030-3": None}
    assert validator.validate_str(json.dumps({**document, "components": [{"name": "x"}]})) is not None
    assert "\x1b" not in shown(hostile)


def scanner(name):
    need("micromamba")
    install = ["micromamba", "create", "-q", "-y", "-c", "conda-forge", name, "-p"]
    return kept(name, lambda into: sh(*install, into / "env")) / "env/bin" / name


@pytest.mark.slow
def test_syft_finds_otp_and_its_applications_in_the_sbom(audit, directory):
    """Grype reads an SBOM with Syft's decoder, and matches OTP by its CPE."""
    syft = scanner("syft")
    Outputs(None, None, directory / "sbom", None).write(audit(host("a", runtime())), [])
    (document,) = (directory / "sbom").iterdir()
    env = environment(directory, HOME=directory, SYFT_CHECK_FOR_APP_UPDATE="false")
    found = json.loads(sh(syft, "convert", document, "--output", "syft-json", env=env, cwd=directory))["artifacts"]
    assert {one["name"]: one["version"] for one in found} == {**APPLICATIONS, "erlang/otp": "28.0"}
    (otp,) = [one for one in found if one["name"] == "erlang/otp"]
    assert [one["cpe"] for one in otp["cpes"]] == [r"cpe:2.3:a:erlang:erlang\/otp:28.0:*:*:*:*:*:*:*"]


class Dom(html.parser.HTMLParser):
    """The tags of a page, and the text of each table row's cells."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.rows, self.in_cell = [], [], False
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell = self.in_cell and tag not in ("td", "th")

    def handle_data(self, data):
        if self.in_cell:
            self.rows[-1][-1] += data


def test_a_browser_shows_hostile_names_as_text(hostile, directory):
    need("chromium")
    remedies = advice.remedies(hostile, advice.Invocation([], False, None), {})
    changes = [page.Change(name, "28.0", "28.2", HOSTILE[0]) for name in HOSTILE[:2]]
    (directory / "audit.html").write_text(page.render(hostile, remedies, changes))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--proxy-server=127.0.0.1:9", f"--user-data-dir={directory}/profile"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    source = sh("chromium", *flags, "--dump-dom", (directory / "audit.html").as_uri(), timeout=120)
    dom = Dom(source)
    assert "<title>Erlang/OTP audit, 2030-06-01</title>" in source
    assert not {"script", "img", "link", "iframe"} & set(dom.tags) and dom.tags.count("h1") == 1
    assert source.index("What to do") < source.index("<table")
    rows = [[cell.strip() for cell in row] for row in dom.rows]
    assert rows[1] == [", ".join(HOSTILE[:2]), "28.0", "28.2", HOSTILE[0]]
    assert rows[3][:5] == [f"5 hosts{', '.join(HOSTILE)}", "fails", "28.0", "active", "7.0"]
    assert rows[4][0] == "debian" and "Backported: CVE-2030-0001" in rows[4][5]


def test_inactive_trees_take_one_line_and_are_not_red(audit):
    fixed = dataclasses.replace(runtime("28.2"), applications={"kernel": "99"})
    result = audit(host("a", fixed, inactive=[runtime(), runtime("28.0.1")]), ignore=[UNSCORED])
    rows = [line.split() for line in shown(result).partition("\n\n")[0].splitlines()[1:]]
    assert not result.hosts[0].fails and rows[1:] == [["a", "-", "2", "inactive", "-", "-", "-", "28.0,", "28.0.1"]]
    body = page.render(result, []).partition("<body>")[2]
    assert "CVE-2030-0001" in body and not re.search(r'class="[^"]*(critical|high|failed)', body)


def test_a_command_for_many_hosts_stays_within_the_audited_ones(audit):
    result = audit(*(host(f"h{number}", runtime()) for number in range(11)), ignore=[UNSCORED, *OLDER_ONES])
    scopes = [(), ("web,db", "staging")]
    assert [advice.remedies(result, advice.Invocation([], False, None, *one), {})[0].command for one in scopes] == [
        "ansible-playbook erlmcp.beam.patch",
        "ansible-playbook erlmcp.beam.patch -e target=web,db --limit staging",
    ]


@pytest.mark.parametrize("has_times", [True, False])
def test_the_metrics_keep_the_hosts_outside_a_run_with_the_time_of_their_reading(audit, directory, has_times):
    """Release 2.0.0 wrote no time for each host."""
    path, names = directory / "otp.prom", ["canary", 'we"b} 1', "lost", "retired"]
    Outputs(None, None, None, path).write(audit(*(host(name, runtime()) for name in names)), [])
    kept = [line for line in path.read_text().splitlines() if has_times or "read_timestamp" not in line]
    path.write_text("\n".join(kept))
    second = audit(host("canary"), Surveyed.parse("lost", {}))
    later = dataclasses.replace(second, made_at=NOW + datetime.timedelta(3))
    Outputs.of({"otp_audit_metrics": str(path), "groups": {"all": names[:3]}}.get).write(later, [])

    sh(promtool(), "check", "metrics", input=path.read_text())
    samples = dict(line.rsplit(" ", 1) for line in path.read_text().splitlines() if line[0] != "#")
    assert {line for line in kept if '"we' in line} <= set(path.read_text().splitlines())
    assert "retired" not in path.read_text() and 'erlmcp_audit_worst_score{host="lost"}' not in samples
    assert samples['erlmcp_audit_failed{host="canary"}'] == "0"
    # For promtool, time begins at zero.
    series = [
        {"series": one, "values": f"{int(value) - int(NOW.timestamp())}x99"}
        for one, value in samples.items()
        if "read_timestamp" in one
    ]
    summary = "No audit has read {} for over two days."
    alerts = [
        {"exp_labels": {"host": name}, "exp_annotations": {"summary": summary.format(name)}} for name in names[1:3]
    ]
    test = {"interval": "1h", "input_series": series}
    test["alert_rule_test"] = [{"eval_time": "3d", "alertname": "OtpHostHasNotBeenRead", "exp_alerts": alerts}]
    rules = {"rule_files": [str(ROOT / "docs/examples/alerts.rules")], "evaluation_interval": "1h", "tests": [test]}
    (directory / "test.yml").write_text(json.dumps(rules))
    assert len(series) == 3 and "SUCCESS" in sh(promtool(), "test", "rules", directory / "test.yml")
