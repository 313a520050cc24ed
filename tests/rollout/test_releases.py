"""A real Mix release with `include_erts: false`, under systemd. It needs exact versions of applications."""

import pytest

from ..patch.conftest import PATCH, advisory
from ..support import until
from ..support.ansible import said
from .support import debian_hosts, prebuilt, publish
from .test_rabbitmq import FIRST, debians_otp

FIXED = "27.3.4.90"  # No source of advisories lists its applications.

PROJECT = """defmodule Shop.MixProject do
  use Mix.Project
  def project, do: [app: :shop, version: "1.0.0", releases: [shop: [include_erts: false]]]
  def application, do: [extra_applications: [:sasl]]
end
"""
RESTART_SCRIPT = "#!/bin/sh\n/srv/shop/current/bin/shop restart\n"
UNIT = """[Service]
ExecStart=/srv/shop/current/bin/shop start
Environment=RELEASE_DISTRIBUTION=none LC_ALL=C.UTF-8 HOME=/root
"""


def publish_with_another_sasl(builds, root):
    (sasl,) = root.glob("lib/sasl-*")
    version = sasl.name.removeprefix("sasl-")
    app = sasl / "ebin/sasl.app"
    app.write_text(app.read_text().replace(f'"{version}"', f'"{version}.1"'))
    sasl.rename(f"{sasl}.1")
    publish(builds, FIXED, root)
    return f"sasl {version}"


@pytest.mark.slow
def test_no_switch_is_made_under_a_release_that_could_not_boot_afterwards(directory, play):
    builds, (_version, root) = directory / "builds", debians_otp(directory)
    publish(builds, FIRST, root)
    needed = publish_with_another_sasl(builds, root)
    with debian_hosts(directory, 1, [builds]) as (host,):

        def run(playbook, version, *args, fails=False, **more):
            variables = prebuilt(builds, version, **{"otp_rollout_service": "shop", "otp_rollout_timeout": 10, **more})
            return said(
                (play.fails if fails else play)(playbook, "-b", *args, hosts={host.name: host.vars}, vars=variables)
            )

        def deploy(version):
            build = f"PATH=/opt/erlmcp/otp-{version}/bin:$PATH LC_ALL=C.UTF-8 MIX_ENV=prod mix release --path {version}"
            host.run("sh", "-ec", f"cd /srv/shop; {build}; ln -sfn {version} current")

        def service():
            return host.run(
                "sh", "-c", "pid=$(systemctl show --value -p MainPID shop); echo $pid; readlink /proc/$pid/exe; :"
            )

        run("erlmcp.beam.install", FIRST, otp_provide_packages=True)
        host.run("sh", "-ec", "apt-get install -y elixir; mkdir /srv/shop; cat > /srv/shop/mix.exs", input=PROJECT)
        deploy(FIRST)
        host.run("tee", "/etc/systemd/system/shop.service", input=UNIT)

        patched = run(PATCH, "27.x", fails=True, **advisory(directory, FIXED))  # It is stopped.
        assert f"The release in /srv/shop/{FIRST} has no ERTS of its own" in patched
        assert FIRST in host.run("readlink", "/opt/erlmcp/current")

        host.run("systemctl", "start", "shop")
        until(lambda: "beam.smp" in service())
        before = service()
        assert "A check cannot tell whether" in run("erlmcp.beam.rollout", FIXED, "--check", fails=True)
        assert f"boots only with {needed}. OTP {FIXED} has other" in run("erlmcp.beam.rollout", FIXED, fails=True)
        patched = run(PATCH, "27.x", fails=True, **advisory(directory, FIXED))
        assert "does not know whether the release would boot" in patched and "session" not in patched, patched
        assert service() == before

        deploy(FIXED)
        host.run("sh", "-ec", "cat > /usr/local/bin/again; chmod +x /usr/local/bin/again", input=RESTART_SCRIPT)
        by_script = {"otp_rollout_service": None, "otp_rollout_restart": ["/usr/local/bin/again"]}
        assert "and restart" in run("erlmcp.beam.rollout", FIXED, "--check", **by_script)
        run("erlmcp.beam.rollout", FIXED)
        assert f"/store/{FIXED}-" in service()
