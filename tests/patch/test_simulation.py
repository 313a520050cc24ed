"""Thousands of histories of a model fleet. A failure names its seed, and shows the shortest history that has it."""

import dataclasses

import pytest
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.report import Audit
from ansible_collections.erlmcp.beam.plugins.plugin_utils._fleet import lock_changes, planning, services
from ansible_collections.erlmcp.beam.plugins.plugin_utils._fleet.fleet import Fleet, Host
from ansible_collections.erlmcp.beam.plugins.plugin_utils._fleet.progress import Progress

from .histories import first_failure

SEEDS = range(2000)


def test_no_history_breaks_an_invariant_and_each_ends_patched():
    assert first_failure(SEEDS) is None


def a_dead_member_has_no_service(patch):
    real = services.service_of
    patch(services, "service_of", lambda facts, *more: None if facts.found.is_down else real(facts, *more))


def a_rollback_is_forgotten(patch):
    patch(Fleet, "refused", property(lambda fleet: {name: {} for name in fleet.facts}))


def the_lock_is_not_compared_with_the_hosts(patch):
    patch(Host, "drift", None)


def hosts_with_no_service_do_not_wait(patch):
    real = Progress.obstacle
    patch(Progress, "obstacle", lambda progress, host: real(progress, host) if host.service else None)


def the_lock_is_overwritten_unread(patch):
    real = lock_changes.swapped
    patch(lock_changes, "swapped", lambda lock, key, _expected, entry: real(lock, key, lock.runtimes.get(key), entry))


def the_first_hosts_exceptions_pass_all(patch):
    def of(hosts, *more):
        return real([dataclasses.replace(host, policy=hosts[0].policy) for host in hosts], *more)

    real = Audit.of
    patch(Audit, "of", of)


def a_run_without_the_lock_goes_on(patch):
    patch(planning, "_lacks_its_lock", lambda _facts: False)


@pytest.mark.parametrize(
    ("put_back", "invariant"),
    [
        (a_dead_member_has_no_service, 12),
        (a_rollback_is_forgotten, 15),
        (the_lock_is_not_compared_with_the_hosts, 13),
        (hosts_with_no_service_do_not_wait, 15),
        (the_lock_is_overwritten_unread, 10),
        (the_first_hosts_exceptions_pass_all, 11),
        (a_run_without_the_lock_goes_on, 14),
    ],
)
def test_it_finds_a_fault_that_is_put_back(monkeypatch, put_back, invariant):
    put_back(monkeypatch.setattr)
    assert f"breaks invariant {invariant}:" in str(first_failure(SEEDS))
