"""Revisions: a distribution or conda-forge may publish the same OTP version again, with fixes."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil

from ..._core.errors import BeamError
from ..._core.files import read_note
from ..._core.home import notes_dir
from ..._core.tree import Tree
from ..._core.versions import is_version
from ..._host import runner
from ..._host.home import Home
from ..._host.notes import write_note
from .common import run


def apt_offers(*packages: str) -> list[tuple[str, str]]:
    """The name and version of each of these packages in the host's apt lists."""
    return parse_offers(run(["apt-cache", "madison", *packages]))


def parse_offers(text: str) -> list[tuple[str, str]]:
    """Name and version of each binary package in the output of `apt-cache madison`."""
    return re.findall(r"^ *(\S+) \| +(\S+) \| .* Packages$", text, re.MULTILINE)


def upstream_version(revision: str) -> str:
    """1:25.2.3+dfsg-1+deb12u1 is 25.2.3, and 1:28.0~rc2-1 is 28.0-rc2."""
    return re.split(r"[-+]", revision.rpartition(":")[2])[0].replace("~", "-")


def newest_of(version: str, revisions: list[str]) -> str | None:
    """The highest of those Debian revisions that are of this OTP version."""
    matching = [revision for revision in dict.fromkeys(revisions) if upstream_version(revision) == version]
    return functools.reduce(lambda best, one: one if is_newer(one, best) else best, matching) if matching else None


def newer_revision(installed: str | None) -> str | None:
    """A newer revision of the same OTP version in the host's apt lists. It uses no network, and writes nothing."""
    if not installed or not is_version(upstream_version(installed)) or not shutil.which("apt-cache"):
        return None
    with contextlib.suppress(BeamError):
        offered = [revision for _name, revision in apt_offers("erlang-base")]
        newest = newest_of(upstream_version(installed), [installed, *offered])
        return newest if newest != installed else None
    return None


def remembered_revision(home: Home, tree: Tree, check_mode: bool) -> str | None:
    """As newer_revision(). apt takes a second to answer, so the answer is kept until its lists change."""
    seal = tree.record()
    if not seal or seal.method != "package" or not shutil.which("apt-config"):
        return None
    path = notes_dir(home) / "offer"
    try:
        lists = run(["apt-config", "shell", "LISTS", "Dir::State::Lists/d"]).partition("'")[2].rpartition("'")[0]
        question = [seal.revision, lists, os.stat(lists).st_mtime_ns]
    except (BeamError, OSError):
        return None
    note = read_note(path)
    if note.get("question") != question:
        note = {"question": question, "answer": newer_revision(seal.revision)}
        if not check_mode:
            with contextlib.suppress(OSError):  # A read-only home only costs the time.
                write_note(path, note)
    return note["answer"]


def conda_build(tree: Tree) -> str:
    """Such as pl5321h4e3e4a4_1, which is the end of the name of conda's own record."""
    record = next(tree.path.glob("conda/conda-meta/erlang-[0-9]*.json"), None)
    return record.stem.rpartition("-")[2] if record else ""


def conda_build_number(build: str) -> int:
    number = build.rpartition("_")[2]
    return int(number) if number.isdecimal() else 0


def is_newer(revision: str, other: str) -> bool:
    return runner.run(["dpkg", "--compare-versions", revision, "gt", other]).code == 0
