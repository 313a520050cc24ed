"""A home whose provided package lives in an install root, changed through the host's plan."""

from unittest import mock

from ansible_collections.erlmcp.beam.plugins.module_utils._core.intent import Actor, Consent, Uninstall, Use
from ansible_collections.erlmcp.beam.plugins.module_utils._host.home import Home
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.provided.package import ProvidedPackage
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.upkeep.host import Host


def make_install_root(root):
    (root / "var/lib/dpkg/updates").mkdir(parents=True)
    (root / "var/lib/dpkg/status").touch()


class PackagedHome:
    def __init__(self, home, manager):
        self.home, self.manager = Home.at(str(home)), manager
        self.mark = ProvidedPackage.mark_in(self.home)

    def use(self, tree, provide=True, check_mode=False, **consent):
        """Activate the tree. Returns what happened to the package, or None, and the warnings."""
        return self._change(Use(tree, True, Actor.SWITCH, Consent(**consent), provide), check_mode)

    def uninstall(self, tree):
        return self._change(Uninstall([tree]), check_mode=False)

    def _change(self, intent, check_mode):
        with mock.patch(f"{ProvidedPackage.__module__}.find_manager", return_value=self.manager):
            change = Host(self.home, check_mode).change(intent)
        return change.after.get("package"), change.warnings
