import json
import shutil

import pytest

from ..support import HOST_PYTHON, need, processes_of
from ..support.machine import script
from ..support.otp import erl, running_version, stub_source


def other_platform(directory):
    need("setarch")
    (directory / "python32").write_text(f'#!/bin/sh\nexec setarch linux32 {HOST_PYTHON} "$@"\n')
    (directory / "python32").chmod(0o755)
    return {"ansible_python_interpreter": directory / "python32"}


@pytest.mark.parametrize(
    ("args", "keywords"),
    [
        ([], {}),
        pytest.param(["--forks=1"], {"strategy": "free"}, marks=pytest.mark.slow),
        pytest.param([], {"strategy": "free"}, marks=pytest.mark.extended),
        pytest.param(["--forks=1"], {"serial": 2}, marks=pytest.mark.extended),
    ],
    ids=["linear", "free-one-fork", "free", "serial-one-fork"],
)
def test_like_hosts_build_once(fleet, directory, args, keywords):
    fleet.add("a", "b", "c")
    assert fleet.run(*args, **keywords).count("rescued") == 0
    assert len(fleet.builders()) == 1
    shutil.rmtree(directory / fleet.builders()[0])  # So that no copy can be running the original.
    for name in set(fleet.hosts) - set(fleet.builders()):
        assert fleet.versions(name) == {"25.2.3"} and f"/{name}/store/" in erl(
            directory / name / "current", "code:root_dir()"
        )
    assert processes_of(directory) == []


@pytest.mark.extended
@pytest.mark.measured
def test_the_cache_serves_a_later_run_and_a_sound_host_donates_to_an_empty_one(fleet, directory):
    fleet.add("new", "newer", "old", "later")
    fleet.run("--limit=old")
    fleet.run("--limit=later")
    fleet.run("--limit=new,old", cache="empty", serial=1)  # The donor is in a batch that has not begun.

    beam = next(directory.glob("old/current/lib/erlang/lib/stdlib-*/ebin/zip.beam"))
    beam.write_bytes(beam.read_bytes()[::-1])
    shutil.rmtree(directory / "old/run")  # Now only a hash can tell.
    fleet.run("--limit=newer,old", cache="emptier", serial=1)
    assert fleet.builders() == ["old", "newer"] and fleet.versions() == {"25.2.3"}


@pytest.mark.extended
def test_platforms_and_versions_build_side_by_side(fleet, directory):
    fleet.gate.opening.unlink()
    other = stub_source(directory, "25.1", make=fleet.gate.hook)
    fleet.add("a1", "a2", "a3", **fleet.source.vars(otp_methods=["cache", "source"]))
    fleet.add("b1", "b2", **fleet.source.vars(otp_methods=["cache", "source"]), **other_platform(directory))
    fleet.add("c1", **other.vars(otp_methods=["cache", "source"]))
    run = fleet.start("--forks=3", variables=dict.fromkeys(other.vars()))
    fleet.gate.reached(3)
    fleet.gate.open()
    assert fleet.play.result(run).code == 0
    assert sorted(name[0] for name in fleet.builders()) == ["a", "b", "c"]
    assert (fleet.versions("a3", "b2"), fleet.versions("c1")) == ({"25.2.3"}, {"25.1"})


@pytest.mark.extended
@pytest.mark.measured
def test_another_takes_over_from_a_builder_that_fails_and_a_dead_cache_is_a_warning(fleet, directory):
    fleet.source = stub_source(directory, make=f"{fleet.gate.hook}; if grep -q /sick/ prefix; then exit 1; fi")
    fleet.add("sick", "b", "c")
    (directory / "file").touch()
    played = fleet.run("--forks=1", cache="file/cache", code=2)
    assert (played.count("failed", "sick"), played.count("failed")) == (1, 1)
    assert fleet.builders() == ["sick", "b"] and fleet.versions("b", "c") == {"25.2.3"}
    assert f"[WARNING]: The build cache {directory}/file/cache" in played.output


@pytest.mark.extended
def test_a_source_that_cannot_build_is_not_tried_on_every_host(fleet, directory):
    fleet.source = stub_source(directory, make=f"{fleet.gate.hook}; echo 'a.c:1:1: error: always'; false")
    fleet.add(*"abcde")
    played = fleet.run(code=2)
    assert (len(fleet.builders()), played.count("failed")) == (3, 5)


@pytest.mark.compat
@pytest.mark.slow
@pytest.mark.measured
def test_named_builders_compile_even_from_outside_the_play(fleet, directory):
    fleet.add("alien", **other_platform(directory))
    fleet.add("builder", "web1", "web2")
    refused = fleet.run("--limit=web1", variables={"otp_builders": ["alien"]}, code=2)
    assert "alien is another platform" in refused.output
    release = stub_source(directory, "25.99", make=fleet.gate.hook).as_release(otp_methods=["cache", "source"])
    fleet.run("--limit=web*", variables={**release, "otp_builders": ["alien", "builder"]})
    assert fleet.builders() == ["builder"] and fleet.versions("web1", "web2") == {"25.99"}
    assert [path.name for path in (directory / "builder").iterdir()] == ["builder"]


@pytest.mark.extended
def test_a_host_that_cannot_build_waits_for_one_that_can(fleet):
    fleet.add("full1", "full2", otp_build_min_free_mb=10**9)
    fleet.add("roomy")
    assert fleet.run().count("rescued") == 0
    assert fleet.builders() == ["roomy"] and fleet.versions() == {"25.2.3"}


@pytest.mark.slow
def test_an_artifact_that_fails_on_a_host_is_discarded_there(fleet, directory):
    picky = 'sed -i "1a case \\$0 in */odd/*) exit 1;; esac" "$root/bin/erl"'
    fleet.source = stub_source(directory, make=fleet.gate.hook, install=f"grep -q /odd/ prefix || {picky}")
    fleet.add("a", "b", "odd")
    fleet.run("--limit=a,b")
    assert "The shared build was discarded" in fleet.run(cache="empty").output  # With a second donor still unasked.
    assert fleet.builders()[1:] == ["odd"] and fleet.versions("odd") == {"25.2.3"}


@pytest.mark.compat
@pytest.mark.slow
@pytest.mark.measured
def test_otp_artifact_alone(fleet, play, directory):
    fleet.add("a")
    fleet.run(variables={"otp_methods": ["source"]})
    assert not (directory / "cache").exists()
    common = {"version": "25.2.3", "source_checksum": fleet.source.checksum, "cache": directory / "cache"}
    publish = {"erlmcp.beam.otp_artifact": {**common, "home": directory / "a"}}
    install = {"erlmcp.beam.otp_artifact": {**common, "home": directory / "b", "state": "installed"}}
    check = {"check_mode": True}
    tasks = [
        {**install, "ignore_errors": True},
        {**publish, **check},
        publish,
        publish,
        {**install, **check},
        install,
        install,
    ]
    played = play([{"tasks": tasks}])
    outcomes = [line.split(":")[0] for line in played.output.splitlines() if ": [localhost]" in line]
    assert outcomes == ["fatal", "changed", "changed", "ok", "changed", "changed", "ok"]
    assert "Publish one first" in played.output and erl(directory / "b/otp-25.2.3", "1 + 1") == "2"


@pytest.mark.compat
@pytest.mark.slow
@pytest.mark.measured
def test_status_shows_the_fleet_as_a_table_and_as_json(fleet, play, directory):
    fleet.add("a")
    fleet.run()
    next(directory.glob("a/current/lib/erlang/lib/stdlib-*/ebin/zip.beam")).unlink()
    fleet.add("bare")
    fleet.add("gone", ansible_host="127.0.0.1", ansible_port=9)
    played = play.fails("erlmcp.beam.status", hosts=fleet.hosts, vars={"otp_status_json": directory / "fleet.json"})
    assert [played.count("failed", name) for name in fleet.hosts] == [0, 0, 1]
    rows = json.loads((directory / "fleet.json").read_text())
    assert [(row["host"], row["version"], row["status"], row["method"], len(row["drift"])) for row in rows] == [
        ("a", "25.2.3", "installed", "source", 1),
        ("bare", None, "not_installed", None, 0),
        ("gone", None, "unreachable", None, 0),
    ]
    table = [line.split() for line in played.output.partition("\nHOST ")[2].splitlines()]
    digest = rows[0]["digest"].removeprefix("sha256:")[:12]
    assert table[1][:8] == ["a", "25.2.3", "installed", "source", digest, rows[0]["last_verified"], "1", "changed"]


@pytest.mark.slow
@pytest.mark.compat
def test_under_any_errors_fatal_a_rescued_failure_stops_no_other_host(fleet):
    variables = fleet.source.vars(otp_methods=["cache", "source"], otp_download_retries=0)
    fleet.add("offline", **{**variables, "otp_source_url": "https://127.0.0.1:9/otp.tar.gz"})
    fleet.add("online", **variables)
    played = fleet.run("--forks=1", variables=dict.fromkeys(variables), any_errors_fatal=True)
    assert played.count("rescued", "offline") and fleet.builders() == ["online"] and fleet.versions() == {"25.2.3"}


@pytest.mark.slow
def test_a_delegated_role_works_on_the_delegate_alone(fleet, play, directory, home):
    log = directory / "on-the-other"
    script(directory / "python", f'echo >> {log}; exec {HOST_PYTHON} "$@"')
    hosts = {"asker": {"ansible_connection": "local", "ansible_python_interpreter": directory / "python"}}
    hosts["worker"] = {"ansible_connection": "local"}
    task = {"import_role": {"name": "erlmcp.beam.otp"}, "delegate_to": "worker"}
    play([{"hosts": "asker", "tasks": [task]}], hosts=hosts, vars=fleet.source.vars(otp_home=home))
    assert running_version(home / "current") == "25.2.3" and not log.exists()
