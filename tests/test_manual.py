"""The manual: its links, its coverage, and the commands of the README and the quick start as a new user runs them."""

import fnmatch
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import Code
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.warning import install_warning

from .audit.feeds import between, record, write
from .audit.test_reports import OLDER_ONES
from .rollout.support import debian_hosts, publish
from .rollout.test_rabbitmq import debians_otp
from .support import ROOT
from .support.ansible import environment
from .test_collection import checkout

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("roles/*/README.md")])
REFERENCE = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
GUIDES = [page for page in PAGES if page.parent.name in ("start", "install", "patch", "builds", "tools")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_works_in_the_built_collection():
    left_out = yaml.safe_load((ROOT / "galaxy.yml").read_text())["build_ignore"]
    for page in PAGES:
        for link, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / link).resolve() if link else page
            assert target.exists() and (not anchor or anchor in anchors(target) or page.name == "CHANGELOG.md"), (
                page,
                link,
                anchor,
            )
            assert not any(fnmatch.fnmatch(target.relative_to(ROOT).parts[0], one) for one in left_out), (page, link)


def test_every_guide_is_in_the_index_and_ends_with_the_next():
    index = (ROOT / "docs/README.md").read_text()
    for page in GUIDES:
        assert f"({page.relative_to(ROOT / 'docs')})" in index and "\n\nNext: [" in page.read_text(), page


def test_every_error_code_playbook_and_variable_can_be_looked_up():
    troubleshooting = (ROOT / "docs/troubleshooting.md").read_text()
    assert [code.value for code in Code if f"`{code}`" not in troubleshooting] == []
    assert [path.stem for path in ROOT.glob("playbooks/*.yml") if f"| `{path.stem}` |" not in REFERENCE] == []
    source = "".join(path.read_text() for path in [*ROOT.glob("plugins/**/*.py"), *ROOT.glob("playbooks/*.yml")])
    names = set(re.findall(r"\b(?:ERLMCP|FIRST)_[A-Z_]*[A-Z]\b|\botp_(?:audit|status)_[a-z_]*[a-z]\b", source))
    assert len(names) > 20 and [name for name in names if f"`{name}`" not in REFERENCE] == []
    assert re.findall(r"\b(?:RV|[OVCM])\(\w.*", REFERENCE) == []


def test_the_examples_pin_no_exposed_version():
    texts = [path.read_text() for path in (ROOT / "README.md", *GUIDES, *ROOT.glob("docs/examples/*.yml"))]
    pins = {pin for text in texts for pin in re.findall(r'otp_version(?:=|: ")(\d+(?:\.\d+)+)\b(?!\.x)', text)}
    assert pins == {"27.3.4.20"} and install_warning("27.3.4.20") is None


def commands(page):
    """Each block of shell commands."""
    return re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


class Newcomer:
    """A clone, a fleet of two, and stand-ins for upstream's index, Hex's builds and the advisory feeds."""

    def __init__(self, directory, hosts, builds, root):
        self.directory, self.builds, self.root, self.clone = directory, builds, root, checkout(directory)
        (self.clone / ".venv/bin").mkdir(parents=True)  # `make install` has a test of its own.
        (self.clone / ".venv/bin/activate").write_text(f"PATH={Path(sys.executable).parent}:$PATH\n")
        stand_ins = {"otp_index_url": str(builds / "index"), "otp_prebuilt_url": builds.as_uri()}
        stand_ins["otp_audit_sources"] = [str(directory / "feed")]
        stand_ins["otp_audit_ignore"] = OLDER_ONES  # The runtime is Debian's, under other labels.
        inventory = {"all": {"hosts": {host.name: host.vars for host in hosts}, "vars": stand_ins}}
        (self.clone / "inventory").write_text(yaml.safe_dump(inventory))

    def upstream_releases(self, version, advisory=False):
        publish(self.builds, version, self.root)
        with (self.builds / "index").open("a") as index:
            index.write(f"OTP-{version} : erts-15 :\n")
        write(self.directory / "feed", record("CVE-2030-0001", 9.8, between("27.0", version if advisory else "27.1")))

    def run(self, block):
        env = environment(self.directory, ANSIBLE_COLLECTIONS_PATH=self.directory / "installed", PYTHONPATH="")
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(["sh", "-ec", block], cwd=self.clone, env=env, check=False, **options)
        print(block, done.stdout)
        assert done.returncode == 0, done.stdout
        return done.stdout


@pytest.mark.slow
def test_a_new_user_reaches_a_locked_and_patched_service(directory):
    builds, (_version, root) = directory / "builds", debians_otp(directory)
    builds.mkdir()
    with debian_hosts(directory, 2, [builds]) as hosts:
        user = Newcomer(directory, hosts, builds, root)
        user.upstream_releases("27.3.4.20")
        assert "Exposed to an advisory scored 7 or more: 0 of 2 hosts." in user.run(commands("README.md")[1])

        _install, deploy, patch, _upgrade = commands("docs/start/quick-start.md")
        guide = (ROOT / "docs/start/quick-start.md").read_text()
        (user.clone / "group_vars").mkdir()
        (user.clone / "group_vars/all.yml").write_text(re.search(r"```yaml\n(.*?)```", guide, re.S)[1])
        shutil.copy(ROOT / "docs/examples/service.yml", user.clone / "site.yml")
        user.run(deploy)
        user.upstream_releases("27.3.4.21", advisory=True)
        assert "erlmcp.beam.patch -b" in user.run("! ansible-playbook -i inventory erlmcp.beam.audit -b")
        assert "host2  27.3.4.20  27.3.4.21  rolled out" in user.run(patch)
        greeting = "import socket; print(socket.create_connection(('127.0.0.1', 4040)).recv(99).decode())"
        assert all("/opt/erlmcp/store/27.3.4.21-" in host.run("python3", "-c", greeting) for host in hosts)
        assert "version: 27.3.4.21" in user.run("cat otp.lock")
