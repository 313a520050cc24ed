"""Which hosts a playbook runs on: names that look like patterns, and runs that would see less than they should."""

from types import SimpleNamespace

import pytest
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.plugin_utils._play import patterns

ODD_NAMES = ["web 1", "db:a", "fe80::1", "a,b", "!x", "&x", "@x", "~x", "w*", "w[1]", " pad", "mq"]


@pytest.fixture
def inventory():
    made = InventoryManager(DataLoader(), parse=False)
    made.add_group("mq")
    for name in [*ODD_NAMES, "web", "1", "db", "a", "x", "w1"]:
        made.add_host(name, group="mq" if name in ("web 1", "a") else "all")
    made.reconcile_inventory()
    return made


@pytest.mark.parametrize("names", [*([name] for name in ODD_NAMES), ODD_NAMES])
def test_a_limit_names_its_hosts_and_no_others(inventory, names):
    assert patterns.hosts_in(inventory, names) == names
    inventory.subset(patterns.naming(names))
    assert sorted(host.name for host in inventory.get_hosts("all")) == sorted(names)


def test_a_pattern_names_its_hosts_whatever_the_limit_is(inventory):
    inventory.subset("a")
    inventory.restrict_to_hosts(inventory.get_hosts("db,a"))
    remote = SimpleNamespace(play=SimpleNamespace(get_variable_manager=lambda: SimpleNamespace(_inventory=inventory)))
    assert patterns.hosts_named(remote, ["db", "a"]) == patterns.hosts_named(remote, "db:a:!w1") == ["db", "a"]
    assert patterns.hosts_named(remote, ["web*,!web", "x"]) == ["web 1", "x"] and not patterns.hosts_named(remote, [])
    with pytest.raises(BeamError, match="is not a valid host pattern"):
        patterns.hosts_named(remote, "~(")
