"""From what a run asks and what a host has, to the changes to make, or a refusal. Pure."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass, field
from pathlib import Path

from . import rules
from .errors import BeamError, Code
from .intent import Actor, Intent, Prune, Uninstall, Use
from .observe import Observed
from .store import History, Links, Release
from .system_links import Found, SystemLink, script_paths
from .tree import Tree


@dataclass(frozen=True)
class Publish:
    """Mark the tree, and point its version's link at it."""

    tree: Tree


@dataclass(frozen=True)
class Switch:
    """Move `current`, `previous` or both. These are the targets that they are to have."""

    current: Tree | None
    previous: Tree | None
    to_previous: bool = False


@dataclass(frozen=True)
class Remember:
    """Replace the home's history. It comes before the switch, so that no kill leaves a rollback unrecorded."""

    history: History


@dataclass(frozen=True)
class WriteScript:
    path: Path
    text: bytes | None  # None removes it.


@dataclass(frozen=True)
class RemoveTree:
    tree: Tree
    links: t.Mapping[str, Tree | None]  # those that lead to it, each with its new target


@dataclass(frozen=True)
class SetSystemLink:
    link: SystemLink
    wanted: Found  # ABSENT, LINK or SCRIPT


@dataclass(frozen=True)
class SetPackage:
    tree: Tree | None  # None removes the provided package.


HomeChange = t.Union[Publish, Remember, Switch, WriteScript, RemoveTree]
SystemChange = t.Union[SetSystemLink, SetPackage]


@dataclass(frozen=True)
class Plan:
    """The changes, in their order. An empty plan is a run with nothing to do."""

    before: Links
    after: Links
    in_home: t.Sequence[HomeChange] = ()
    outside: t.Sequence[SystemChange] = ()
    warnings: t.Sequence[str] = ()
    kept: t.Mapping[Tree, str] = field(default_factory=dict)  # by a prune, with the reason

    @property
    def changes(self) -> list[HomeChange | SystemChange]:
        return [*self.in_home, *self.outside]

    @property
    def replaced(self) -> Tree | None:
        """The tree that stops being the active one."""
        before = self.before.get("current")
        return before if before != self.after.get("current") else None

    @property
    def removed(self) -> list[Tree]:
        return [change.tree for change in self.in_home if isinstance(change, RemoveTree)]


def plan(intent: Intent, observed: Observed) -> Plan:
    if isinstance(intent, Use):
        return _plan_use(intent, observed)
    if isinstance(intent, Prune):
        return _plan_prune(intent, observed)
    return _plan_uninstall(intent, observed)


def needed(observed: Observed) -> dict[Tree, str]:
    """The trees that no removal may take, each with who needs it."""
    reasons = dict(observed.in_use)
    if rollout := observed.rollout:
        reasons[rollout.target] = "a rollout is moving to it"
        if rollout.previous:
            reasons[rollout.previous] = "a rollout may go back to it"
    return reasons


def _plan_use(use: Use, observed: Observed) -> Plan:
    tree, before = use.tree, observed.links
    version_link = f"otp-{tree.version}"
    for name in (version_link, "current", "previous"):
        if name in observed.obstacles:
            cause = f"{observed.home.root / name} is in the way, and is not managed by erlmcp.beam."
            raise BeamError(Code.INVALID_INPUT, cause, "Move it, or choose another home.")
    # A repair moves the links of the damaged tree, whether or not it was asked to activate.
    after = {name: tree if rules.repairs(use, observed, old) else old for name, old in before.items()}
    if observed.rollout and not use.activate and "current" in before:
        after["current"] = before["current"]
    after[version_link] = tree
    if use.activate:
        if after.get("current", tree) != tree and observed.active:
            after["previous"] = after["current"]
        after["current"] = tree

    warnings = rules.check_switch(use, observed) if rules.is_a_switch(use, observed) else []
    in_home: list[HomeChange] = []
    if before.get(version_link) != tree:
        in_home.append(Publish(tree))
    if use.activate and (history := _history_after(use, observed)) != observed.history:
        in_home.append(Remember(history))
    if any(before.get(name) != after.get(name) for name in ("current", "previous")):
        in_home.append(Switch(after.get("current"), after.get("previous"), use.to_previous))
    outside: list[SystemChange] = []
    if use.activate:
        in_home += [WriteScript(path, text) for path, text in observed.outdated_scripts.items()]
        outside += _links_to_active(observed, warnings)
    outside += _package_for(after.get("current"), use.provide_package, observed, warnings)
    return Plan(before, after, in_home, outside, warnings)


def _history_after(use: Use, observed: Observed) -> History:
    """Return what the home remembers once the tree is active."""
    new, old = Release.of(use.tree, observed.seals.get(use.tree)), observed.active
    # A release can be rolled back from the active runtime. A run that merely finds that active has not tried it again.
    is_tried = use.tree != old or not observed.relinks or use.actor in (Actor.RECORDED, Actor.SWITCH)
    history = observed.history.without_rollback(new) if is_tried else observed.history
    # A rollout also goes back for causes that are not the runtime's, so it records its rollbacks itself.
    if old and use.actor is not Actor.RECORDED and new.is_older_than(left := Release.of(old, observed.seals[old])):
        history = history.with_rollback(left)
    if (is_locked := _comes_from_lock(use, observed)) == history.is_from_lock(use.tree):
        return history
    others = {tree.path.name for tree in observed.seals if tree != use.tree} & history.locked
    return history._replace(locked=frozenset({*others, use.tree.path.name} if is_locked else others))


def _comes_from_lock(use: Use, observed: Observed) -> bool:
    """Tell whether the tree is to be on record as one that a lock file made active."""
    consent, rollout, seal = use.consent, observed.rollout, observed.seals.get(use.tree)
    is_going_back = (rollout and use.tree != rollout.target) or (seal and seal.is_way_back)
    # A locked run with nothing to do plans nothing. Install.begin adds the record if the host has none yet.
    if is_going_back or (consent.locked and use.tree == observed.active):
        return observed.history.is_from_lock(use.tree)
    if consent.locked or (consent.locked is False and "lock_file" not in consent.defaulted):
        return consent.locked
    return observed.history.is_from_lock(observed.active)


def _plan_prune(prune: Prune, observed: Observed) -> Plan:
    kept = {tree: f"the link {name} leads to it" for name, tree in observed.users_links.items()}
    # Only a tree that its version's link points at is worth keeping: the others were replaced.
    linked = [tree for tree in observed.seals if tree in observed.links.values()]
    for tree in linked:
        if any(wanted.accepts(tree.version) for wanted in prune.keep_versions):
            kept[tree] = "named in keep_versions"
    kept.update({**observed.built_on, **needed(observed)})
    if observed.next_previous:
        kept[observed.next_previous] = "previous"
    for name, reason in (("previous", "previous"), ("current", "active")):
        if name in observed.links:
            kept[observed.links[name]] = reason
    kept.update(dict.fromkeys([tree for tree in linked if tree not in kept][: prune.keep], "among the newest"))
    newest_first = [tree for tree in observed.seals if tree in observed.published]
    after, removals = _removals([tree for tree in newest_first if tree not in kept], observed)
    return Plan(observed.links, after, removals, kept={tree: kept[tree] for tree in newest_first if tree in kept})


def _plan_uninstall(uninstall: Uninstall, observed: Observed) -> Plan:
    reasons = needed(observed)
    for tree in uninstall.trees:
        if tree in reasons:
            cause = f"OTP {tree.version} stays in {tree.path}: {reasons[tree]}."
            raise BeamError(Code.IN_USE, cause, "End that, then run again.")
    after, removals = _removals(uninstall.trees, observed)
    if "current" in after:
        return Plan(observed.links, after, removals)
    scripts = [WriteScript(path, None) for path in script_paths(observed.home)] if "current" in observed.links else []
    links = [SetSystemLink(state.link, Found.ABSENT) for state in observed.system_links if state.is_managed]
    return Plan(observed.links, after, [*scripts, *removals], [*_package_for(None, False, observed, []), *links])


def _removals(trees: t.Sequence[Tree], observed: Observed) -> tuple[Links, list[HomeChange]]:
    """The links that remain, and the changes. A version's link moves on to another tree of that version."""
    after = {name: tree for name, tree in observed.links.items() if tree not in trees}
    for tree in observed.published:
        if tree not in trees and observed.links.get(f"otp-{tree.version}") in trees:
            after.setdefault(f"otp-{tree.version}", tree)
    links = sorted(observed.links.items())
    return after, [RemoveTree(tree, {name: after.get(name) for name, to in links if to == tree}) for tree in trees]


def _links_to_active(observed: Observed, warnings: list[str]) -> list[SystemChange]:
    changes: list[SystemChange] = []
    for state in observed.system_links:
        link = state.link
        if not state.offered:
            if state.is_managed:
                changes.append(SetSystemLink(link, Found.ABSENT))
            continue
        # Root's shells read profile_dir, and must not read a script that the home's owner can change.
        wanted = Found.SCRIPT if link.script is not None and observed.home.owner else Found.LINK
        if state.found in (wanted, Found.SCRIPT):
            continue
        if state.found is not Found.FOREIGN and not state.unwritable:
            changes.append(SetSystemLink(link, wanted))
        elif link.dispensable:
            warnings.append(f"{link.path} is not linked: it is somebody else's, or cannot be written.")
        elif state.found is Found.FOREIGN:
            cause = f"{link.path} exists, and is not managed by erlmcp.beam."
            raise BeamError(Code.INVALID_INPUT, cause, "Remove it, or choose another directory.")
        else:
            cause = f"Cannot write in {state.unwritable}."
            raise BeamError(Code.PERMISSION_DENIED, cause, "Use become, or choose another directory.")
    return changes


def _package_for(active: Tree | None, wish: bool | None, observed: Observed, warnings: list[str]) -> list[SystemChange]:
    package = observed.package
    if not package:
        return []
    if active and wish is not False:
        if package.broken:  # The rules have refused that, unless the user has allowed it.
            warnings.append(f"The provided package keeps its version. {' '.join(package.broken)}")
            return []
        return [] if package.fits else [SetPackage(active)]
    if package.needed_by:
        cause = f"The provided package and its OTP must stay. {' '.join(package.needed_by)}"
        raise BeamError(Code.IN_USE, cause, "Remove what needs them, or switch to another version, first.")
    return [SetPackage(None)] if package.present else []
