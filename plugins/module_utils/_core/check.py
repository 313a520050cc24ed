"""Telling, by reading alone, that an install has nothing to do. Any doubt counts as work, for otp_attempt to settle."""

from __future__ import annotations

import dataclasses
import os
import typing as t
from dataclasses import dataclass

from . import manifest, platform, rules
from .files import read_note
from .home import ReadOnlyHome, notes_dir
from .intent import Consent, Prune, Use
from .observe import Observed, has_leftovers, observe
from .owners import open_to_many, owner_on_the_way
from .plan import plan
from .store import ReadOnlyStore, failed_versions
from .system_links import LinkDirectories
from .tree import APT_URL, Match, Seal, Tree
from .versions import Wanted


@dataclass(frozen=True)
class Check:
    home: ReadOnlyHome
    match: Match
    activate: bool
    directories: LinkDirectories
    recompiles: bool
    applications: t.Sequence[str]
    features: t.Sequence[str]
    digests: t.Mapping[str, str] | None = None  # from a lock file, by platform, in the order that closest() needs
    keep: int | None = None
    leaves_lock: bool = False  # The user has said to do without a lock file, so the host must forget that it had one.

    def run(self) -> dict[str, object]:
        observed, host = observe(self.home), platform.describe()
        answer: dict[str, object] = {"active": observed.active and observed.active.version, "platform": host}
        for tree in observed.published:
            seal = observed.seals.get(tree)
            if seal and self.match.accepts(seal) and self._has_locked_digest(tree, host):
                is_settled = self._is_in_place(tree, observed) and self._is_pruned(tree, observed)
                if is_settled and self._is_plain() and self._is_sound(tree, seal):
                    facts = {"source": seal.source, "source_chosen": seal.source_chosen}
                    answer.update(ReadOnlyStore(self.home).describe(tree), **facts)
                break
        return answer

    def _has_locked_digest(self, tree: Tree, host: platform.Platform) -> bool:
        if self.digests is None:
            return True
        label = platform.closest(self.digests, host)
        return label is not None and manifest.digest(tree) == self.digests[label]

    def _is_pruned(self, tree: Tree, observed: Observed) -> bool:
        return self.keep is None or not plan(Prune(self.keep, [Wanted(tree.version)]), observed).changes

    def _is_in_place(self, tree: Tree, observed: Observed) -> bool:
        use = Use(tree, self.activate, consent=Consent(locked=False if self.leaves_lock else None))
        if rules.is_a_switch(use, observed):
            return False
        links = self.directories.observe(self.home, tree) if self.activate else []
        planned = plan(use, dataclasses.replace(observed, system_links=links))
        return not planned.changes and not planned.warnings

    def _is_plain(self) -> bool:
        """Whether the home has nothing that only the writers understand."""
        home = self.home
        places = (home.root, *home.root.iterdir(), home.cache_dir, home.build_dir)
        if home.owner or (os.geteuid() == 0 and open_to_many(home.root)):
            return False
        if any(map(owner_on_the_way, places)):
            return False
        involved = os.path.lexists(home.root / "provided.json") or any(home.root.glob("events/handlers/*.json"))
        return not involved and not has_leftovers(home) and not failed_versions(home)

    def _is_sound(self, tree: Tree, seal: Seal) -> bool:
        if self.recompiles and not tree.is_recompiled():
            return False
        note, files = manifest.read_pass(self.home, tree.path), manifest.compare(tree)
        if files.problems or not manifest.still_holds(note, files.fingerprint, self.features):
            return False
        report = note["report"]
        works = set(report["applications"]) - set(report["failures"])
        has_features = all(report["features"][name] for name in self.features)
        return works >= set(self.applications) and has_features and not self._may_have_newer_revision(seal)

    def _may_have_newer_revision(self, seal: Seal) -> bool:
        """apt's last answer stands until its lists change."""
        if self.digests is not None or not str(seal.url).startswith(APT_URL):
            return False
        note = read_note(notes_dir(self.home) / "offer")
        revision, lists, changed_at = note.get("question") or (None, "", None)
        is_current = revision == seal.revision and os.path.isdir(lists) and os.stat(lists).st_mtime_ns == changed_at
        return not is_current or note["answer"] is not None
