"""The eleven invariants of docs/architecture.md, as they must hold after a step."""

from ..crash import invariants
from ..support import processes_of, sh, snapshot, until
from .operations import Absent, Hold, Install, Rollout, Switch
from .world import UNHEALTHY, version_of

# What a sound product may say with no fault injected.
REFUSALS = {"downgrade", "half_done", "needs_rollout", "in_use", "not_installed", "rolled_back", "rollback_failed"}
# And what it may say to a run that another one overlaps.
COLLISIONS = {"attempt_lost", "superseded", "not_found", "unhealthy", "command_failed"}


class Broken(AssertionError):
    pass


def require(number, holds, what):
    if not holds:
        raise Broken(f"Invariant {number}: {what}")


def always(world, before, after, operations):
    """Whatever has run, failed, died or overlapped."""
    _whole(world)
    _nothing_needed_is_lost(before, after, operations)
    _nothing_is_left_running(world)
    _what_runs_is_reported(world, after)
    _no_borrowed_privilege(world)
    _nothing_goes_backwards(before, after, operations)


def succeeded(operation, after):
    """For an operation that ran alone."""
    wanted = getattr(operation, "version", None)
    if isinstance(operation, (Switch, Rollout)) or (isinstance(operation, Install) and operation.activate):
        require(4, wanted in ("previous", version_of(after.current)), f"{wanted} is not active")
    if isinstance(operation, (Install, Absent)):
        is_there = wanted in map(version_of, after.trees)
        require(4, is_there == isinstance(operation, Install), f"{wanted} is installed: {is_there}")
    if isinstance(operation, Hold):
        require(4, (wanted in after.held) == operation.present, f"the holds are {after.held}")
    if isinstance(operation, Rollout):
        require(11, after.running == after.current, f"the rollout succeeded, and the service runs {after.running}")
        require(11, not after.drained and not after.rollout, "the rollout succeeded, and has not ended")


def refused(operation, error, before, after):
    """For an operation that ran alone, and with no fault."""
    require(3, error in REFUSALS, f"a run with no fault failed with {error}")
    if not isinstance(operation, Rollout):
        require(2, (after.current, after.running) == (before.current, before.running), "a refusal has changed the host")
    elif error == "rolled_back" and before.running and not before.rollout:
        require(2, after.running == before.running == after.current, "the rollback has not gone back")
    if error in ("rolled_back", "rollback_failed"):
        involved = {operation.version, version_of(before.current), version_of(before.running), *_named_by(before)}
        require(3, UNHEALTHY in involved or before.rollout, "a healthy version was rolled back")


def check_mode_writes_nothing(world, predict):
    before = snapshot(world.home)
    predict()
    require(5, snapshot(world.home) == before, "check mode has written")


def settled(world):
    """After a run that has recovered from all that came before."""
    home = world.home
    left = [*home.glob("build/*"), *home.glob("run/otp/[aj]*"), *home.glob(".*"), *home.glob("cache/*/.*")]
    left += [tree for tree in home.glob("store/*") if not (tree / ".erlmcp/published").exists()]
    require(3, not left, f"these were not swept: {left}")


def _whole(world):
    def works(tree, version):
        assert f" version {version}\n" in sh("setpriv", f"--reuid={world.owner}", tree / "bin/erl", "~nmark ")

    try:
        invariants.whole_or_absent(world.home, works)
    except (AssertionError, OSError) as error:
        raise Broken(f"Invariant 1: {error!r}") from error
    versions = [version_of(tree) for tree in world.look().trees]
    require(6, len(versions) == len(set(versions)), f"one request has two trees: {versions}")


def _nothing_needed_is_lost(before, after, operations):
    needed = {after.running, *(tree for tree in before.trees if version_of(tree) in before.held & after.held)}
    if after.rollout:
        needed |= {f"store/{name}" for name in (after.rollout["target"], after.rollout["previous"]) if name}
    if not any(isinstance(operation, Absent) for operation in operations):
        needed.add(before.current if len(operations) == 1 and not before.rollout else after.current)
        require(2, after.current or not before.current, "nothing is active any more")
    require(2, needed - {None} <= after.trees, f"{needed - after.trees - {None}} is needed, and gone")
    require(2, after.held <= set(map(version_of, after.trees)), f"a session holds {after.held}, which is gone")


def _nothing_is_left_running(world):
    try:
        until(lambda: set(processes_of(world.directory)) <= {world.service_pid()}, 30)
    except AssertionError:
        raise Broken(f"Invariant 7: these still run: {processes_of(world.directory)}") from None


def _what_runs_is_reported(world, after):
    reported = {vm["pid"]: vm["tree"] for vm in world.module("otp_info")["vms"]}
    tree = after.running and f"{world.home}/{after.running}"
    require(8, reported.get(world.service_pid()) == tree, f"the service runs {tree}, and otp_info says {reported}")


def _no_borrowed_privilege(world):
    if world.owner:
        require(9, "0" not in world.witness.read_text().split(), "root has run a program that nobody can write")
        roots = [path for path in world.home.rglob("*") if not path.is_symlink() and path.stat().st_uid == 0]
        require(9, not roots, f"root has written {roots} in another user's home")


def _nothing_goes_backwards(before, after, operations):
    if before.current == after.current or not (before.current and after.current):
        return
    kinds = set(map(type, operations))
    is_asked = Switch in kinds or any(getattr(operation, "allow_downgrade", False) for operation in operations)
    # A rollout's way back is to what ran. One that was interrupted was checked when it began.
    is_recorded = Rollout in kinds and (before.rollout or after.current == before.running)
    is_older = version_of(after.current) < version_of(before.current)
    require(10, not is_older or is_asked or is_recorded or Absent in kinds, f"{after.current} is older")
    if Rollout not in kinds:
        require(10, not before.rollout, "current has moved under a rollout")
        is_managed = before.managed and before.running and version_of(before.running) not in before.held | after.held
        require(10, Switch in kinds or Absent in kinds or not is_managed, "the role has switched under a service")


def _named_by(seen):
    return [version_of(seen.rollout[end]) for end in ("target", "previous")] if seen.rollout else []
