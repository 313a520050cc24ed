"""One attempt to hand one event to a command, a Python function, a webhook or a Unix socket."""

from __future__ import annotations

import errno
import http.client
import json
import os
import socket
import ssl
import sys
import tempfile
import urllib.request

from .._core.errors import BeamError, Code
from .._host.supervisor import command, supervise
from .event import Event
from .mailbox import Delivery, Handler

GRACE = 5
_KEPT_OUTPUT = 4096
# Any task may be the one that starts the courier, and the rest of its environment is not the handler's business.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "XDG_RUNTIME_DIR", "HTTPS_PROXY", "NO_PROXY")
_CALL = """import importlib, json, sys
module, name = sys.argv[1].split(":")
event = json.load(sys.stdin)
result = getattr(importlib.import_module(module), name)(event["name"], event)
if hasattr(result, "__await__"):
    importlib.import_module("asyncio").run(result)
"""


def deliver(handler: Handler, event: Event) -> Delivery | None:
    """None if the handler took the event; else the `reason` and the `output`."""
    line = json.dumps(event).encode() + b"\n"
    if handler["socket"]:
        return _send(handler["socket"], line, min(handler["timeout"], GRACE))
    env = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
    env.update(handler["environment"], **handler["secrets"])
    env.update(ERLMCP_EVENT=event["name"], ERLMCP_EVENT_ID=event["id"], ERLMCP_HOME=event["origin"]["home"])
    tail = bytearray()

    def keep(data: bytes) -> None:
        tail.extend(data)
        del tail[: -16 * _KEPT_OUTPUT]  # More than is kept, so that a secret is masked before it is cut.

    def work() -> None:
        if handler["url"]:
            os.environ.clear()
            os.environ.update(env)
            _post(handler["url"], handler, event, line)
        else:
            _read_from(line)
            command(handler["argv"] or [sys.executable, "-c", _CALL, str(handler["function"])], env, handler["chdir"])()

    ended = supervise(work, timeout=handler["timeout"], grace=GRACE, output=keep)
    if ended.reason == "exited" and ended.code == 0:
        return None
    output = ended.error.message if ended.error else tail.decode(errors="replace")
    for secret in filter(None, (*handler["secrets"].values(), *handler["headers"].values(), handler["url"])):
        output = output.replace(secret, "********")
    return {
        "reason": ended.error.code if ended.error else ended.reason,
        "rc": ended.code,
        "output": output[-_KEPT_OUTPUT:],
    }


def _read_from(data: bytes) -> None:
    with tempfile.TemporaryFile() as stream:
        stream.write(data)
        stream.seek(0)
        os.dup2(stream.fileno(), 0)


def _send(path: str, line: bytes, timeout: float, kind: int = socket.SOCK_STREAM) -> Delivery | None:
    try:
        with socket.socket(socket.AF_UNIX, kind) as peer:
            peer.settimeout(timeout)
            peer.connect(path)
            peer.sendall(line)
    except OSError as error:
        if error.errno == errno.EPROTOTYPE and kind == socket.SOCK_STREAM:
            return _send(path, line, timeout, socket.SOCK_DGRAM)
        return {"reason": "unreachable", "output": f"Cannot send to {path}: {error}."}
    return None


def _post(url: str, handler: Handler, event: Event, body: bytes) -> None:
    # Not Ansible's open_url: that would travel with every module, and the scheduled sweep runs without Ansible.
    headers = {"Content-Type": "application/json", "User-Agent": "erlmcp.beam", "Idempotency-Key": event["id"]}
    request = urllib.request.Request(url, body, {**headers, **handler["headers"]})
    opener = urllib.request.OpenerDirector()  # It follows no redirect, which would take the headers elsewhere.
    try:
        if request.type == "https":
            opener.add_handler(urllib.request.ProxyHandler())
            opener.add_handler(
                urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=handler["ca_path"]))
            )
        else:
            opener.add_handler(urllib.request.HTTPHandler())
        with opener.open(request) as reply:
            status = reply.status
    except (OSError, http.client.HTTPException) as error:
        raise BeamError(Code.UNREACHABLE, f"Cannot post to the webhook: {getattr(error, 'reason', error)}.") from None
    if not 200 <= status < 300:
        raise BeamError(Code.REFUSED, f"The webhook answered HTTP {status}.")
