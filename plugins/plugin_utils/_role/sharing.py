"""One build for each platform: what the decisions need to know of the fleet, and moving a build to the controller."""

from __future__ import annotations

import contextlib
import functools
import typing as t
from dataclasses import dataclass, field

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.platform import Platform
from ...module_utils._otp.methods.registry import CACHE
from .._artifacts import Artifact, collect, identity_of
from .._cache.cache import Cache
from .._play.shared import run_dir
from .config import Directories
from .context import RoleContext
from .fleet import Claim, Fleet, HostState, Why
from .peers import Peer, build_key


@dataclass
class BuildRecord:
    """One request on one platform."""

    made: str | None = None  # the hash of this play's artifact
    claim: Claim | None = None
    searched: bool = False  # Hosts that the role had not reached have been asked.
    anyone_unable: bool = False
    asked: set[str] = field(default_factory=set)  # for a donation
    builders: dict[str, Directories] = field(default_factory=dict)  # where each builds, once it is known that it can
    refused: dict[str, Why] = field(default_factory=dict)
    failures: dict[str, tuple[str, str]] = field(default_factory=dict)  # by host


@dataclass
class Outage:
    """Of a cache, which is then not waited for again in this play."""

    message: str


class Sharing:
    def __init__(self, context: RoleContext) -> None:
        self.context, self.shared = context, context.shared
        self.platform = t.cast("Platform", context.target.platform)
        self.identity = identity_of(context.request(), self.platform)
        self.key = build_key(context.request(), self.platform)
        self.found: Artifact | None = None  # the one that fleet() last named

    def record(self) -> BuildRecord:
        return self.shared.read(BuildRecord, self.key) or BuildRecord()

    def changing(self) -> t.ContextManager[BuildRecord]:
        return self.shared.changing(BuildRecord, self.key)

    def transfer_lock(self) -> t.ContextManager[int]:
        """Held while another host is asked for its build, so that only one is."""
        return self.shared.lock(self.key)

    def fleet(self, host: HostState) -> Fleet:
        """As things are now."""
        if not host.shares:
            return Fleet()
        remote, build = self.context.remote, self.record()
        artifact = self.found = self._artifact(build.made)
        if artifact and artifact.sha256 not in host.rejected:
            return Fleet(artifact.sha256, made=bool(build.made))
        peers = [peer for peer in self.shared.every(Peer) if peer.name != host.name]
        alike = [peer for peer in peers if peer.build == self.key]
        seen = {peer.name for peer in peers if peer.request == self.context.request().name}
        in_play, batch = remote.task_vars["ansible_play_hosts"], remote.task_vars["ansible_play_batch"]
        claim, outage = build.claim, self._outage()
        return Fleet(
            artifact=artifact.sha256 if artifact else None,
            miss="Its build does not work on this host." if artifact else outage.message if outage else Fleet.miss,
            made=bool(build.made),
            donors=tuple(peer.name for peer in alike if peer.can_donate),
            unseen=() if build.searched else tuple(str(name) for name in in_play if name not in seen),
            asked=build.asked,
            refused=build.refused,
            claim=claim if claim and claim.claimant in batch and claim.builder not in build.refused else None,
            anyone_unable=build.anyone_unable,
            another_may_compile=any(peer.may_compile and peer.name in batch for peer in alike),
            failures=tuple(build.failures.values()),
            lockstep=remote.is_linear,
        )

    def take_from_host(self, directories: Directories) -> None:
        """Bring the build of the task's host to the controller, for this play and for the cache. Hold the lock."""
        remote, path = self.context.remote, self.shared.path("artifact", self.key)
        packed = collect(remote, {**directories.arguments(), **self.context.request_arguments()}, path)
        self.refuse_other_platform(packed["platform"])
        with self._cache_or_warning() as cache:
            if cache and cache.writable:
                cache.publish(self.identity, path, {"source": packed["source"]})
        with self.changing() as build:
            build.made = packed["checksum"].removeprefix("sha256:")

    def refuse_other_platform(self, platform: Platform) -> None:
        if platform != self.platform:
            theirs, ours = (" ".join(str(one[key]) for key in self.platform) for one in (platform, self.platform))  # type: ignore[literal-required]
            raise BeamError(Code.UNAVAILABLE, f"{self.context.remote.name} is another platform ({theirs}, not {ours}).")

    def release_claim(self) -> None:
        with self.changing() as build:
            if build.claim and build.claim.claimant == self.context.name:
                build.claim = None

    def _artifact(self, made: str | None) -> Artifact | None:
        """The one that this play made, or else the cache's."""
        cached = None
        with self._cache_or_warning() as cache:
            if cache and (entry := cache.find(self.identity)):
                cached = Artifact(entry.sha256, lambda: cache.local_file(entry, run_dir()), cache.direct_url(entry))
        if not made:
            return cached
        url = cached.url if cached and cached.sha256 == made else None
        return Artifact(made, lambda: self.shared.path("artifact", self.key), url)

    @functools.cached_property
    def _cache(self) -> Cache | None:
        config = self.context.config
        if CACHE not in config.methods:
            return None
        return Cache.open(
            config.artifact_cache,
            audience=self.context.remote.audience,
            trusted_keys=[key.strip() for key in config.artifact_trusted_keys],
            signing_key=config.artifact_signing_key,
            ca_path=config.controller_ca,
            endpoint_url=config.artifact_endpoint_url,
        )

    def _outage(self) -> Outage | None:
        return self.shared.read(Outage, self._cache.location) if self._cache else None

    @contextlib.contextmanager
    def _cache_or_warning(self) -> t.Iterator[Cache | None]:
        """A cache that is down costs time and nothing else, so it is a warning."""
        cache = None if self._outage() else self._cache
        try:
            yield cache
        except BeamError as error:
            if not cache or error.code is not Code.CACHE_UNAVAILABLE:
                raise
            self.context.warn(error.message)
            self.shared.save(cache.location, Outage(error.message))
