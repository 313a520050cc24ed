"""The guides to releases and images, and the provided package through the role, on Debian 13."""

import hashlib
import shutil

import pytest

from ..companions.assets import assets
from ..companions.test_companions import REBAR3, source
from ..support import ROOT, sh
from ..support.ansible import environment
from ..support.machine import script
from .packages import apt_repository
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


def checksum_of(path):
    return f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


@pytest.mark.extended
def test_a_release_is_built_with_the_elixir_that_was_asked_for(directory, play):
    """Debian's Elixir, packed as upstream's is, with a mix that leaves a mark."""
    (directory / "shop").mkdir()
    (directory / "shop/mix.exs").write_text(PROJECT)
    (package,) = apt_repository().glob("elixir_*.deb")
    sh("dpkg", "-x", package, directory / "unpacked")
    top = directory / "unpacked/usr/lib/elixir"
    with (top / "bin/mix").open("r+") as mix:
        first, rest = mix.readline(), mix.read()
        mix.seek(0)
        mix.write(f'{first}if "release" in System.argv(), do: File.touch!("/srv/build/by-our-mix")\n{rest}')
    archive = directory / "assets/elixir.zip"
    shutil.make_archive(archive.with_suffix(""), "zip", top)
    variables = {"otp_version": "27.3.4.1", "otp_methods": ["package"], "project": directory / "shop", "app": "shop"}
    variables.update(
        otp_elixir_version="1.18.3", otp_elixir_url=archive.as_uri(), otp_elixir_checksum=checksum_of(archive)
    )
    with debian_hosts(directory, 1, [archive.parent]) as (builder,):
        play(EXAMPLES / "release.yml", hosts={"builder": builder.vars}, vars=variables)
        assert "by-our-mix" in builder.run("ls", "/srv/build") and "mix" not in builder.run("ls", "/usr/bin").split()
    assert "./lib/elixir-1.18.3/" in sh("tar", "-tf", directory / "shop.tar.gz")


@pytest.mark.extended
def test_the_examples_follow_otp_home(directory, play, builds):
    with debian_hosts(directory, 1, [builds]) as (host,):
        hosts, home = {host.name: host.vars}, {"otp_home": "/srv/otp"}
        for version in (OLD, NEW):
            play(EXAMPLES / "bake-image.yml", hosts=hosts, vars=prebuilt(builds, version, **home))
        assert host.run("ls", "/srv/otp/cache/downloads") == "" and host.run("ls", "/opt") == ""
        play(EXAMPLES / "service.yml", hosts=hosts, vars=prebuilt(builds, NEW, otp_rollout_service="chat", **home))
        greeting = "import socket; print(socket.create_connection(('127.0.0.1', 4040)).recv(99).decode())"
        ask = 'until python3 -c "$0" 2>/dev/null; do sleep 0.2; done'
        assert f"/srv/otp/store/{NEW}-" in host.run("timeout", "60", "sh", "-c", ask, greeting)


@pytest.mark.slow
def test_a_ci_job_runs_the_rebar3_that_was_asked_for(modules, play, home, directory):
    modules("otp_build", version="25.2.3", src=source(directory).path)
    modules("otp_switch", version="25.2.3")
    rebar3 = assets() / "rebar3"
    modules("otp_companion", name="rebar3", version=REBAR3, url=rebar3.as_uri(), checksum=checksum_of(rebar3))
    script(directory / "bin/rebar3", "echo This is another rebar3.; false")
    (directory / "checkout/src").mkdir(parents=True)
    (directory / "checkout/src/job.app.src").write_text('{application, job, [{vsn, "1"}]}.')
    job = {"job_id": "7", "job_otp": "25.2.3", "job_checkout": directory / "checkout"}
    env = {"PATH": f"{directory}/bin:{environment(directory)['PATH']}", "HOME": directory}
    play(EXAMPLES / "ci-job.yml", vars={**job, "otp_home": home, "otp_rebar3_version": REBAR3}, env=env)
    assert (directory / "checkout/_build/test/lib/job/ebin/job.app").exists()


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
