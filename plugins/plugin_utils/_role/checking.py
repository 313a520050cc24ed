"""The role's first task. With nothing to do it is the only one, and runs one small module."""

from __future__ import annotations

import dataclasses

from ...module_utils._core.tree import Build
from ...module_utils._host.change import Result
from . import companions, locking, notices, outcome, peers, wanted
from .context import RoleContext, Target


def check(context: RoleContext) -> Result:
    config = context.config
    notices.misspelt_variables(context)
    notices.unused_image(context)
    version = wanted.wanted(context)
    context.target = Target(str(version))
    work: Result = {"status": "installing", "version": context.target.version}
    if config.state in outcome.REMOVING:
        return work
    wanted.refuse_fork_without_source(context, context.target.version)
    companions.mention_ignored(context)
    digests = locking.digests(context, version)
    # These ask more of the host than the check reads. With a lock file there is nothing newer to look for.
    may_update = digests is None and (config.state == "latest" or config.uses_image)
    if may_update or config.verify_hashes or config.provide_packages or context.overridden:
        return work
    found = ask_host(context, digests)
    if not found.get("tree") or companions.wanted(context):
        return work
    context.target = dataclasses.replace(context.target, version=found["version"], platform=found["platform"])
    if digests is not None:
        context.target = locking.target(context, version, found["platform"])
    request = context.request()
    build = Build(found["version"], request.options, found["source"], found["source_chosen"])
    peers.introduce(context, can_donate=request.can_donate(build, found["method"]))
    return outcome.shown(context, {**found, "status": "installed", "changed": False, "in_place": True})


def ask_host(context: RoleContext, digests: dict[str, str] | None = None) -> Result:
    """The result has the `platform` and the `active` version, and a `tree` if there is nothing to do."""
    config, request = context.config, context.request()
    return context.remote.call_until_it_lives(
        "_otp_check",
        **config.directories.arguments(),
        link_dir=config.link_dir,
        profile_dir=config.profile_dir,
        activate=config.activate or context.rollout is not None,
        version=context.target.version,
        options=request.options,
        source=request.source,
        takes_binaries=request.takes_binaries,
        recompiles=request.recompiles,
        applications=request.build_options.required_applications(),
        require=list(request.require),
        digests=None if digests is None else [list(pair) for pair in digests.items()],  # A list keeps its order.
        keep=config.keep,
    )
