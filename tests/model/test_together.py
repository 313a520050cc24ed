"""Random sequences of operations, kills and full disks on one home, some of them overlapping.

A failure prints its seed and its steps. MODEL_SEED=<seed> runs that sequence again, though overlaps may fall otherwise.
"""

import concurrent.futures
import contextlib
import multiprocessing
import os
import random
import secrets

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core import plan, rules
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.attempt import recovery
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.rollout.procedure import Procedure

from ..crash import quick
from ..support import need
from . import judge
from .operations import Install, Prune, Rollout, Switch, any_operation
from .world import VERSIONS, World

pytestmark = pytest.mark.usefixtures("leave_no_process")
_INJECTED = {"kill": "kill_worker", "no space at one point": "error"}


def attempt(operation, world, **more):
    """The error's code or None, and whether anything changed."""
    try:
        return None, operation.run(world, **more)
    except quick.Failed as failure:
        print(f"    {failure.result['error']}: {failure.result['msg']}")
        return failure.result["error"], False


@contextlib.contextmanager
def fault(world, name, point):
    if name == "full disk":
        with world.full_disk():
            yield
        return
    journal = world.directory / f"journal-{secrets.token_hex(4)}"
    journal.touch()
    journal.chmod(0o666)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIRST_PHASE", "EXECUTION")
        patch.setenv("FIRST_CRASH_TARGET", str(point))
        patch.setenv("_FIRST_FAULT", _INJECTED[name])
        patch.setenv("_FIRST_JOURNAL", str(journal))
        yield


def alone(world, operation):
    before = world.look()
    judge.check_mode_writes_nothing(world, lambda: attempt(operation, world, _ansible_check_mode=True))
    error, _changed = attempt(operation, world)
    after = world.look()
    judge.always(world, before, after, [operation])
    if error:
        judge.refused(operation, error, before, after)
        return
    judge.succeeded(operation, after)
    if operation != Switch("previous"):
        judge.require(5, attempt(operation, world) == (None, False), "the same run again has changed something")


def with_fault(world, operation, name, point):
    before = world.look()
    with fault(world, name, point):
        error, _changed = attempt(operation, world)
    after = world.look()
    judge.always(world, before, after, [operation])
    if not error:
        judge.succeeded(operation, after)
    elif name != "kill" and not isinstance(operation, Rollout) and after.current:
        judge.require(2, after.current == before.current, "a run has failed, and has switched")


def overlapping(world, operations):
    before = world.look()
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        errors = [error for error, _changed in pool.map(attempt, operations, [world] * 2)]
    judge.always(world, before, world.look(), operations)
    judge.require(6, set(errors) <= {None, *judge.REFUSALS, *judge.COLLISIONS}, f"two runs have failed with {errors}")


def take_a_step(world, rng):
    operation, kind = any_operation(rng), rng.random()
    if kind < 0.55:
        print(operation)
        alone(world, operation)
    elif kind < 0.85:
        name = rng.choice(["kill", "kill", "no space at one point", "full disk"])
        point = rng.randint(1, rng.choice([10, 40, 120]))
        print(operation, "with", name, point)
        with_fault(world, operation, name, point)
    else:
        operations = [operation, rng.choice([operation, any_operation(rng), any_operation(rng)])]
        print(*operations, sep=" during ")
        overlapping(world, operations)


def run_sequence(directory, seed, steps):
    need("mount", "setpriv", root=True)
    print(f"MODEL_SEED={seed}")
    quick.preload()
    rng = random.Random(seed)
    directory.mkdir(exist_ok=True)
    with World(directory, owner_is_nobody=seed % 2).mounted() as world:
        for _step in range(steps):
            take_a_step(world, rng)
        # Whatever came before, running again must lead to a working host.
        newest = Rollout(VERSIONS[-1])
        for operation in (newest, newest, *(Install(version, activate=False) for version in VERSIONS), Prune(0)):
            print(operation)
            alone(world, operation)
        judge.succeeded(newest, world.look())
        judge.settled(world)


def seeds(*usual):
    return [int(os.environ["MODEL_SEED"])] if "MODEL_SEED" in os.environ else usual


@pytest.mark.parametrize("seed", seeds(1))
def test_a_short_sequence(directory, seed):
    run_sequence(directory, seed, steps=20)


@pytest.mark.extended
@pytest.mark.parametrize("seed", seeds(2))
def test_a_longer_sequence(directory, seed):
    run_sequence(directory, seed, steps=60)


@pytest.mark.extended
@pytest.mark.parametrize("_turn", range(40))
def test_new_sequences(directory, _turn):
    (seed,) = seeds(secrets.randbelow(10**9))
    run_sequence(directory, seed, steps=100)


PLANTED = {
    "an older version is not refused": (10, rules, "_refuse_older", lambda _new, _old: None),
    "a removal ignores who needs a tree": (2, plan, "needed", lambda _observed: {}),
    "a rollout never restarts": (
        11,
        Procedure,
        "_bring_up",
        lambda self, tree, *_args, **_more: _only_switch(self, tree),
    ),
    "nothing is swept": (3, recovery, "sweep", lambda _home: None),
}


def _only_switch(procedure, tree):
    procedure.host.switch(tree, rules.Actor.RECORDED)
    procedure._run("resume")


@pytest.mark.extended
@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_caught(directory, monkeypatch, name):
    """The modules run in forks of this process, so they have the fault too."""
    invariant, *planted = PLANTED[name]
    monkeypatch.setattr(*planted)
    with pytest.raises(judge.Broken, match=f"Invariant {invariant}:"):
        for seed in range(2, 12, 2):
            run_sequence(directory / str(seed), seed, steps=40)
