"""The plan of `patch` for hosts whose service is a release with its own ERTS. No process is started."""

from dataclasses import dataclass

from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.reports import Origin
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.inventory import Deployed
from ansible_collections.erlmcp.beam.plugins.plugin_utils._fleet import groups, lock_changes
from ansible_collections.erlmcp.beam.plugins.plugin_utils._fleet.plan import LockChange, ServiceSettings
from ansible_collections.erlmcp.beam.plugins.plugin_utils._fleet.progress import Progress

from ..patch.simulation import KEY, LOCK, Machine, World, entry, version


@dataclass
class Bundled(Machine):
    built_on: int = 1

    def surveyed(self, excluded=frozenset()):
        found = super().surveyed(excluded)
        (ours,) = found.runtimes
        own = Deployed("/srv/shop", version(self.built_on), None, Origin.RELEASE, None, None, False, vms=ours.vms)
        ours.vms = []
        found.runtimes.append(own)
        return found


def world_of(locked=False, **more):
    settings = ServiceSettings(relinks=True, refreshes=True)
    return World([Bundled("web", "shop.service", settings=settings, **more)], locked)


def test_the_lock_does_not_keep_a_runtime_that_stays_active_after_a_rollback():
    world = world_of(locked=True, active=2, rolled_back={2})
    world.release(fixes=True)
    change = LockChange(LOCK, KEY, entry(1), ("web",), {}, None)
    assert lock_changes.is_to_be_undone(change, entry(2), world.survey(), Progress())


def test_an_idle_runtime_moves_to_the_version_that_a_rebuilt_release_has():
    world = world_of(built_on=2)
    world.release(fixes=True)
    world.release()
    (group,) = groups.groups_of(world.survey())
    assert group.tiers()[0][0][0].version == version(2)


def test_a_release_on_its_own_erts_is_not_waiting_for_a_refresh():
    assert world_of(is_stale=True).survey().hosts["web"].vms_to_refresh == []
