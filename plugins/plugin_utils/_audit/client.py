"""HTTPS for the feeds, over one `requests` session: a first audit asks for hundreds of records."""

from __future__ import annotations

import ssl
import time
import typing as t
import urllib.parse

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host.http import avoid_system_proxy_settings
from ...module_utils._host.urls import redact
from .._https import ca_file

LIMIT = 16 * 2**20  # Bytes. The largest real feed has 300 kB.
_PAUSES = (0.25, 0.5)  # Seconds before each further try. It gives up soon, since whole fleets wait for it.
_TIMEOUT = 10
_LONGEST_RETRY_AFTER = 30


class FeedReply(t.NamedTuple):
    status: int
    body: bytes
    headers: t.Mapping[str, str]


def new_session(ca_path: str | None) -> t.Any:
    try:
        import requests
    except ImportError:
        raise BeamError(
            Code.MISSING_PYTHON_LIBRARY,
            "Reading advisories over HTTPS needs the package requests in the controller's Python.",
            "Run: pip install requests. Or name files in otp_audit_sources.",
        ) from None
    avoid_system_proxy_settings()
    session = requests.Session()
    session.verify = ca_file(ca_path) or True
    session.headers["User-Agent"] = "erlmcp.beam"
    session.hooks["response"].append(_refuse_insecure_redirect)
    return session


def get(session: t.Any, url: str, headers: t.Mapping[str, str]) -> FeedReply:
    """A reply with the status 200 or 304. If the server gave any other, the error has it as `status`."""
    if not url.lower().startswith("https://"):
        raise BeamError(Code.INSECURE_URL, f"{redact(url)} is not HTTPS.", "Use an https:// address.")
    for pause in _PAUSES:
        try:
            reply = _get_once(session, url, headers)
        except OSError:
            time.sleep(pause)
            continue
        asked = reply.headers.get("Retry-After", "").strip()
        if reply.status not in (408, 429) and reply.status < 500 and not (reply.status == 403 and asked):
            return _accepted(url, reply)
        time.sleep(min(int(asked), _LONGEST_RETRY_AFTER) if asked.isdecimal() else pause)
    try:
        return _accepted(url, _get_once(session, url, headers))
    except OSError as error:
        raise BeamError(
            Code.DOWNLOAD_FAILED,
            f"Cannot get {redact(url)} ({len(_PAUSES) + 1} tries): {_first_cause(error)}.",
            "Check the network and the proxy settings, or use a mirror.",
        ) from None


def oversized(origin: str) -> BeamError:
    return BeamError(Code.INVALID_INPUT, f"{origin} is over {LIMIT >> 20} MB, which no feed is.", "Check the source.")


def _get_once(session: t.Any, url: str, headers: t.Mapping[str, str]) -> FeedReply:
    """Raises OSError, as requests does, for a failure that another try may cure."""
    try:
        # Without `verify` here, REQUESTS_CA_BUNDLE would win over the session's.
        with session.get(url, headers=headers, timeout=_TIMEOUT, verify=session.verify, stream=True) as reply:
            body = bytearray()
            for chunk in reply.iter_content(64 * 1024):
                body += chunk
                if len(body) > LIMIT:
                    raise oversized(redact(url))
            return FeedReply(reply.status_code, bytes(body), reply.headers)
    except ValueError:
        raise BeamError(Code.INVALID_INPUT, f"{redact(url)} is not a valid address.", "Correct it.") from None
    except OSError as error:
        cause = _first_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise BeamError(
                Code.DOWNLOAD_FAILED,
                f"The certificate of {urllib.parse.urlsplit(url).hostname} is not trusted: {cause.verify_message}.",
                "If a company CA signed it, set otp_controller_ca_path.",
            ) from None
        raise


def _accepted(url: str, reply: FeedReply) -> FeedReply:
    if reply.status in (200, 304):
        return reply
    cause = f"{redact(url)} answered HTTP {reply.status}."
    raise BeamError(Code.DOWNLOAD_FAILED, cause, "Check the address.", status=reply.status)


def _refuse_insecure_redirect(reply: t.Any, **_options: object) -> None:
    if reply.is_redirect:
        target = urllib.parse.urljoin(reply.url, reply.headers["Location"])
        if urllib.parse.urlsplit(target).scheme != "https":
            cause = f"{redact(reply.url)} redirects to {redact(target)}, which is not HTTPS."
            raise BeamError(Code.INSECURE_URL, cause, "Use an https:// address.")


def _first_cause(error: BaseException) -> BaseException:
    """The error below the wrappers of requests and urllib3, whose texts are long and quote the URL's query."""
    while not isinstance(error, ssl.SSLError) and (below := error.__cause__ or error.__context__):
        error = below
    return error
