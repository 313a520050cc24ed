"""A plan as a module reports it: `changed`, the return values and the diff."""

from __future__ import annotations

from ..._core.intent import Actor, Intent, Prune, Use
from ..._core.observe import Observed
from ..._core.plan import Plan, Remember, SetPackage, SetSystemLink, WriteScript
from ..._core.store import Links, ReadOnlyStore
from ..._core.system_links import Found
from ..._host.change import Change


def of(intent: Intent, plan: Plan, observed: Observed) -> Change:
    store = ReadOnlyStore(observed.home)
    change = Change(bool(plan.changes), {}, _targets(plan.before), _targets(plan.after), list(plan.warnings))
    for one in plan.changes:
        if isinstance(one, WriteScript):
            change.after[str(one.path)] = "removed" if one.text is None else "written"
        elif isinstance(one, SetSystemLink):
            change.after[str(one.link.path)] = "removed" if one.wanted is Found.ABSENT else "written"
        elif isinstance(one, Remember):
            change.before["history"], change.after["history"] = observed.history.as_record(), one.history.as_record()
        elif isinstance(one, SetPackage):
            change.after["package"] = one.tree.version if one.tree else "removed"
    if isinstance(intent, Use):
        change.values.update(store.describe(intent.tree), replaces=plan.replaced and plan.replaced.version)
        if intent.actor is Actor.SWITCH:
            previous = plan.after.get("previous")
            change.values["previous"] = previous and previous.version
        return change
    change.values["removed"] = [store.describe(tree) for tree in plan.removed]
    change.before["removable"] = [tree.target for tree in plan.removed]
    change.after["removable"] = []
    if isinstance(intent, Prune):
        change.values["kept"] = [{**store.describe(tree), "reason": reason} for tree, reason in plan.kept.items()]
    return change


def _targets(links: Links) -> dict[str, object]:
    return {name: tree.target for name, tree in sorted(links.items())}
