"""HTTPS on a host: always verified, never downgraded, retried with a back-off."""

from __future__ import annotations

import email.utils
import functools
import http.client
import inspect
import os
import ssl
import sys
import time
import typing as t
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from ansible.module_utils.urls import ConnectionError as AnsibleConnectionError
from ansible.module_utils.urls import Request, make_context

from .._core.errors import BeamError, Code
from .urls import redact

_T = t.TypeVar("_T")
_REDIRECTS = (301, 302, 303, 307, 308)
_LONGEST_PAUSE = 120


class TransientError(Exception):
    """A failure that another try may cure."""

    def __init__(self, message: str, retry_after: float | None = None, status: int | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.status = status  # If the server answered.


class UnauthorizedError(BeamError):
    """HTTP 401."""

    challenge = ""  # its WWW-Authenticate header


@dataclass(frozen=True)
class Client:
    ca_path: str | None = None
    retries: int = 3
    retry_delay: float = 1
    timeout: float = 30  # for connecting, and for each read: a stall, not the whole transfer
    ca_variable: str = "otp_ca_path"  # for messages

    def open(self, url: str, headers: t.Mapping[str, str] | None = None, form: bytes | None = None) -> t.Any:
        """GET once, following redirects. Raises TransientError, or `download_failed` with the HTTP `status`.

        With `form` it is a POST, which follows no redirect: a form may hold a secret.
        """
        if self.ca_path and not Path(self.ca_path).is_file():
            raise BeamError(Code.INVALID_INPUT, f"The CA file {self.ca_path} is not on the host.", "Check ca_path.")
        _refuse_malformed(url)
        avoid_system_proxy_settings()
        first = url
        for _hop in range(10):
            if urllib.parse.urlsplit(url).scheme != "https":
                how = "is" if url == first else f"redirects to {redact(url)}, which is"
                raise BeamError(Code.INSECURE_URL, f"{redact(first)} {how} not HTTPS.", "Use an https:// address.")
            try:
                return self._request(url, headers, form)
            except urllib.error.HTTPError as reply:
                reply.close()
                if form or reply.code not in _REDIRECTS or not reply.headers.get("Location"):
                    raise _refusal(first, reply) from None
                url = urllib.parse.urljoin(url, reply.headers["Location"])
                if urllib.parse.urlsplit(url).netloc != urllib.parse.urlsplit(first).netloc:
                    headers = {name: value for name, value in (headers or {}).items() if name != "Authorization"}
        raise BeamError(Code.DOWNLOAD_FAILED, f"{redact(first)} redirects without end.", "Check the address.")

    def retrying(self, url: str, action: t.Callable[[], _T]) -> _T:
        tries = 0
        while True:
            try:
                return action()
            except TransientError as error:
                if tries == self.retries:
                    raise BeamError(
                        Code.DOWNLOAD_FAILED,
                        f"Cannot get {redact(url)} ({tries + 1} tries): {error}.",
                        "Check the network and the proxy settings, or use a mirror.",
                        **({"status": error.status} if error.status else {}),
                    ) from None
                time.sleep(min(max(self.retry_delay * 2**tries, error.retry_after or 0), _LONGEST_PAUSE))
                tries += 1

    def text(
        self, url: str, limit: int = 4 * 2**20, headers: t.Mapping[str, str] | None = None, form: bytes | None = None
    ) -> str:
        """Read a small index, whole."""

        def read() -> bytes:
            body = b""
            with self.open(url, headers, form) as reply:
                for chunk in chunks(reply):
                    body += chunk
                    if len(body) > limit:
                        raise BeamError(
                            Code.DOWNLOAD_FAILED, f"{redact(url)} is over {limit} bytes.", "Check the address."
                        )
            return body

        return self.retrying(url, read).decode("utf-8-sig", errors="replace")

    @functools.cached_property
    def _trust(self) -> dict[str, t.Any]:
        """Load the CAs once, which costs far more than a small request. ansible-core 2.16 loads them for each."""
        if "context" in inspect.signature(Request.open).parameters:
            return {"context": make_context(cafile=self.ca_path)}
        return {"ca_path": self.ca_path}

    def _request(self, url: str, headers: t.Mapping[str, str] | None, form: bytes | None) -> t.Any:
        # Credentials belong to one URL; a redirect to another host does not inherit them.
        parts = urllib.parse.urlsplit(url)
        user, password = (urllib.parse.unquote(part) if part else None for part in (parts.username, parts.password))
        try:
            return Request().open(
                "POST" if form else "GET",
                parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(),
                data=form,
                headers=dict(headers or {}),
                timeout=self.timeout,
                follow_redirects="none",
                decompress=False,
                http_agent="erlmcp.beam",
                url_username=user,
                url_password=password,
                force_basic_auth=bool(user),
                use_netrc="Authorization" not in (headers or {}),
                **self._trust,
            )
        except urllib.error.HTTPError:
            raise
        except (ValueError, http.client.InvalidURL):
            raise BeamError(Code.INVALID_INPUT, f"{redact(url)} is not a valid address.", "Correct it.") from None
        except (OSError, http.client.HTTPException, AnsibleConnectionError) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise BeamError(
                    Code.DOWNLOAD_FAILED,
                    f"The certificate of {parts.hostname} is not trusted: {cause.verify_message}.",
                    f"If a company CA signed it, set ca_path ({self.ca_variable} in the roles and playbooks).",
                ) from None
            raise TransientError(str(cause)) from None


def avoid_system_proxy_settings() -> None:
    """With no proxy variable set, Python asks macOS for its settings, and that call crashes a forked process."""
    if sys.platform == "darwin" and not urllib.request.getproxies_environment():
        os.environ["no_proxy"] = "*"


def _refuse_malformed(url: str) -> None:
    """Before a library can quote a part of the password as a bad port or host."""
    try:
        _port = urllib.parse.urlsplit(url).port
    except ValueError:
        raise BeamError(
            Code.INVALID_INPUT,
            f"{redact(url)} is not a valid address.",
            "Correct it. In a password, write / as %2F, ? as %3F and # as %23.",
        ) from None


def chunks(reply: t.Any) -> t.Iterator[bytes]:
    """The body of a reply. Raises TransientError if it stalls or ends early."""
    try:
        while chunk := reply.read1(256 * 1024):
            yield chunk
    except (OSError, http.client.HTTPException) as error:
        raise TransientError(f"the transfer broke off ({error})") from None
    if reply.length:
        raise TransientError(f"the transfer ended {reply.length} bytes early")


def _refusal(url: str, reply: urllib.error.HTTPError) -> Exception:
    retry_after = _seconds(reply.headers.get("Retry-After"))
    # GitHub's rate limit is a 403 that says when to come back.
    if reply.code in (408, 429) or reply.code >= 500 or (reply.code == 403 and retry_after is not None):
        return TransientError(f"HTTP {reply.code}", retry_after, reply.code)
    cause, remedy = f"{redact(url)} answered HTTP {reply.code}.", "Check the version and the address."
    if reply.code != 401:
        return BeamError(Code.DOWNLOAD_FAILED, cause, remedy, status=reply.code)
    error = UnauthorizedError(Code.DOWNLOAD_FAILED, cause, remedy, status=reply.code)
    error.challenge = reply.headers.get("WWW-Authenticate", "")
    return error


def _seconds(retry_after: str | None) -> float | None:
    if not retry_after:
        return None
    try:
        if retry_after.strip().isdigit():
            return float(retry_after)
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (TypeError, ValueError):
        return None
