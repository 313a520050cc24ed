"""The part of record.py for interrupted rollouts, the provided package, the audit, and trees from dnf and an image."""

import json
import os
import shutil
import sys
from pathlib import Path

from ..audit.feeds import between, index, record, vex
from ..rollout.support import BAD, NEW, OLD, Node, debian_hosts, prebuilt, publish, reboot_at, rollout_arguments
from ..support import ansible, registry, rpms, sh
from ..support.https import Server, answer
from .stand_in import ERL

# Where the rollout is killed, to leave its record in each phase.
KILLS = {
    "draining": (NEW, "service:drain-done"),
    "switching": (NEW, "service:restart"),
    "rolling_back": (BAD, "service:restart#2"),
}
GATHER = """
import sys
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit import sources
sources.gather([], sys.argv[1], sources.LiveFeeds(*sys.argv[2:]))
"""


def rollouts(work):
    """For each phase: the text of rollout.json, the tree that was active, and the names in the directory `run`."""
    builds, found = work / "prebuilt", {}
    for version in (OLD, NEW, BAD):
        publish(builds, version)
    for phase, (version, point) in KILLS.items():
        node = Node(work / phase).create()
        modules = ansible.Modules(work, node.home)
        for one in (OLD, version):
            tree = Path(modules("otp_unpack", version=one, method="prebuilt", url=builds.as_uri())["tree"])
        modules("otp_switch", version=OLD)
        node.start()
        modules("_otp_rollout_host", **rollout_arguments("claim", claim=1))
        roll = {"step": "roll", "claim": 1, "version": version, "tree": tree.name, "commands": node.commands()}
        modules.fails("_otp_rollout_host", **rollout_arguments(**roll, timeout=4), _env=reboot_at(point, work))
        node.stop()
        text = (node.home / "rollout.json").read_text()
        assert json.loads(text)["phase"] == phase
        run = sorted(path.name for path in node.home.glob("run/rollout*"))
        found[phase] = {"text": text, "current": os.readlink(node.home / "current"), "run": run}
    return found


def provided(work):
    """The text of provided.json, from a disposable host."""
    with debian_hosts(work, 1, [work / "prebuilt"]) as (host,):
        variables = prebuilt(work / "prebuilt", OLD, otp_provide_packages=True)
        ansible.Playbooks(work)("erlmcp.beam.install", "-b", hosts={host.name: host.vars}, vars=variables)
        return host.run("cat", "/opt/erlmcp/provided.json")


def feeds(work):
    """Leave copies of feeds in the controller's cache, and an audit's report. Returns the feeds' addresses."""
    advisory = record("CVE-2030-0001", 8, between("27.0", "27.1"))
    documents = {
        "/otp_versions.table": "OTP-27.1 : ssh-5.2.2 # erts-15.1 :\nOTP-27.0 : erts-15.0 ssh-5.2 # :\n",
        "/cves/index.json": json.dumps(index(advisory)),
        "/cves/CVE-2030-0001.json": json.dumps(advisory),
        "/otp-27.json": json.dumps(vex(27, ("CVE-2030-0003", "affected", "27.0"))),
    }
    with Server(work / "tls") as https:
        https.routes.update({path: answer(200, text.encode()) for path, text in documents.items()})
        urls = [f"{https.url}/{path}" for path in ("otp_versions.table", "cves/index.json", "otp-{major}.json")]
        sh(sys.executable, "-c", GATHER, https.ca, *urls, env=ansible.environment(work))
    audit = {"otp_audit_sources": ["shipped"], "otp_audit_fail_on": "never", "otp_audit_json": work / "audit.json"}
    audit["otp_audit_max_age"] = "never"
    ansible.Playbooks(work)("erlmcp.beam.audit", vars={"otp_home": work / "home", **audit})
    return urls


def binaries(work):
    """Leave a home with a tree from dnf, and one with a tree from an image."""
    runtime, play = _binary(work / "binary", "27.3"), ansible.Playbooks(work)
    repository = rpms.Repository(work)
    repository.publish(runtime, "27.3", changes="Fix CVE-2025-32433")
    variables = {"otp_home": work / "dnf-home", "otp_version": "27.3", "otp_methods": ["package"]}
    play([{"roles": ["erlmcp.beam.otp"], "environment": repository.environment}], vars=variables)
    with registry.running(work) as server:
        server.push([registry.runtime_layer(runtime, work, "27.3")], "1")
        play("erlmcp.beam.install", vars=server.vars("27.3", otp_home=work / "image-home"))
    for home in ("dnf-home", "image-home"):
        shutil.rmtree(work / home / "run")


def _binary(root, version):
    files = {"OTP_VERSION": version + "\n", "releases/27/OTP_VERSION": "", "lib/readme": ""}
    files.update({f"{place}/{name}": ERL for place in ("bin", "erts-1.0/bin") for name in ("erl", "erlc", "escript")})
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    return root
