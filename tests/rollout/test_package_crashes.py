"""The provided package, killed at each of its points, under real dpkg and rpm in install roots."""

import os

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.tree import Tree
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.provided import deb, rpm

from ..support import need, sh
from .provided import PackagedHome, make_install_root
from .support import NEW, OLD


@pytest.mark.parametrize(
    "manager", [pytest.param(deb.Dpkg, marks=pytest.mark.slow), pytest.param(rpm.Rpm, marks=pytest.mark.extended)]
)
def test_the_next_run_heals_an_install_a_switch_and_a_removal(first, install, home, manager):
    need("dpkg", "rpm", root=True)
    names = [install(home, version) for version in (OLD, NEW)]

    def host_in(work):
        return PackagedHome(work / "home", manager(work / "root"))

    def setup(work):
        sh("cp", "-al", home, work / "home")
        make_install_root(work / "root")

    def run(work):
        host, (old, new) = host_in(work), (Tree(work / "home/store" / name) for name in names)
        for tree in (old, new):
            host.use(tree)
            installed = host.manager.installed()
            assert installed.version == tree.version and installed.whole
        host.use(new, provide=False)

    def verify(work, point):
        host = host_in(work)
        assert host.mark.exists() or not host.manager.installed()  # Without the mark, no run would follow up.
        run(work)
        assert not host.manager.installed() and not host.mark.exists()
        assert not os.path.lexists(work / "root/usr/bin/erl")

    report = first(fault="kill").setup(setup).run(run).verify(verify)
    assert {"package:installed", "package:removed"} <= {point.label for point in report.points}
