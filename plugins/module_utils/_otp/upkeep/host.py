"""Observe, plan and apply for a whole host. The role, otp_switch, removal and the rollout all go through this.

Work in the home is done as its owner. Links elsewhere and the provided package often need root, so the task's own
user makes those changes, from the plan that it made itself: root takes no orders from the owner's process.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import typing as t
from dataclasses import dataclass

from ..._core import rules
from ..._core.errors import BeamError
from ..._core.intent import ROLLOUT, Actor, Intent, Prune, Use
from ..._core.observe import Observed, PackageState, observe
from ..._core.owners import owner_on_the_way
from ..._core.plan import Plan, SetSystemLink, plan
from ..._core.system_links import COMPANIONS, Found, LinkDirectories, as_recorded
from ..._core.tree import Tree
from ..._host import durable, ownership, privilege
from ..._host.arguments import VERSIONS, WORDS, Option
from ..._host.change import Change
from ..._host.holds import held_versions
from ..._host.home import Home
from ..inspection import relinked
from ..inspection.dependents import observe_dependents
from ..model.options import EXPECTED
from ..provided.package import ProvidedPackage
from ..store import apply
from ..store.store import Store, users_of

_T = t.TypeVar("_T")

CONSENT_OPTIONS: dict[str, Option] = {
    "allow_downgrade": {"type": "bool", "default": False},
    "allow_incompatible": {"type": "bool", "default": False},
    "defaulted": {"type": WORDS, "elements": "str", "default": []},
    "locked": {"type": "bool"},
    "exclude": {"type": VERSIONS, "elements": "raw", "default": []},
    "activate_after": {"type": WORDS, "elements": "str", "choices": [*sorted(COMPANIONS), ROLLOUT], "default": []},
}
LINK_OPTIONS: dict[str, Option] = {"link_dir": {"type": "path"}, "profile_dir": {"type": "path"}}
PROVIDE_OPTIONS: dict[str, Option] = {"provide_packages": {"type": "bool"}}


@dataclass(frozen=True)
class Host:
    home: Home
    check_mode: bool
    directories: LinkDirectories = dataclasses.field(default_factory=LinkDirectories)
    recorded: t.Sequence[str] = ()  # Those of the home's directories that are to stay as env.sh has them.

    def in_home(self, work: t.Callable[[Home], _T]) -> _T:
        """Do `work`, whose result must be JSON, as the home's owner."""
        if self.check_mode:  # It writes nothing, and a runtime is always run as whoever could have written it.
            return work(self._as_its_owner_sees())
        return ownership.as_owner(self.home, lambda home: work(as_recorded(home, self.recorded)))

    def change_in_home(self, work: t.Callable[[Home], Change]) -> Change:
        return Change(**self.in_home(lambda home: vars(work(home))))

    def predict(self, intent: Intent) -> Change:
        """What change() would do. Raises if it would refuse."""
        observed = self._observe(intent)
        return apply.report_of(intent, plan(intent, observed), observed)

    def change(self, intent: Intent, home_too: bool = True) -> Change:
        observed = self._observe(intent)
        planned = plan(intent, observed)
        change = apply.report_of(intent, planned, observed)
        if self.check_mode:
            return change

        def look_again(home: Home) -> Observed:
            return dataclasses.replace(observe_home(home, intent), dependents=observed.dependents)

        if not isinstance(intent, Use):  # The package and the links go before the tree that they stand for.
            self._apply_outside(planned)
        if planned.in_home and home_too:
            change.warnings += self.in_home(lambda home: apply.apply(home, intent, look_again))
        if isinstance(intent, Use):
            try:
                self._apply_outside(planned)
            except (BeamError, OSError) as error:
                # A failure promises that the earlier runtime is still active, which is untrue after a switch.
                if not planned.replaced and intent.actor is not Actor.RECORDED:
                    raise
                change.warnings.append(apply.unfinished(intent.tree, error))
        return change

    def _apply_outside(self, planned: Plan) -> None:
        for change in planned.outside:
            if isinstance(change, SetSystemLink):
                writer = owner_on_the_way(change.link.path.parent)
                privilege.run_as(writer, functools.partial(_set_link, change))
            elif change.tree:
                ProvidedPackage.of(self.home).provide(change.tree)
            else:
                ProvidedPackage.of(self.home).withdraw()

    def _as_its_owner_sees(self) -> Home:
        return as_recorded(ownership.as_the_owner_sees(self.home), self.recorded)

    def _observe(self, intent: Intent) -> Observed:
        observed = observe_home(self._as_its_owner_sees(), intent)
        if isinstance(intent, Prune):
            return observed
        if not isinstance(intent, Use):
            links = self.directories.observe(self.home, None)
            is_active = observed.links.get("current") in (None, *intent.trees)
            package = self._observe_package(None, wish=None) if is_active and not self.home.owner else None
            return dataclasses.replace(observed, system_links=links, package=package)

        active = intent.tree if intent.activate else observed.links.get("current")
        links = self.directories.observe(self.home, active) if intent.activate else []
        package = self._observe_package(active, intent.provide_package)
        dependents = None
        if rules.is_a_switch(intent, observed):
            linked = bool(links or package)
            trees = {intent.tree, *observed.seals, *observed.links.values(), *intent.running}
            dependents = dataclasses.replace(
                observe_dependents(self.home, package.broken if package else (), linked),
                applications={tree: tree.applications() & EXPECTED for tree in trees},
            )
        return dataclasses.replace(observed, system_links=links, package=package, dependents=dependents)

    def _observe_package(self, active: Tree | None, wish: bool | None) -> PackageState | None:
        if wish is None and os.geteuid() != 0:  # Only root can have put it there, or change it.
            return None
        if not wish and not os.path.lexists(ProvidedPackage.mark_in(self.home)):
            return None
        return ProvidedPackage.of(self.home).observe(active if wish is not False else None, asked=bool(wish))


def observe_home(home: Home, intent: Intent) -> Observed:
    """All that a plan needs from within the home. A removal also needs to know who uses each tree."""
    observed = observe(home)
    if isinstance(intent, Use):
        return observed
    store = Store(home)
    switch = store.unfinished_switch()
    booted, built_on = (
        {tree: reasons[tree.path.name] for tree in observed.seals if tree.path.name in reasons}
        for reasons in relinked.trees_needed(home)
    )
    return dataclasses.replace(
        observed,
        users_links=store.users_links(),
        next_previous=Tree(home.root / switch["previous"]) if switch else None,
        in_use={**_in_use(home, list(observed.seals)), **booted},
        built_on=built_on,
    )


def _in_use(home: Home, trees: list[Tree]) -> dict[Tree, str]:
    """The trees that a session holds or a process uses, or of which that cannot be told, each with the reason."""
    try:
        held = held_versions(home)
    except OSError as error:
        return dict.fromkeys(trees, f"cannot tell whether a session holds it ({error})")
    used = users_of([tree.path for tree in trees]) if trees else {}
    reasons = {tree: used[tree.path] for tree in trees if tree.path in used}
    return {**reasons, **{tree: "held by a session" for tree in trees if tree.version in held}}


def _set_link(change: SetSystemLink) -> None:
    link = change.link
    if change.wanted is Found.ABSENT:
        durable.remove(link.path, "system-link")
    elif change.wanted is Found.SCRIPT:
        durable.write_file(link.path, link.script or b"", "system-link")
    else:
        durable.make_dirs(link.path.parent, "system-link")
        durable.add_link(link.path, link.target, "system-link")
