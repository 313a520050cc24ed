"""The guides to releases and images, and the provided package through the role, on Debian 13."""

import pytest

from ..support import ROOT, sh
from .support import NEW, OLD, debian_hosts, prebuilt

EXAMPLES = ROOT / "docs/examples"
PROJECT = """
defmodule Shop.MixProject do
  use Mix.Project
  def project, do: [app: :shop, version: "1.0.0"]
  def application, do: [extra_applications: [:crypto]]
end
"""
DIES_AT_BOOT = PROJECT.replace("[extra_applications", "[mod: {Absent, []}, extra_applications")
SIZE_OF_A_HASH = "byte_size(:crypto.hash(:sha256, <<>>))"


@pytest.mark.extended
def test_a_release_runs_on_a_host_with_no_erlang_and_no_rollout_touches_it(directory, play):
    (directory / "shop").mkdir()
    (directory / "shop/mix.exs").write_text(PROJECT)
    wanted = {"otp_version": "27.3.4.1", "otp_methods": ["package"], "otp_warn_advisories": False}
    with debian_hosts(directory, 2) as (builder, server):
        hosts = {"builder": builder.vars, "servers": server.vars}
        deploy = {**wanted, "project": directory / "shop", "app": "shop"}
        play(EXAMPLES / "release.yml", hosts=hosts, vars=deploy)
        call = f"until /opt/shop/current/bin/shop rpc 'IO.puts({SIZE_OF_A_HASH})'; do sleep 1; done"
        assert server.run("timeout", "60", "sh", "-c", call).endswith("32\n")
        assert server.run("stat", "--format=%a %G", "/opt/shop") == "750 shop\n"

        (directory / "shop/mix.exs").write_text(DIES_AT_BOOT)
        broken = play.fails(EXAMPLES / "release.yml", hosts=hosts, vars={**deploy, "health_retries": 3})
        assert "did not stay up" in broken.output and server.run("timeout", "60", "sh", "-c", call).endswith("32\n")

        variables = {**wanted, "otp_rollout_service": "shop", "target": "servers"}
        assert "bundled ERTS" in play.fails("erlmcp.beam.rollout", "-b", hosts=hosts, vars=variables).output
        assert server.run("ls", "/opt") == "shop\n"


@pytest.mark.slow
@pytest.mark.measured
def test_an_image_has_erl_and_its_package_follows_a_rollback_and_a_removal(directory, play, builds):
    with debian_hosts(directory, 1, [builds]) as (host,):
        hosts = {host.name: host.vars}
        play(EXAMPLES / "bake-image.yml", hosts=hosts, vars=prebuilt(builds, OLD))
        (directory / "image").mkdir()
        host.podman("export", "--output", directory / "image.tar", host.name)
        sh("tar", "-xf", directory / "image.tar", "-C", directory / "image")
        erl = ["/usr/bin/erl", "-noinput", "-eval", "io:put_chars(code:root_dir()), halt()."]
        assert host.podman("run", "--rm", "--rootfs", directory / "image", *erl).startswith(f"/opt/erlmcp/store/{OLD}-")

        def provided(version):
            query = {"ansible.builtin.shell": "apt-get -qq check && (dpkg-query -W erlmcp-erlang || echo none)"}
            return {**query, "register": "found", "failed_when": f"'{version}' not in found.stdout"}

        tasks = [
            {"ansible.builtin.include_role": {"name": "erlmcp.beam.otp"}},
            provided(f"1:{NEW}-"),
            {"erlmcp.beam.otp_switch": {"version": "previous"}},
            provided(f"1:{OLD}-"),
            {"erlmcp.beam.otp_attempt": {"version": OLD, "provide_packages": True}, "register": "again"},
            {"ansible.builtin.assert": {"that": "again is not changed"}},
            {"erlmcp.beam.otp_attempt": {"version": OLD, "state": "absent"}},
            provided("none"),
        ]
        play([{"become": True, "tasks": tasks}], hosts=hosts, vars=prebuilt(builds, NEW))
