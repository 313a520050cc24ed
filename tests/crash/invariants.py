"""What must hold of a home, judged from its files and without the collection's help."""

import hashlib
import json
import os
import re

from ansible_collections.erlmcp.beam.plugins.module_utils._host import processes

from ..support import until


def target(home, link):
    """The tree that a link names, or None."""
    return os.readlink(home / link) if (home / link).is_symlink() else None


def active(home):
    tree = target(home, "current")
    return tree and re.match(r"store/([\d.]+)-", tree)[1]


def digests(tree):
    files = (path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(tree)): sha256(path) for path in files}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def whole_or_absent(home, works, damaged=None):
    """Invariant 1. `works(tree, version)` runs a runtime. `damaged` is a tree that was broken before the run."""
    links = [path.name for path in home.glob("*") if path.is_symlink() and not path.name.startswith(".")]
    marked = {f"store/{mark.parts[-3]}" for mark in home.glob("store/*/.erlmcp/published")}
    for name in ({target(home, link) for link in links} | marked) - {damaged}:
        tree = home / name
        listed = json.loads((tree / ".erlmcp/manifest.json").read_text())["files"]
        assert listed and digests(tree).items() >= {(file, facts[1]) for file, facts in listed.items()}
        version = json.loads((tree / ".erlmcp/install.json").read_text())["version"]
        assert all(link in ("current", "previous", f"otp-{version}") for link in links if target(home, link) == name)
        works(tree, version)
    for script, ending in (("env.sh", "esac\n"), ("env.fish", "$PATH\n")):
        assert not (home / script).exists() or (home / script).read_text().endswith(ending)
    for download in home.glob("cache/downloads/OTP-*.tar"):
        assert download.stem.endswith(sha256(download)[:16])
    for state in home.glob("cache/otp-manager.state"):
        assert json.loads(state.read_text())["format"]


def whole_artifacts(cache):
    """Invariant 1, for a build cache in a directory."""
    for artifact in cache.glob("**/artifacts/*.tar.gz"):
        assert artifact.name == f"{sha256(artifact)}.tar.gz"


def shape(work):
    """Invariant 3 compares this with the uncrashed run's: every name and link, less what is random in them."""
    found = []
    for path in work.rglob("*"):
        name = str(path.relative_to(work))
        if not re.search(r"\bstore/[^/]+/(?!\.erlmcp)|\b(logs|ccache-\d+)(/|$)|\brun/otp/pass-|\.lock$", name):
            text = f"{name} -> {os.readlink(path)}" if path.is_symlink() else name
            found.append(re.sub(r"[0-9a-f]{64}|(?<=-[0-9a-f]{8})[0-9a-f]{6}\b", "*", text))
    return sorted(found)


def nothing_runs():
    """Invariant 7. A verify step's parent adopts all that the trial has started."""
    until(lambda: [process.pid for process in processes.descendants(os.getppid())] == [os.getpid()], 30)
