"""Which store a call means, and how to reach it."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
import re
import typing as t

from .._core.errors import BeamError, Code
from .._host.home import Home
from .._host.urls import redact
from . import redis_store, sqlite_store
from .store import SessionStore

OPTIONS = {
    "backend": {"type": "str", "default": "disk", "choices": ["memory", "disk", "redis"]},
    "redis_url": {"type": "str"},
    "redis_username": {"type": "str"},
    "redis_password": {"type": "str", "no_log": True},
    "redis_prefix": {"type": "str", "default": "erlmcp"},
    "redis_ca_path": {"type": "path"},
    "redis_client_cert": {"type": "path"},
    "redis_client_key": {"type": "path"},
}
_URL = re.compile(r"rediss?://(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?(?:/[0-9]*)?|unix:///[^?#\0]+", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Backend(redis_store.Server):
    kind: str = "disk"

    @classmethod
    def of(cls, params: t.Mapping[str, t.Any]) -> Backend:
        if params["backend"] != "redis":
            if params["redis_url"]:
                raise BeamError(
                    Code.INVALID_INPUT, f"redis_url is set, but the backend is {params['backend']}.", "Set both."
                )
            return cls(kind=params["backend"])
        given = {name.removeprefix("redis_"): params[name] for name in OPTIONS if name != "backend" and params[name]}
        backend = cls(kind="redis", **given)
        found = _URL.fullmatch(backend.url)
        if not found or int(found[1] or 0) > 65535:
            raise BeamError(
                Code.INVALID_INPUT,
                f"redis_url is {redact(backend.url)!r}.",
                "Write redis://host:port/db, rediss://... for TLS, or unix:///path, with no query; credentials go "
                "in redis_username and redis_password.",
            )
        for name in ("ca_path", "client_cert", "client_key"):
            if name in given and not backend.url.startswith("rediss:"):
                raise BeamError(Code.INVALID_INPUT, f"redis_{name} is for TLS.", "Begin redis_url with rediss://.")
            if name in given and not (os.path.isabs(given[name]) and os.path.isfile(given[name])):
                raise BeamError(Code.INVALID_INPUT, f"redis_{name} must be the absolute path of a file on the host.")
        return backend

    @property
    def key(self) -> str:
        """Names the store in the host's files. It needs no connection, so a cancel can signal before it has one."""
        if self.kind != "redis":
            return self.kind
        return "redis-" + hashlib.sha256(f"{self.url} {self.prefix}".encode()).hexdigest()[:16]

    def open(
        self, home: Home, create: bool = False, check_mode: bool = False, timeout: float | None = None
    ) -> contextlib.AbstractContextManager[SessionStore]:
        """Close it before starting a job that opens it too: SQLite's locks do not survive a fork."""
        if self.kind == "redis":
            return redis_store.opened(self, timeout or 10)
        in_memory = self.kind == "memory"
        directory = sqlite_store.memory_directory(home) if in_memory else home.root / "sessions"
        return sqlite_store.opened(directory, create, check_mode, timeout or 60, shared_parent=in_memory)
