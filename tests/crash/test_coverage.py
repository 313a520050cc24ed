"""Seen from outside, with strace: every durable system call follows a crash point that announces it."""

import collections
import re
import sys

import pytest

from ..support import ROOT, need, sh
from ..support.ansible import environment

# The kinds of call that change a disk, and their names on the various processors.
KINDS = {
    "create": "open openat openat2 creat mknod mknodat",
    "write": "write writev pwrite64 pwritev pwritev2 sendfile copy_file_range truncate ftruncate fallocate",
    "mode": "chmod fchmod fchmodat chown fchown lchown fchownat",
    "mkdir": "mkdir mkdirat",
    "link": "link linkat symlink symlinkat",
    "rename": "rename renameat renameat2",
    "remove": "unlink unlinkat rmdir",
    "sync": "fsync fdatasync syncfs sync_file_range",
}
KIND_OF = {call: kind for kind, calls in KINDS.items() for call in calls.split()}
# What a process may do after each sort of point, all of it to one path or below it.
ANNOUNCED = {
    "mkdir": {"mkdir", "mode", "sync"},
    "create": {"create"},
    "write": {"create", "mode", "write"},
    "link": {"remove", "link"},
    "sync": {"sync"},
    "rename": {"rename"},
    "renamed": {"sync"},
    "remove": {"remove", "sync"},
}
# Nothing here has to outlive a crash: notes, locks, logs, and the compiler's files.
SCRATCH = re.compile(r"/home/(run|build/[^/]+|logs|cache/ccache-\d+)/|\.lock$")
TREE = re.compile(r"/home/store/[^/]+(?=/(?!\.erlmcp/(?!artifact))|$)")


def strace(trace):
    need("strace")
    calls = ",".join(f"?{call}" for call in KIND_OF)
    return ["strace", "-f", "--seccomp-bpf", "-qq", "-z", "-y", "-s", "200", "-e", f"trace={calls}", "-o", str(trace)]


def audit(trace, work):
    """Count the durable calls below `work` by kind, and list those that no crash point covers."""
    counts, uncovered, sealed = collections.Counter(), [], set()
    last = collections.defaultdict(lambda: ["", None])  # for each process: its last point, and that point's path
    for line in trace.read_text(errors="replace").splitlines():
        found = re.match(r"(\d+) +(\w+)\((.*)", line)
        if not found:
            continue
        pid, kind, arguments = found[1], KIND_OF[found[2]], found[3]
        if point := re.match(r'\d+<[^>]*/journal>, "\[\\"[^"]*", \\"([^"]*)\\"', arguments):
            last[pid] = [point[1], None]
            continue
        path = _path(kind, arguments)
        if not path.startswith(f"{work}/") or SCRATCH.search(path):
            continue
        if found[2].startswith("open") and not re.search("O_CREAT|O_TRUNC", arguments):
            continue
        tree, (label, subject) = TREE.search(path), last[pid]
        if "chown" in found[2] and (SCRATCH.search(f"{path}/") or (tree and tree[0] not in sealed)):
            continue  # The build's user gets the directories that it writes, and gives the tree back.
        if tree and kind == "sync" and label == "tree:sync":
            sealed.add(tree[0])
        elif tree and tree[0] not in sealed and not path.endswith(tree[0]):
            continue  # A tree is written plainly, and then synced whole.
        counts[kind] += 1
        if label.endswith(":remove") and found[2] == "unlinkat" and not arguments.startswith("AT_FDCWD"):
            continue  # A directory goes piece by piece.
        last[pid][1] = subject = subject or path
        related = f"{path}/".startswith(f"{subject}/") or (kind == "sync" and subject.rpartition("/")[0] == path)
        if kind not in ANNOUNCED.get(label.rpartition(":")[2], ()) or not related:
            uncovered.append(f"{found[2]} {path} after {label or 'no point'}")
        if kind == "sync":  # Every step ends with its sync.
            del last[pid]
    return counts, uncovered


def _path(kind, arguments):
    """The path that a call changes: the last that it names, after any directory that it is relative to."""
    arguments = arguments.rpartition(" = ")[0]
    if kind in ("write", "sync") and (descriptors := re.findall(r"\d+<([^>]*)>", arguments.partition('"')[0])):
        return descriptors[0]
    directory, path = "", ""
    for descriptor, name in re.findall(r'<([^>]*)>|"([^"]*)"', arguments):
        directory = descriptor or directory
        path = descriptor or (name if name.startswith("/") else f"{directory}/{name}")
    return path


def traced(directory, code):
    work = directory / "work"
    work.mkdir()
    program = f"from pathlib import Path\nfrom tests.crash.operations import *\nwork = Path({str(work)!r})\n{code}"
    env = environment(
        directory, FIRST_PHASE="EXECUTION", _FIRST_JOURNAL=directory / "journal", XDG_CACHE_HOME=work / "cache"
    )
    sh(*strace(directory / "trace"), sys.executable, "-c", program, env=env, cwd=ROOT)
    return audit(directory / "trace", work)


def test_every_durable_call_of_an_install_and_its_later_life_has_a_point(directory):
    code = """
quick.preload()
unpack, home = Unpack(work.parent), work / "home"
install(home, unpack.sources[OLDEST])
install(home, unpack.sources[OLD])
unpack.act(home)
pack(home, unpack.sources[NEW], work.parent / "packed.tar.gz")
Cache.open(None).publish({"version": NEW}, work.parent / "packed.tar.gz", {})
module("otp_switch", home, version="previous")
module("otp_prune", home)
module("otp_attempt", home, state="absent", version=OLD)
"""
    counts, uncovered = traced(directory, code)
    print(dict(counts))
    assert not uncovered, "\n".join(uncovered)
    renames = (directory / "journal").read_text().count(':rename"')
    assert set(counts) == set(KINDS) and 30 < counts["rename"] <= renames


@pytest.mark.parametrize(
    ("planted", "call"),
    [
        ("(home / 'extra').write_text('x')", "write"),
        ("(home / 'env.sh').rename(home / 'env.old')", "rename"),
        ("(home / 'current/lib/erlang/payload').resolve().unlink()", "unlink"),
    ],
)
def test_a_call_without_a_point_is_found(directory, planted, call):
    code = f"quick.preload()\nhome = work / 'home'\nInstall(work.parent).act(home)\n{planted}"
    _counts, uncovered = traced(directory, code)
    assert uncovered and uncovered[-1].startswith(call)
