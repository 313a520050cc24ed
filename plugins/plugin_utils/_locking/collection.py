"""This collection as a tarball that `ansible-galaxy collection install` takes."""

from __future__ import annotations

import gzip
import io
import json
import os
import sys
import tarfile
import tempfile
import typing as t
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host import runner

_ROOT = Path(__file__).parents[3]
_LISTS = ("MANIFEST.json", "FILES.json")
Members = dict[str, t.Optional[bytes]]  # None for a directory


def tarball() -> tuple[str, bytes]:
    """Its usual name and its content. The same files give the same bytes, so that a rerun changes nothing."""
    members = _installed() if (_ROOT / _LISTS[0]).exists() else _built()
    content = io.BytesIO()
    with gzip.GzipFile("", "wb", fileobj=content, mtime=0) as stream, tarfile.open(fileobj=stream, mode="w") as tar:
        for name, data in sorted(members.items()):
            member = tarfile.TarInfo(name)
            member.type, member.mode = (tarfile.DIRTYPE, 0o755) if data is None else (tarfile.REGTYPE, 0o644)
            member.size = len(data or b"")
            tar.addfile(member, io.BytesIO(data or b""))
    info = json.loads(members[_LISTS[0]] or b"")["collection_info"]
    return f"{info['namespace']}-{info['name']}-{info['version']}.tar.gz", content.getvalue()


def _installed() -> Members:
    names = [entry["name"] for entry in json.loads((_ROOT / _LISTS[1]).read_bytes())["files"] if entry["name"] != "."]
    return {name: None if (_ROOT / name).is_dir() else (_ROOT / name).read_bytes() for name in (*_LISTS, *names)}


def _built() -> Members:
    """From a checkout, which has no manifest."""
    source = Path(os.path.realpath(_ROOT / "galaxy.yml")).parent
    with tempfile.TemporaryDirectory() as scratch:
        argv = [sys.executable, "-m", "ansible", "galaxy", "collection", "build", source, "--output-path", scratch]
        done = runner.run(argv, env=os.environ)
        if done.code:
            cause = f"ansible-galaxy could not pack the collection in {source}: {done.complaint[-500:]}"
            raise BeamError(Code.BAD_BUNDLE, cause, "Fix that, or install the collection from its tarball.")
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as tar:
            streams = {member.name: tar.extractfile(member) for member in tar.getmembers()}
            return {name: stream.read() if stream else None for name, stream in streams.items()}
