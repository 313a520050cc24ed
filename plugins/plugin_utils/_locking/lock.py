"""The steps of the playbook `lock` that see the whole inventory: what to obtain, and writing the file."""

from __future__ import annotations

import typing as t
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.versions import sort_key
from ...module_utils._host.change import Result
from .. import _disk
from .._audit.advice import listed
from .._lockfile import file, text
from .._lockfile.entries import CompanionKey, Lock, LockedRuntime, RuntimeKey
from .._play.shared import SharedState
from .._remote import Remote, Variables
from . import companion_files, obtaining, wishes
from .obtaining import Job
from .wishes import Wish


class _Outcome(t.NamedTuple):
    """For one lock file."""

    found: Lock  # the entries that this run has made
    wanted: set[RuntimeKey | CompanionKey]
    pending: list[str]  # In check mode: the entries that a real run would make.
    failures: list[str]


def plan(remote: Remote, _args: Variables) -> Result:
    groups = wishes.by_entry(wishes.of_play(remote))
    locks = {path: file.read(path) or Lock() for path, _key in groups}
    jobs = [(path, job) for (path, _key), group in groups.items() if (job := _job(remote, locks[path], group))]
    # With a previous entry there may be nothing newer, and so nothing to write.
    for path in {path for path, job in jobs if not job.previous and not remote.check_mode}:
        _disk.refuse_unwritable(path, "otp_lock_file")
    return obtaining.assign([job for _path, job in jobs])


def write(remote: Remote, _args: Variables) -> Result:
    """What could be obtained is written even if the rest has failed."""
    answered = wishes.of_play(remote)
    names = {wish.host for wish in answered}
    unread = [name for name in remote.task_vars["ansible_play_hosts_all"] if name not in names]
    problems = (
        [f"These hosts could not be read, so the lock may lack their platforms: {listed(unread)}."] if unread else []
    )
    is_whole = "ansible_limit" not in remote.task_vars and len(names) == len(remote.task_vars["groups"]["all"])
    result: Result = {"changed": False, "diff": []}
    for path in dict.fromkeys(wish.path for wish in answered):
        outcome = _outcome(remote, path, [wish for wish in answered if wish.path == path])
        before, after = _apply(path, outcome, drops=is_whole and not outcome.failures, check_mode=remote.check_mode)
        problems += outcome.failures
        if before != after or outcome.pending:
            result["changed"] = True
            result["diff"].append(diff(path, before, after, outcome.pending))
            changes = "; ".join([*(f"it needs {one}" for one in outcome.pending), *_changes(before, after)])
            if remote.check_mode:
                problems.append(f"{path} is out of date: {changes}. Run erlmcp.beam.lock without --check.")
            else:
                remote.say(f"{path}: {changes}.")
    if problems:
        result.update(failed=True, error=str(Code.NOT_LOCKED), msg=" ".join(problems))
    return result


def diff(path: Path, before: Lock, after: Lock, pending: t.Sequence[str] = ()) -> Result:
    more = "".join(f"# To be obtained: {one}\n" for one in pending)
    headers = {"before_header": str(path), "after_header": str(path)}
    return {**headers, "before": text.render(before), "after": text.render(after) + more}


def _job_name(remote: Remote, wish: Wish) -> str:
    return f"{SharedState.of(remote.play).directory.name} {wish.path} {wish.key}"


def _job(remote: Remote, lock: Lock, group: list[Wish]) -> Job | None:
    """None if the entry is to be kept."""
    first = group[0]
    key, latest = t.cast("RuntimeKey", first.key), any(wish.latest for wish in group)
    previous = max(_entries_of(group, lock).values(), key=lambda entry: sort_key(entry.version), default=None)
    if previous and not latest:
        return None
    version = key.request
    if not latest:
        # What the hosts run is what gets locked. A new platform gets the version that the others have.
        elsewhere = [entry.version for other, entry in lock.runtimes.items() if other[:2] == key[:2]]
        version = first.active or max(elsewhere, key=sort_key, default=key.request)
    return Job(
        _job_name(remote, first), [wish.host for wish in group], first.platform, version, latest, previous=previous
    )


def _outcome(remote: Remote, path: Path, answered: list[Wish]) -> _Outcome:
    old, outcome = file.read(path) or Lock(), _Outcome(Lock(), set(), [], [])
    groups = wishes.by_entry(answered)
    for (_path, key), group in groups.items():
        entries, job = _entries_of(group, old), obtaining.outcome_of(_job_name(remote, group[0]))
        if job and job.entry:
            if not entries or not all(_stays(entry, job.entry, job.previous) for entry in entries.values()):
                outcome.found.runtimes[key] = job.entry
        elif job and job.pending:
            outcome.pending.append(str(key))
        elif job:
            outcome.failures.append(f"{key} could not be obtained for {path}. {job.failure}")
    for group in groups.values():
        entries = _entries_of(group, old.updated(outcome.found))
        outcome.wanted.update(entries)
        for version in sorted({entry.version for entry in entries.values()}):
            _add_companions(remote, group, version, old, outcome)
    return outcome


def _entries_of(group: list[Wish], lock: Lock) -> dict[RuntimeKey, LockedRuntime]:
    """Return the entries that these hosts get. There are several if an earlier release locked each point release."""
    one_of_each_release = {wish.platform["release"]: wish for wish in group}.values()
    return {key: lock.runtimes[key] for wish in one_of_each_release if (key := wish.served_by(lock))}


def _stays(entry: LockedRuntime, obtained: LockedRuntime, previous: LockedRuntime | None) -> bool:
    """Tell whether an entry is as new as what a job has found, so that its hosts need not change."""
    is_as_new = obtained == previous and (entry.version, entry.revision) == (obtained.version, obtained.revision)
    return is_as_new or entry.digest == obtained.digest


def _add_companions(remote: Remote, group: list[Wish], otp_version: str, old: Lock, outcome: _Outcome) -> None:
    for wish in group:
        for companion in wish.companions:
            key = companion.key(otp_version)
            is_new = key not in outcome.wanted and not companion.is_locked_as(old.companions.get(key))
            outcome.wanted.add(key)
            if is_new and remote.check_mode:
                outcome.pending.append(str(key))
            elif is_new:
                try:
                    outcome.found.companions[key] = companion_files.entry_for(remote, wish.host, companion, key)
                except BeamError as error:
                    outcome.failures.append(f"{key} could not be locked. {error.message}")


def _apply(path: Path, outcome: _Outcome, drops: bool, check_mode: bool) -> tuple[Lock, Lock]:
    """With `drops`, every host has been read, so an entry that none wants can go."""

    def change(lock: Lock) -> Lock:
        lock = lock.updated(outcome.found).without_addresses()
        return lock.only(outcome.wanted) if drops else lock

    if not check_mode:
        return file.update(path, change)
    before = file.read(path) or Lock()
    return before, change(before)


def _changes(before: Lock, after: Lock) -> list[str]:
    said = []
    if before != before.without_addresses():
        said.append("the address of a mirror, which may hold a token, gives way to the name of its variable")
        before = before.without_addresses()
    said += [
        f"{key} is {entry.version} by {entry.method}"
        for key, entry in sorted(after.runtimes.items())
        if before.runtimes.get(key) != entry
    ]
    said += [f"{key} is locked" for key, one in sorted(after.companions.items()) if before.companions.get(key) != one]
    kept = {*after.runtimes, *after.companions}
    return said + [f"no host wants {key}" for key in (*before.runtimes, *before.companions) if key not in kept]
