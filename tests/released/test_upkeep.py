"""What 1.1.0 and 2.0.0 stored about rollouts, the provided package, feeds, and trees from dnf and an image."""

import json
from pathlib import Path

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.tree import Tree
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.provided import deb
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit import sources

from ..audit.conftest import machine  # noqa: F401  # pylint: disable=unused-import
from ..rollout.conftest import builds, cluster, install  # noqa: F401  # pylint: disable=unused-import
from ..rollout.provided import PackagedHome, make_install_root
from ..rollout.support import BAD, NEW, OLD
from ..support import need, sh


@pytest.fixture(params=["1.1.0", "2.0.0"])
def recorded(request):
    return Path(__file__).parent / request.param


@pytest.fixture
def stored(recorded):
    return json.loads((recorded / "stored.json").read_text())


@pytest.fixture
def files(directory, recorded):
    sh("tar", "--no-same-owner", "-xpf", recorded / "files.tar.gz", "-C", directory)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["draining", "switching", "rolling_back"])
def test_an_interrupted_rollout_is_finished(cluster, stored, phase):  # noqa: F811
    (node,) = cluster.add("a")
    recorded, version = stored["rollouts"][phase], BAD if phase == "rolling_back" else NEW
    cluster.install(node.home, version, activate=phase == "switching")
    assert str((node.home / "current").readlink()) == recorded["current"]
    (node.home / "rollout.json").write_text(recorded["text"])
    (node.directory / "drained").touch()
    played = cluster.roll(version, fails=version == BAD)
    assert node.is_settled_on(OLD if version == BAD else NEW)
    assert json.loads(recorded["text"])["cause"] in played.output


def test_a_service_that_a_rollout_of_1_1_0_has_moved_is_still_managed(cluster, modules):  # noqa: F811
    (node,) = cluster.add("a")
    cluster.install(node.home, NEW)
    for name in ("rollout.lock", "rollout-claim"):  # It left these, and wrote no service.json.
        (node.home / "run" / name).touch()
    assert modules.fails("otp_attempt", home=str(node.home), version=NEW)["error"] == "needs_rollout"


def test_the_provided_package_still_follows(install, home, directory, stored):  # noqa: F811
    need("dpkg", root=True)
    tree = Tree(home / "store" / install(home, OLD))
    make_install_root(directory / "root")
    host = PackagedHome(home, deb.Dpkg(directory / "root"))
    host.use(tree)
    host.mark.write_text(stored["provided"])
    assert host.use(tree) == (None, []) and host.mark.read_text() == stored["provided"]


@pytest.mark.parametrize(
    ("name", "method", "revision"), [("dnf-home", "package", "0:27.3-1.el9"), ("image-home", "image", "sha256:")]
)
def test_a_tree_from_a_binary_is_kept(files, modules, name, method, revision):
    (found,) = modules("otp_info", home=str(files / name), hashes=True)["installs"]
    assert (found["method"], found["drift"]) == (method, []) and found["revision"].startswith(revision)
    assert found["backports"] == (["CVE-2025-32433"] if method == "package" else None)
    kept = modules("otp_attempt", home=str(files / name), version="27.3", activate=False)
    assert (kept["status"], kept["changed"]) == ("installed", False)


def test_copies_of_feeds_serve_while_their_server_is_down(files, stored, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(files / "controller"))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    gathered = sources.gather([], None, sources.LiveFeeds(*stored["feeds"]))
    assert {"CVE-2030-0001", "CVE-2030-0003"} <= {claim.id for claim in gathered.facts.claims}


def test_the_audits_report_has_every_key(files, play, machine):  # noqa: F811
    def keys(value, path=""):
        if isinstance(value, list):
            return {key for item in value for key in keys(item, path)}
        if not isinstance(value, dict):
            return {path}
        return {key for name, item in value.items() for key in keys(item, f"{path}.{name}")}

    audit = {"otp_audit_sources": ["shipped"], "otp_audit_fail_on": "never", "otp_audit_max_age": "never"}
    alone = {"localhost": machine("alone").vars(otp_home=files / "home")}  # Or it would see other tests' VMs.
    play("erlmcp.beam.audit", hosts=alone, vars={"otp_audit_json": files / "today.json", **audit})
    then, today = (json.loads((files / name).read_text()) for name in ("audit.json", "today.json"))
    assert today["format"] == then["format"] and then.keys() <= today.keys()
    assert keys(then["hosts"]) <= keys(today["hosts"])
