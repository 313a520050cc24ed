"""An HTTPS server on loopback with a private CA."""

import contextlib
import http.server
import ssl
import threading
import time
from pathlib import Path

from . import sh


def certificates(directory):
    """Make ca.pem, and server.pem with server.key for 127.0.0.1."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    directory.mkdir(parents=True, exist_ok=True)
    sh(
        *new,
        "-subj",
        "/CN=Test CA",
        "-addext",
        "keyUsage=keyCertSign",
        "-keyout",
        "ca.key",
        "-out",
        "ca.pem",
        cwd=directory,
    )
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-keyout", "server.key", "-out", "server.pem"]
    sh(*new, "-subj", "/CN=localhost", *leaf, *signed, cwd=directory)
    return directory


class Server(http.server.ThreadingHTTPServer):
    """`routes` maps a path to bytes, a file, a function of the request, or a list of those to use in turn."""

    daemon_threads = True

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), Request)
        self.ca = str(certificates(directory) / "ca.pem")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(directory / "server.pem", directory / "server.key")
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.routes, self.requests = {}, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that hang up or distrust us are part of the tests."""


class Request(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.at = time.monotonic()
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        route = self.server.routes.get(self.path.partition("?")[0])
        if isinstance(route, list):
            route = route.pop(0) if len(route) > 1 else route[0]
        if route is None:
            self.reply(404)
        elif callable(route):
            route(self)
        else:
            body = route.read_bytes() if isinstance(route, Path) else route
            start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
            if start >= len(body) > 0:
                self.reply(416)
            elif start:
                self.reply(206, body[start:], {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"})
            else:
                self.reply(200, body)

    do_POST = do_GET

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *args):
        pass


def answer(status, body=b"", **headers):
    return lambda request: request.reply(status, body, {name.replace("_", "-"): text for name, text in headers.items()})
