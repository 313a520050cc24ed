"""HTTPS on the controller, with the hosts' own client: it needs nothing but ansible-core."""

from __future__ import annotations

import contextlib
import netrc
import os
import urllib.parse

from ..module_utils._core.errors import BeamError, Code
from ..module_utils._host.http import Client


def client(ca_path: str | None, timeout: float = 10) -> Client:
    """A client that gives up soon: whole fleets wait for it."""
    named = ca_file(ca_path) or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    found = named if named and os.path.isfile(named) else None
    return Client(found, retries=2, retry_delay=0.25, timeout=timeout, ca_variable="otp_controller_ca_path")


def ca_file(ca_path: str | None) -> str | None:
    if not ca_path:
        return None
    path = os.path.expanduser(ca_path)
    if not os.path.isfile(path):
        raise BeamError(Code.INVALID_INPUT, f"The CA file {ca_path} is not on the controller.", "Check ca_path.")
    return path


def has_credentials(url: str) -> bool:
    parts = urllib.parse.urlsplit(url)
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if netrc.netrc(os.environ.get("NETRC")).authenticators(parts.hostname or ""):
            return True
    return bool(parts.username or parts.query)
