"""The Molecule scenario `rabbitmq`: Debian's real RabbitMQ on three hosts with systemd."""

import json
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from ..support import ROOT, sh
from ..support.ansible import environment
from .packages import CONDA_OTP, apt_repository, conda_mirror
from .support import NEW, debian_hosts, publish

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
UNHEALTHY = "27.3.4.99"
# Three brokers share two cores.
FLAGS = "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none"


def debians_otp(directory):
    """Its version, and its files."""
    for deb in apt_repository().glob("erlang-*.deb"):
        sh("dpkg", "-x", deb, directory / "debian")
    root = directory / "debian/usr/lib/erlang"
    for link in [path for path in root.rglob("*") if path.is_symlink() and not path.exists()]:
        link.unlink()
    return next(root.glob("releases/*/OTP_VERSION")).read_text().strip(), root


@pytest.mark.slow
def test_a_cluster_under_load_moves_to_another_patch_release(directory, play):
    mirror, builds = conda_mirror(), directory / "builds"
    version, root = debians_otp(directory)
    publish(builds, NEW)
    publish(builds, UNHEALTHY, root, without=["mnesia.beam"])  # It passes verification, and RabbitMQ cannot boot.
    settings = {
        "rabbitmq_cookie": secrets.token_hex(20),
        "otp_prebuilt_url": builds.as_uri(),
        "otp_warn_advisories": False,
        "first_otp": {"version": CONDA_OTP, "methods": ["conda"]},
        "next_otp": {"version": version, "methods": ["package"]},
        "incompatible_otp": {"version": NEW, "methods": ["prebuilt"]},
        "unhealthy_otp": {"version": UNHEALTHY, "methods": ["prebuilt"]},
    }
    (directory / "vars.json").write_text(json.dumps(settings))
    for part in ("molecule", "docs/examples"):  # In a copy: Molecule would otherwise pack the whole checkout.
        shutil.copytree(ROOT / part, directory / part)

    with debian_hosts(directory, 3, [mirror, builds]) as hosts:
        for host in hosts:
            host.run("ln", "-s", mirror / "micromamba", "/usr/local/bin/")
            host.run(
                "tee", "/root/.condarc", input=f"mirrored_channels: {{conda-forge: ['file://{mirror}/conda-forge']}}\n"
            )
            host.run("mkdir", "-p", "/etc/rabbitmq", "/etc/ssl/certs")
            # micromamba does not start without certificates, even for a channel on disk.
            host.run("tee", CERTIFICATES, input=Path(CERTIFICATES).read_text())
            tuning = f'SERVER_ADDITIONAL_ERL_ARGS="{FLAGS}"\nCTL_ERL_ARGS="{FLAGS}"\n'
            host.run("tee", "/etc/rabbitmq/rabbitmq-env.conf", input=tuning)
        inventory = {host.name: host.vars for host in hosts}
        (directory / "hosts.json").write_text(json.dumps({"all": {"hosts": inventory}}))
        files = {"SCENARIO_VARS": directory / "vars.json", "SCENARIO_INVENTORY": directory / "hosts.json"}
        with (directory / "molecule.log").open("w") as log:
            argv = ["molecule", "test", "--scenario-name", "rabbitmq"]
            env = environment(directory, NO_COLOR=1, **files)
            done = subprocess.run(
                argv, cwd=directory, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=False
            )
        output = (directory / "molecule.log").read_text()
        print(output)
        assert done.returncode == 0
        assert output.count("All assertions passed") == 13 and "The client saw" in output

        # The guide's playbook again, on one node, must leave its list of nodes whole.
        again = {**settings, "otp_version": version, "otp_methods": ["package"]}
        play(ROOT / "docs/examples/rabbitmq-cluster.yml", "--limit", hosts[2].name, hosts=inventory, vars=again)
        assert hosts[2].run("cat", "/etc/rabbitmq/conf.d/50-cluster.conf").count("rabbit@") == 3
