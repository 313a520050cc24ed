"""The Molecule scenarios, each given what it needs."""

import json
import shutil
import subprocess
import tarfile

import pytest

from ..support import COLLECTIONS, HOST_PYTHON, ROOT
from ..support.ansible import environment
from ..support.otp import stub_source
from ..support.ssh import ssh_hosts
from .engine import community_docker


def molecule(directory, scenario, settings, **env):
    """In a copy: Molecule would otherwise pack and install the whole checkout."""
    shutil.copytree(ROOT / "molecule", directory / "molecule")
    (directory / "vars.json").write_text(json.dumps(settings, default=str))
    done = subprocess.run(
        ["molecule", "test", "--scenario-name", scenario],
        cwd=directory,
        env=environment(directory, SCENARIO_VARS=directory / "vars.json", NO_COLOR=1, **env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


@pytest.mark.extended
def test_containers_of_two_releases_get_an_artifact_each(engine, directory):
    # Each build notes where it was made, and runs nowhere else: another release's would be discarded, with a warning.
    hook = """
        release=$(. /etc/os-release; echo "$VERSION_ID"); echo "$release" > "$prefix/built-on"
        sed -i "2i grep -q 'VERSION_ID=.$release.' /etc/os-release || exit 1" "$root/bin/erl"
    """
    source = stub_source(directory, install=hook)
    settings = source.vars(otp_source_url=None, otp_source_file=source.path, otp_methods=["cache", "source"])
    paths = f"{COLLECTIONS}:{community_docker()}"
    output = molecule(directory, "containers", settings, DOCKER_HOST=engine.url, ANSIBLE_COLLECTIONS_PATH=paths)
    assert "discarded" not in output and output.count("All assertions passed") == 4
    assert engine.containers() == []

    (cache,), built = directory.glob("controller/erlmcp-beam/builds/*"), {}
    for path in cache.glob("manifests/*"):
        manifest = json.loads(json.loads(path.read_text())["manifest"])
        with tarfile.open(cache / f"artifacts/{manifest['sha256']}.tar.gz") as artifact:
            (note,) = (member for member in artifact if member.name.endswith("built-on"))
            built[manifest["identity"]["platform"]["release"]] = artifact.extractfile(note).read().strip()
    assert built == {"12": b"12", "13": b"13"}
    assert len(list(cache.glob("artifacts/*.tar.gz"))) == 2


@pytest.mark.extended
def test_ssh_hosts(directory, output):
    source = stub_source(directory, make=f"echo built >> {output}/builds")
    settings = source.vars(otp_home=f"{directory}/{{{{ inventory_hostname }}}}", otp_methods=["cache", "source"])
    with ssh_hosts(directory, 2) as hosts:
        inventory = {host.name: {**host.vars, "ansible_python_interpreter": HOST_PYTHON} for host in hosts}
        (directory / "hosts.json").write_text(json.dumps({"all": {"hosts": inventory}}))
        shown = molecule(directory, "ssh", settings, SCENARIO_INVENTORY=directory / "hosts.json")
    assert shown.count("All assertions passed") == 2
    assert (output / "builds").read_text() == "built\n"
