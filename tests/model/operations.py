"""What a user can do to the world. Each operation calls the real modules, and returns whether it changed anything."""

import contextlib
import time
from dataclasses import dataclass

from ..crash import quick
from ..rollout.support import rollout_arguments
from .world import VERSIONS

_LEASE = 60  # seconds


@dataclass(frozen=True)
class Install:
    version: str
    activate: bool = True
    allow_downgrade: bool = False

    def run(self, world, **more):
        source = world.sources[self.version]
        request = quick.request_for(source)
        wishes = {"activate": self.activate, **more}
        begun = world.module("otp_attempt", **request, **wishes, allow_downgrade=self.allow_downgrade, lease=_LEASE)
        if begun["status"] == "installed" or more.get("_ansible_check_mode"):
            return begun["changed"]
        attempt = {"attempt": begun["attempt"]}
        try:
            where = {"version": self.version, "url": source.path.as_uri(), "checksum": source.checksum}
            fetched = world.module("otp_fetch", **where, **attempt)
            world.module("otp_build", **request, **attempt, src=fetched["path"], min_free_mb=1)
            return world.module("otp_attempt", **attempt, **wishes, state="committed")["changed"]
        except quick.Failed as failure:
            with contextlib.suppress(quick.Failed):
                world.module("otp_attempt", **attempt, state="failed", cause=failure.result)
            raise


@dataclass(frozen=True)
class Switch:
    version: str

    def run(self, world, **more):
        return world.module("otp_switch", version=self.version, **more)["changed"]


@dataclass(frozen=True)
class Rollout:
    version: str
    allow_downgrade: bool = False

    def run(self, world, **more):
        """The steps of the role otp_rollout, for one host."""
        changed = Install(self.version, activate=False).run(world, **more)
        if more.get("_ansible_check_mode"):
            return changed
        tree = world.module("otp_attempt", **quick.request_for(world.sources[self.version]), activate=False)["tree"]
        arguments = {
            "version": self.version,
            "tree": tree.rpartition("/")[2],
            "allow_downgrade": self.allow_downgrade,
            "commands": {name: [str(world.control), name] for name in ("drain", "restart", "health", "resume")},
            "timeout": 0.5,
            "claim": time.time_ns(),
        }

        def step(name):
            return world.module("_otp_rollout_host", **rollout_arguments(name, **arguments))

        if step("plan")["need"] == "nothing":
            return changed
        results = [step(name) for name in ("claim", "finish", "roll")]
        return changed or any(result["changed"] for result in results)


@dataclass(frozen=True)
class Prune:
    keep: int

    def run(self, world, **more):
        return world.module("otp_prune", keep=self.keep, **more)["changed"]


@dataclass(frozen=True)
class Absent:
    version: str

    def run(self, world, **more):
        return world.module("otp_attempt", version=self.version, state="absent", **more)["changed"]


@dataclass(frozen=True)
class Hold:
    version: str
    present: bool

    def run(self, world, **more):
        session = {"id": f"job-{self.version}", "backend": "disk", **more}
        if self.present:
            return world.module("session_backend", **session, otp_version=self.version)["changed"]
        return world.module("session_backend", **session, state="absent")["changed"]


def any_operation(rng):
    version, allowed = rng.choice(VERSIONS), rng.random() < 0.4
    weights = {
        Install(version, rng.random() < 0.7, allowed): 5,
        Switch(rng.choice([version, "previous"])): 2,
        Rollout(version, allowed): 4,
        Prune(rng.choice([0, 0, 1])): 2,
        Absent(version): 2,
        Hold(version, rng.random() < 0.6): 2,
    }
    return rng.choices(list(weights), list(weights.values()))[0]
