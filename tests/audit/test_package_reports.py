"""The sources, the gate and the outputs for Hex packages and Elixir, on a fleet as otp_info describes it."""

import dataclasses
import json
import sys
import zipfile

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.inspection.vms import Vm
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.reports import Origin
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit import (
    advice,
    metrics,
    package_sources,
    page,
    sbom,
    scores,
    sources,
    summary,
    table,
    text,
)
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.report import Audit
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.summary import as_json
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from ..support import ROOT, sh
from ..support.ansible import environment
from ..support.https import answer
from .feeds import MEDIUM, TODAY, between, elixir_record, index, osv, package_record, record, vex, write, zipped
from .test_reports import HOSTILE, NOW, OLDER_ONES, Dom, promtool, runtime, shown, surveyed, with_policy
from .test_sources import TABLE, controller, serve  # noqa: F401  # pylint: disable=unused-import

OTP = record("CVE-2030-0001", 9.8, between("28.0", "28.2"))
PLUG = osv("EEF-CVE-2030-0010", "plug", ">=1.0.0", "<1.16.6", aliases=["GHSA-2345-6789-cfgh"])
RECORDS = (
    PLUG,
    package_record("CVE-2030-0010", 8.2, "pkg:hex/plug", between("1.0.0", "1.16.6"), modules=["'Elixir.Plug.Conn'"]),
    osv("CVE-2030-0011", "cowlib", ">=2.0.0", "<2.16.1"),
    osv("CVE-2030-0012", "cowlib", ">=2.9.0", vector=MEDIUM),
    osv("GHSA-jmpq-rvwx-2345", "mint", ">=0", "<1.9.0", vector=None, database_specific={"severity": "MODERATE"}),
    elixir_record("1.20.1"),
)


def release(name="shop", kind="release", pids=(7,), backports=(), **more):
    versions = {key: more.pop(key) for key in list(more) if key not in ("complete", "container", "root")}
    namespaces = {"plug": ["Elixir.Plug"]}
    packages = [
        {"name": key, "version": version, "namespaces": namespaces.get(key, []), "deb": "deb"}
        for key, version in versions.items()
    ]
    usual = {"root": "/srv/shop", "container": False, "complete": True, "backports": {"deb": list(backports)}}
    return {"kind": kind, "name": name, "version": "1.0", "pids": list(pids), "packages": packages, **usual, **more}


def host(*releases, name="web", otp="28.2", origin=Origin.RELEASE, **policy):
    vm = Vm(7, "shop", "shop.service", None, False, None, False, runtime(otp, origin)).as_result()
    policy["ignore"] = [*OLDER_ONES, *policy.get("ignore", ())]
    return with_policy(surveyed(name, vms=[vm], releases=releases), **policy)


@pytest.fixture
def audit(directory):
    def run(*hosts, records=RECORDS):
        named = [write(directory / f"feeds{len(list(directory.iterdir()))}", OTP, *records)]
        data = sources.gather(named, None)
        return Audit.of(hosts, data, NOW, package_sources.gather(data, named, None))

    return run


def excepting(advisory, **more):
    return {"ignore": [{"id": advisory, "reason": "Reviewed.", **more}]}


@pytest.mark.parametrize(
    ("found", "policy", "status", "fails"),
    [
        (release(plug="1.16.6", shop="1.0"), {}, "clean", False),
        (release(plug="1.16.0"), {}, "exposed", True),
        (release(elixir="1.18.3"), {}, "exposed", True),
        (release(plug="1.16.0", pids=()), {}, "clean", False),
        (release(plug="1.16.0", backports=["CVE-2030-0010"]), {}, "clean", False),
        (release(plug="1.16.0"), {"fail_on": 9}, "exposed", False),
        (release(plug="1.16.0"), {"fail_on": "never"}, "exposed", False),
        (release(plug="1.16.0"), {"fail_on": "never", "packages_fail_on": "8"}, "exposed", True),
        (release(plug="1.16.0"), {"packages_fail_on": " Never"}, "exposed", False),
        (release(plug="1.16.0"), excepting("cve-2030-0010"), "clean", False),
        (release(plug="1.16.0"), excepting("GHSA-2345-6789-cfgh"), "clean", False),
        (release(plug="1.16.0"), excepting("EEF-CVE-2030-0010", expires="2030-05-31"), "exposed", True),
        (release(mint="1.0.0"), {}, "exposed", False),  # It has only GitHub's word, which is below the limit.
        (release(mint="1.0.0"), {"packages_fail_on": 5}, "exposed", True),
        (release(plug=None), {}, "not_covered", True),
        (release(jason=None), {}, "clean", False),
        (release(complete=False), {}, "not_covered", True),
    ],
)
def test_the_gate(audit, found, policy, status, fails):
    result = audit(host(found, **policy))
    (audited,) = result.hosts
    assert (audited.status, audited.fails, audited.fails_without_packages) == (status, fails, False)
    assert ["expired on" in one for one in result.warnings] == ([True] if "expires" in str(policy) else [])
    assert not fails or ("Hex package" in text.why_failed(audited, True) and "On web: " in shown(result))


def test_a_wrong_limit_names_its_variable():
    with pytest.raises(BeamError, match="otp_audit_packages_fail_on is 'high'"):
        host(packages_fail_on="high")


@pytest.mark.parametrize(
    ("records", "said"),
    [
        ([], "no source has the advisories of Hex packages and Elixir"),
        ([osv("CVE-2030-0013", "gun", ">=0", date="2020-01-01")], "With packages whose data is too old: 2."),
    ],
)
def test_missing_or_old_data_fails_only_hosts_on_which_such_applications_run(audit, records, said):
    shop = release(plug="1.16.6")
    hosts = [host(shop), host(), host(release(plug="1.0.0", pids=())), host(shop, packages_fail_on="never")]
    result = audit(*hosts, records=records)
    assert [one.fails for one in result.hosts] == [True, False, False, False] and said in shown(result)
    assert "package_worst_score{" not in metrics.render(result)


@pytest.mark.parametrize(
    ("found", "more", "line"),
    [
        (release(plug="1.16.0"), {"otp": "28.0"}, "rebuild shop on OTP 28.2, with plug 1.16.6 or later."),
        (release(plug="1.16.0", elixir="1.18.3"), {}, "rebuild shop with elixir 1.20.1 and plug 1.16.6 or later."),
        (release(plug="1.16.6"), {"otp": "28.0"}, "rebuild the release in /release/28.0 on OTP 28.2."),
        (
            release("RabbitMQ", "rabbitmq", cowlib="2.13.0"),
            {"origin": Origin.PACKAGE},
            "upgrade RabbitMQ 1.0, since its packages come with RabbitMQ. Choose a release that has cowlib 2.16.1 or "
            "later. No version is known to fix CVE-2030-0012 (cowlib). Look for a later version or another "
            "package, or record in otp_audit_ignore why you accept that.",
        ),
        (
            release(None, "libraries", root="/usr/lib/elixir/lib", elixir="1.18.3"),
            {},
            "upgrade to elixir 1.20.1 or later in /usr/lib/elixir/lib, and restart the VMs that load from there.",
        ),
        (
            release(complete=False),
            {},
            "restart what runs shop 1.0: its files have been replaced, so its packages are unknown.",
        ),
    ],
)
def test_each_release_gets_one_line(audit, found, more, line):
    earlier = [{**found, "pids": [], "root": "/srv/earlier", "version": "0.9"}] if found["name"] else []
    result = audit(*(host(found, *earlier, name=name, **more) for name in ("a", "b")))
    *commands, last = advice.remedies(result, advice.Invocation([], False, None), {})
    assert last == (f"On a, b: {line}", None)
    assert ["otp_rollout_relink=true" in one.command for one in commands] == [True] * ("otp" in more)


def test_every_output_has_them(audit):
    shop = release(HOSTILE[1], plug="1.16.0", cowlib="2.13.0", elixir="1.20.1", shop="1.0.0-rc.1+a")
    result = audit(host(shop, release("old", root="/srv/old", plug="1.2.0", pids=()), **excepting("CVE-2030-0012")))
    assert "0 of 1 host through OTP, and 1 through Hex packages or Elixir." in shown(result)
    assert "running (shop.service)  8.7    2     cowlib 2.16.1, plug 1.16.6  1 by name, 1 ignored" in shown(result)

    reported = json.loads(json.dumps(as_json(result)))
    running = reported["hosts"][0]["releases"][0]
    assert reported["failed"] and reported["package_data"]["date"] == TODAY and running["ignored"][0]["reason"]
    assert [(one["id"], one["by_name"]) for one in running["advisories"]] == [
        ("CVE-2030-0011", True),
        ("CVE-2030-0010", False),
    ]
    stats = summary.of(result, [], [])["package_advisories"]
    assert [(one["application"], one["score"], one["hosts"]) for one in stats] == [("cowlib", 8.7, 1), ("plug", 8.2, 1)]

    gauges = metrics.render(result)
    sh(promtool(), "check", "metrics", input=gauges)
    assert 'package_worst_score{host="web"} 8.7\n' in gauges and '_audit_worst_score{host="web"} 0\n' in gauges

    dom = Dom(page.render(result, advice.remedies(result, advice.Invocation([], False, None), {})))
    assert "img" not in dom.tags and ["web", "fails", f"{HOSTILE[1]} 1.0"] in [row[:3] for row in dom.rows]
    assert ["CVE-2030-0011", "8.7", "cowlib 2.13.0 (by name)", "2.16.1", "web"] in dom.rows

    of_runtime, of_old = dict(sbom.documents(result)).values()
    for document in (of_runtime, of_old):
        assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(json.dumps(document)) is None
        refs = {one["bom-ref"] for one in document["components"]}
        assert {one["ref"] for entry in document["vulnerabilities"] for one in entry["affects"]} <= refs
    purls = {one["purl"] for one in of_runtime["components"]}
    assert {"pkg:hex/plug@1.16.0", "pkg:otp/elixir@1.20.1", "pkg:otp/ssh@5.3", "pkg:hex/shop@1.0.0-rc.1%2Ba"} <= purls
    assert sum("shop" in one for one in purls) == 1 and of_old["components"][0]["purl"] == "pkg:hex/plug@1.2.0"


def test_without_the_library_a_vector_counts_as_the_worst_and_the_warning_says_what_to_install(audit, monkeypatch):
    monkeypatch.setattr(scores, "HAS_LIBRARY", False)
    assert audit(host(release(plug="1.16.0"))).warnings == []
    result = audit(host(release(cowlib="2.16.1")))
    assert result.hosts[0].fails and ["pip install cvss" in one for one in result.warnings] == [True]


@pytest.fixture
def live(https):
    serve(https, "/otp_versions.table", TABLE)
    serve(https, "/cves/index.json", index(OTP, RECORDS[1]))
    serve(https, "/cves/CVE-2030-0001.json", OTP)
    serve(https, "/cves/CVE-2030-0010.json", RECORDS[1])
    serve(https, "/otp-27.json", vex(27, ("CVE-2030-0003", "affected", "27.0")))
    https.routes["/all.zip"] = answer(200, zipped({**PLUG, "modified": "2020-01-01T00:00:00Z"}))
    paths = ("otp_versions.table", "cves/index.json", "otp-{major}.json", "all.zip")
    feeds = sources.LiveFeeds(*(f"{https.url}/{path}" for path in paths))
    return lambda: package_sources.gather(sources.gather([], https.ca, feeds), [], https.ca, feeds)


def ids(gathered):
    return {claim.id for claim in gathered.facts.packages.claims}


@pytest.mark.parametrize("reply", [answer(404), answer(200, b"<html>"), answer(200, zipped({"id": "README"}))])
def test_osvs_feed_is_as_new_as_its_fetch_and_no_fault_of_it_is_an_error(https, live, reply):
    working, https.routes["/all.zip"] = https.routes["/all.zip"], reply
    shipped = table.shipped_packages().date
    alone = live()
    assert (alone.date, alone.unreached_since, alone.origins) == (shipped, shipped, ["the shipped table"])
    assert "feed for Hex packages failed" in alone.warnings[0] and shipped in alone.gaps[0]

    https.routes["/all.zip"] = working
    fresh = live()
    assert (fresh.date, fresh.warnings, fresh.gaps) == (TODAY, [], [])
    assert ids(fresh) == {"CVE-2030-0010", "EEF-CVE-2030-0010", "CVE-2026-49762"}  # The last is Elixir's.

    https.routes["/all.zip"] = reply
    kept = live()
    assert ids(kept) > ids(fresh) and kept.unreached_since == TODAY and kept.staleness(30, 3) is None


def test_own_sources_may_be_a_zip_an_address_or_a_directory_and_do_not_renew_the_data_of_otp(directory, https):
    old = write(directory / "old", record("CVE-2030-0001", 9.8, between("28.0", "28.2"), date="2020-01-01"))
    (directory / "osv/Hex").mkdir(parents=True)
    (directory / "osv/Hex/all.zip").write_bytes(zipped(PLUG))
    https.routes["/hex.zip"] = answer(200, zipped(PLUG))
    for source in (directory / "osv", directory / "osv/Hex/all.zip", f"{https.url}/hex.zip"):
        named = [old, str(source)]
        gathered = package_sources.gather_once(named, https.ca, directory)
        assert (ids(gathered), gathered.date) == ({PLUG["id"]}, TODAY)
        assert sources.gather_once(named, https.ca, directory).date == "2020-01-01"
    https.routes["/hex.zip"] = answer(404)
    of_otp = sources.gather(named, https.ca)
    assert (of_otp.unreached_since, package_sources.gather(of_otp, named, https.ca).unreached_since) == (None, TODAY)


@pytest.mark.parametrize(
    ("count", "size", "said"), [(65, 2**20, "unpacks to over 64 MB"), (20001, 0, "over 20000 records")]
)
def test_a_zip_past_its_limits_is_refused_before_it_is_unpacked(directory, count, size, said):
    with zipfile.ZipFile(directory / "all.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(count):
            archive.writestr(f"{number}.json", bytes(size))  # To parse one would give another error.
    with pytest.raises(BeamError, match=said):
        sources.gather([str(directory / "all.zip")], None)


@pytest.mark.parametrize(("method", "said"), [(zipfile.ZIP_STORED, "not JSON"), (zipfile.ZIP_LZMA, "compressed with")])
def test_a_bad_file_in_a_zip_is_named(directory, method, said):
    with zipfile.ZipFile(directory / "all.zip", "w", method) as archive:
        archive.writestr("Hex/torn.json", "{")
    with pytest.raises(BeamError, match=f"'Hex/torn.json' in it is {said}"):
        sources.gather([str(directory / "all.zip")], None)


def test_a_library_from_before_cvss_4_counts_as_missing(directory):
    (directory / "cvss.py").write_text("CVSS2 = CVSS3 = CVSSError = Exception")
    code = f"from {scores.__name__} import of_vector; print(of_vector('CVSS:4.0/AV:N'))"
    code = f"import sys; sys.path.insert(0, {str(directory)!r}); {code}"
    assert sh(sys.executable, "-c", code, env=environment(directory)).strip() == "None"


def test_the_tool_writes_a_table_with_scores(directory):
    feed, output = write(directory / "feed", *RECORDS), directory / "table.json"
    sh(
        sys.executable,
        ROOT / "tools/make_advisories.py",
        "--packages",
        feed,
        "--output",
        output,
        env=environment(directory),
    )
    written = table.decode(output.read_bytes(), "table")
    assert not written.claims and {claim.computed for claim in written.packages.claims} == {None, 6.1, 8.7}


def test_the_limit_for_packages_does_not_set_hosts_apart_for_patch(audit):
    result = audit(host(), dataclasses.replace(host(packages_fail_on="never"), name="other"))
    assert result.assessor(result.hosts[0]) is result.assessor(result.hosts[1])
