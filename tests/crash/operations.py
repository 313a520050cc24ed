"""The operations that are swept below Ansible. To add one, write a subclass and list it in OPERATIONS."""

import contextlib
import json
import os
import subprocess
from unittest import mock

from ansible.module_utils import distro
from ansible_collections.erlmcp.beam.plugins.module_utils._core import platform
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError, explain
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.images import ImageName
from ansible_collections.erlmcp.beam.plugins.plugin_utils import _https
from ansible_collections.erlmcp.beam.plugins.plugin_utils._cache.cache import Cache
from ansible_collections.erlmcp.beam.plugins.plugin_utils._image.pull import Pull
from ansible_collections.erlmcp.beam.plugins.plugin_utils._image.registry import Registry

from ..methods import test_macos
from ..support import registry, rpms
from . import invariants, quick
from .invariants import active, digests, target
from .quick import Failed, install, module

OLDEST, OLD, NEW = "27.1", "27.2", "27.3"


class Operation:
    """`prepare` makes a home, and `act` changes it from having `before` active to having `after`."""

    before = after = None
    removed = ()  # versions whose trees may go
    fails = False
    cheap = True

    def __init__(self, directory):
        self.directory = directory
        self.servers = contextlib.ExitStack()
        self.sources = {version: quick.source(directory, version) for version in (OLDEST, OLD, NEW)}

    def prepare(self, home):
        pass

    def act(self, home):
        """True if anything changed."""
        raise NotImplementedError

    def recover(self, home):
        return self.act(home)

    def install(self, home, version):
        return install(home, self.sources[version])

    def shape(self, work):
        return invariants.shape(work)

    def works(self, tree, version):
        said = subprocess.run([tree / "bin/erl", "~nM ~s"], capture_output=True, text=True, check=True).stdout
        assert f"M root {tree}/lib/erlang\n" in said and f"M version {version}\n" in said
        assert "M application crypto\n" in said and (tree / "lib/erlang/payload").read_text() == quick.PAYLOAD

    def setup(self, work):
        home = work / "home"
        self.prepare(home)
        trees = {f"store/{tree.name}": digests(tree) for tree in home.glob("store/*")}
        (work / "notes").mkdir()
        (work / "notes/before").write_text(json.dumps({"trees": trees, "current": target(home, "current")}))

    def run(self, work):
        try:
            self.act(work / "home")
        except Failed as failure:
            print(failure)
            assert failure.result["error"] in ("no_space", "io_error", "worker_crashed", "missing_libs", "unavailable")
            if not self.fails:
                raise SystemExit(1) from None
        else:
            assert not self.fails

    def verify(self, work, point):
        home, before = work / "home", json.loads((work / "notes/before").read_text())
        last = point.recovery or point
        self.check_whole(home, before)
        self.check_nothing_is_lost(home, before, last)
        if last.fault != "kill_worker":  # A job may outlive the module that started it, for the next run to find.
            invariants.nothing_runs()

        self.recover(home)
        self.check_whole(home, before, recovered=True)
        assert active(home) == self.after
        if self.cheap or not point.crashed:
            assert not self.recover(home), "a second run changed something"
        invariants.nothing_runs()
        uncrashed = self.directory / "shape.json"
        if not point.crashed:  # This trial ends before any other begins.
            uncrashed.write_text(json.dumps(self.shape(work)))
        expected, found = json.loads(uncrashed.read_text()), self.shape(work)
        assert found == expected, f"left over: {set(found) - set(expected)}; missing: {set(expected) - set(found)}"

    def check_whole(self, home, before, recovered=False):
        invariants.whole_or_absent(home, self.works)

    def check_nothing_is_lost(self, home, before, point):
        """Invariant 2."""
        for name, files in before["trees"].items():
            if not name.startswith(tuple(f"store/{version}-" for version in self.removed)):
                assert digests(home / name) == files, f"{name} was touched"
        assert active(home) in (self.before, self.after)
        if point.exit_code == 0:
            assert active(home) == self.after, "the run reported a success that is not on the disk"
        elif point.exit_code == 1 and self.before and self.after and point.fault.startswith("error"):
            assert target(home, "current") == before["current"], "the run failed, and yet it switched"


class Install(Operation):
    after = NEW

    def act(self, home):
        return self.install(home, NEW)

    def check_nothing_is_lost(self, home, before, point):
        super().check_nothing_is_lost(home, before, point)
        if point.fault == "kill_worker":
            assert point.exit_code == 0, "the restart did not succeed"


class Upgrade(Install):
    before = OLD

    def prepare(self, home):
        self.install(home, OLD)


class Repair(Install):
    before = NEW
    victim = "lib/erlang/payload"

    def prepare(self, home):
        self.install(home, NEW)
        (home / "current" / self.victim).write_text("damaged")

    def check_whole(self, home, before, recovered=False):
        invariants.whole_or_absent(home, self.works, damaged=before["current"])
        assert not recovered or target(home, "current") == target(home, f"otp-{NEW}") != before["current"]


class FailedUpgrade(Operation):
    """The new runtime builds, and fails verification. This sweeps the rescue, and shows that it is never published."""

    before = after = OLD
    fails = True

    def __init__(self, directory):
        super().__init__(directory)
        self.sources[NEW] = quick.source(directory, NEW, without="crypto")

    def prepare(self, home):
        self.install(home, OLD)

    def act(self, home):
        return self.install(home, NEW)

    def recover(self, home):
        try:
            self.act(home)
        except Failed as failure:
            assert failure.result["error"] == "missing_libs"
        assert module("otp_info", home, version=NEW)["status"] == "failed"


class Unpack(Upgrade):
    """An upgrade from an artifact that was packed under another home."""

    def __init__(self, directory):
        super().__init__(directory)
        install(directory / "donor", self.sources[NEW])
        self.checksum = pack(directory / "donor", self.sources[NEW], directory / "packed.tar.gz")["checksum"]

    def act(self, home):
        origin = {"url": (self.directory / "packed.tar.gz").as_uri(), "checksum": self.checksum}
        return quick.unpack(home, quick.request_for(self.sources[NEW]), method="cache", **origin)


class FromDnf(Upgrade):
    def __init__(self, directory):
        super().__init__(directory)
        self.repository = rpms.Repository(directory)
        self.repository.publish(quick.binary(directory, NEW), NEW)

    def act(self, home):
        with mock.patch.dict(os.environ, self.repository.environment):
            return quick.unpack(home, {"version": NEW}, method="package")


class FromMacosBuilds(Upgrade):
    def __init__(self, directory):
        super().__init__(directory)
        self.mirror, _environment = test_macos.publish(quick.binary(directory, NEW), directory, NEW)

    def act(self, home):
        with mock.patch.object(distro, "os_release_info", lambda: {"id": "darwin"}):
            return quick.unpack(home, {"version": NEW}, method="prebuilt", macos_url=self.mirror.as_uri())


class FromImage(Upgrade):
    def __init__(self, directory):
        super().__init__(directory)
        self.registry = self.servers.enter_context(registry.running(directory))
        layers = [registry.runtime_layer(quick.binary(directory, NEW), directory, NEW)]
        self.registry.push_index([self.registry.push(layers, None, name) for name in ("amd64", "arm64")], "1")

    def act(self, home):
        name = ImageName.parse(f"{self.registry.name}:1")
        with mock.patch.dict(os.environ, no_proxy="127.0.0.1"):
            pull = Pull(Registry(name, _https.client(str(self.registry.ca), 30), None), self.directory / "images")
            runtime, image = pull.runtime(platform.describe(), NEW), str(pull.resolved())
        origin = {"image": image, "url": runtime.as_uri(), "checksum": invariants.sha256(runtime)}
        return quick.unpack(home, {"version": NEW}, method="image", **origin)


class Publish(Operation):
    """The first artifact of a new build cache, whose key is made too."""

    before = after = NEW

    def prepare(self, home):
        self.install(home, NEW)
        pack(home, self.sources[NEW], home.parent / "packed.tar.gz")

    def act(self, home):
        try:
            cache = Cache.open(None, audience=[])
            return not cache.find({"version": NEW}) and cache.publish(
                {"version": NEW}, home.parent / "packed.tar.gz", {}
            )
        except (BeamError, OSError) as error:
            raise Failed(explain(error).as_result()) from None

    def check_whole(self, home, before, recovered=False):
        cache = Cache.open(None, audience=[])
        invariants.whole_artifacts(home.parent / ".cache/erlmcp-beam/builds")
        if entry := cache.find({"version": NEW}):  # A manifest that is torn or badly signed would raise.
            assert invariants.sha256(home.parent / "packed.tar.gz") == entry.sha256
            assert os.path.exists(f"{cache.location}/{entry.artifact_name}")
        assert entry or not recovered


class Switch(Operation):
    before, after = NEW, OLDEST

    def prepare(self, home):
        for version in (OLDEST, OLD, NEW):
            self.install(home, version)

    def act(self, home):
        return module("otp_switch", home, version=self.after)["changed"]


class Rollback(Switch):
    after = OLD

    def act(self, home):
        return module("otp_switch", home, version="previous")["changed"]

    def recover(self, home):
        # Once a rollback is complete, another would undo it.
        return self.act(home) if active(home) == NEW else super().act(home)


class Remove(Switch):
    """The active version goes, and its scripts with it."""

    after, removed = None, (NEW,)

    def act(self, home):
        return module("otp_attempt", home, state="absent", version=NEW)["changed"]


class Prune(Switch):
    after, removed = NEW, (OLDEST,)

    def act(self, home):
        return module("otp_prune", home)["changed"]


class Purge(Remove):
    removed = (OLDEST, OLD, NEW)

    def act(self, home):
        return module("otp_attempt", home, state="purged")["changed"]


def pack(home, source, dest):
    return module("otp_artifact", home, state="packed", dest=str(dest), **quick.request_for(source))


OPERATIONS = {
    "install": Install,
    "upgrade": Upgrade,
    "repair": Repair,
    "failed_upgrade": FailedUpgrade,
    "unpack": Unpack,
    "from_dnf": FromDnf,
    "from_macos_builds": FromMacosBuilds,
    "from_image": FromImage,
    "publish": Publish,
    "switch": Switch,
    "rollback": Rollback,
    "remove": Remove,
    "prune": Prune,
    "purge": Purge,
}
