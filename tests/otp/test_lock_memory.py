"""A host that a lock file has switched is not switched by a run that does not see that file."""

import pytest

from ..rollout.conftest import builds, cluster, install  # noqa: F401  # pylint: disable=unused-import
from ..rollout.support import BAD, NEW, OLD, prebuilt
from ..support import snapshot
from ..support.ansible import said

pytestmark = pytest.mark.slow
LOCK = {"otp_lock_file": "otp.lock"}
REFUSAL = "came from a lock file or a bundle, and this run has neither"


@pytest.mark.compat
def test_the_role(role, play, builds, modules, home):  # noqa: F811
    play("erlmcp.beam.lock", vars=prebuilt(builds, OLD, otp_home=home, **LOCK))
    role(prebuilt(builds, OLD, **LOCK))
    before = snapshot(home)
    for args in ((), ("--check",)):
        assert REFUSAL in said(role.fails(prebuilt(builds, NEW), *args))
    assert role(prebuilt(builds, OLD)).count("changed") == 0
    assert snapshot(home) == before and modules("otp_info")["from_lock"]

    assert [role(prebuilt(builds, OLD, otp_lock_file=empty)).count("changed") for empty in (None, "")] == [1, 0]
    assert not modules("otp_info")["from_lock"]
    assert role(prebuilt(builds, OLD, **LOCK)).count("changed") == 0  # As after 2.0.0, or after a later `lock`.
    assert modules("otp_info")["from_lock"]
    again = role(prebuilt(builds, OLD, **LOCK), "-vvv")
    assert again.count("changed") == 0 and again.output.count("Using module file") == 1
    role(prebuilt(builds, NEW, otp_lock_file=""))


def test_a_rollout(cluster, modules):  # noqa: F811
    (node,) = cluster.add("a")

    def state():
        info = modules("otp_info", home=str(node.home))
        return info["current"], info["from_lock"]

    cluster.roll(NEW, playbook="erlmcp.beam.lock", **LOCK)
    cluster.roll(NEW, **LOCK)
    assert REFUSAL in said(cluster.roll(BAD, fails=True)) and state() == (NEW, True)
    assert "It is back on" in said(cluster.roll(BAD, fails=True, otp_lock_file="", otp_rollout_timeout=3))
    assert state() == (NEW, True)
    running = (node.directory / "starts").read_text()
    cluster.roll(NEW, otp_lock_file="")
    assert state() == (NEW, False)
    assert cluster.roll(NEW, **LOCK).count("changed") == 0
    assert state() == (NEW, True) and (node.directory / "starts").read_text() == running
