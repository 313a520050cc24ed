"""A real OCI registry (CNCF Distribution) on loopback, images to push to it, and stand-ins for others."""

import base64
import bisect
import contextlib
import gzip
import hashlib
import io
import json
import socket
import subprocess
import tarfile
import time
import urllib.parse

import requests
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from . import need, sh, until
from .https import Server
from .rpms import stage_runtime

USER, PASSWORD = "deploy", "s3cret: pass/word"
REPOSITORY = "team/erlang"
ROOT = "usr/local/lib/erlang"
OCI = "application/vnd.oci.image"
BOTH = ["amd64", "arm64"]


def layer(*members):
    """A gzipped tar. A member is a directory to copy, (name, bytes), or (name, type, target) for a link."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for member in members:
            if not isinstance(member, tuple):
                archive.add(member, ".")
                continue
            info = tarfile.TarInfo(member[0])
            if isinstance(member[1], bytes) and len(member) == 2:
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
            else:
                info.type, info.linkname = member[1:]
                archive.addfile(info)
    return gzip.compress(data.getvalue(), compresslevel=1, mtime=0)


def runtime_layer(runtime, directory, version):
    top = directory / f"layer-{time.monotonic_ns()}"
    stage_runtime(runtime, top / ROOT, f"/{ROOT}", version)
    return layer(top)


class Registry:
    def __init__(self, directory, tokens, auth):
        self.directory, self.tokens, self.auth, self.ca = directory, tokens, auth, tokens.ca
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.name, self.log = f"{self.address}/{REPOSITORY}", directory / "log"
        tokens.routes["/token"] = self._issue

    def vars(self, version, tag="1", **more):
        settings = {"otp_version": version, "otp_methods": ["image"], "otp_image": f"{self.name}:{tag}"}
        return {**settings, "otp_controller_ca_path": self.ca, **more}

    def push(self, layers, tag=None, architecture="amd64", system="linux"):
        """Returns the descriptor of the image's manifest."""
        platform = {"architecture": architecture, "os": system}
        manifest = {
            "config": self._blob(json.dumps(platform).encode(), f"{OCI}.config.v1+json"),
            "layers": [self._blob(data, f"{OCI}.layer.v1.tar+gzip") for data in layers],
        }
        return {**self._manifest(manifest, f"{OCI}.manifest.v1+json", tag), "platform": platform}

    def push_index(self, manifests, tag):
        return self._manifest({"manifests": manifests}, f"{OCI}.index.v1+json", tag)

    def pulls(self, what):
        """How often the product has been served a path that ends so."""
        lines = self.log.read_text().splitlines()
        return sum(f'{what} HTTP/1.1" 200' in line and '"erlmcp.beam"' in line for line in lines)

    def stored(self, data):
        """The file in which the registry keeps this blob."""
        return next(self.directory.glob(f"data/**/blobs/sha256/*/{hashlib.sha256(data).hexdigest()}/data"))

    def settings(self):
        tls = {"certificate": f"{self.directory}/server.pem", "key": f"{self.directory}/server.key"}
        storage = {"filesystem": {"rootdirectory": f"{self.directory}/data"}}
        settings = {"version": "0.1", "storage": storage, "http": {"addr": self.address, "tls": tls}}
        if self.auth == "basic":
            hashed = sh("perl", "-e", "print crypt($ARGV[0], '$2y$04$' . '.' x 22)", PASSWORD)
            (self.directory / "htpasswd").write_text(f"{USER}:{hashed}\n")
            settings["auth"] = {"htpasswd": {"realm": "test", "path": f"{self.directory}/htpasswd"}}
        elif self.auth:
            issuer = {"realm": f"{self.tokens.url}/token", "service": "test", "issuer": "test"}
            settings["auth"] = {"token": {**issuer, "rootcertbundle": self.ca}}
        return settings

    def _manifest(self, document, kind, tag):
        data = json.dumps({"schemaVersion": 2, "mediaType": kind, **document}).encode()
        descriptor = _descriptor(data, kind)
        self._send("PUT", f"manifests/{tag or descriptor['digest']}", data, kind)
        return descriptor

    def _blob(self, data, kind):
        descriptor = _descriptor(data, kind)
        upload = self._send("POST", "blobs/uploads/").headers["Location"]
        self._send("PUT", f"{upload}&digest={descriptor['digest']}", data)
        return descriptor

    def _send(self, method, path, data=b"", kind="application/octet-stream"):
        url = urllib.parse.urljoin(f"https://{self.address}/v2/{REPOSITORY}/", path)
        authorization = _basic() if self.auth == "basic" else f"Bearer {self._token(['pull', 'push'])}"
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Content-Type": kind, "Authorization": authorization}
            reply = session.request(method, url, data=data, headers=headers, verify=self.ca)
        assert reply.ok, reply.text
        return reply

    def _issue(self, request):
        """With auth="public" anybody may pull, as from Docker Hub."""
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(request.path).query)
        asked = query == {"service": ["test"], "scope": [f"repository:{REPOSITORY}:pull"]}
        allowed = asked and (self.auth == "public" or request.headers.get("Authorization") == _basic())
        request.reply(200, json.dumps({"token": self._token(["pull"] if allowed else [])}).encode())

    def _token(self, actions):
        key = serialization.load_pem_private_key((self.directory / "server.key").read_bytes(), None)
        certificate = x509.load_pem_x509_certificate((self.directory / "server.pem").read_bytes())
        chain = [base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()]
        access = [{"type": "repository", "name": REPOSITORY, "actions": actions}]
        claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 300, "access": access}
        signed = b".".join(_base64(json.dumps(part).encode()) for part in ({"alg": "ES256", "x5c": chain}, claims))
        numbers = utils.decode_dss_signature(key.sign(signed, ec.ECDSA(hashes.SHA256())))
        return (signed + b"." + _base64(b"".join(number.to_bytes(32, "big") for number in numbers))).decode()


@contextlib.contextmanager
def running(directory, auth=None):
    """`auth` is None, "basic", "token" or "public"."""
    need("docker-registry", "perl")
    directory = directory / "registry"
    with Server(directory) as tokens:
        registry = Registry(directory, tokens, auth)
        (directory / "config.yml").write_text(yaml.safe_dump(registry.settings()))
        argv = ["docker-registry", "serve", directory / "config.yml"]
        with (
            registry.log.open("w") as log,
            subprocess.Popen(argv, stdout=log, stderr=log, env={"PATH": "/usr/bin"}) as server,
        ):
            try:
                until(lambda: "listening on" in registry.log.read_text())
                yield registry
            finally:
                server.kill()


def _descriptor(data, kind):
    return {"mediaType": kind, "size": len(data), "digest": f"sha256:{hashlib.sha256(data).hexdigest()}"}


def _basic():
    return "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def _base64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class StandIn:
    """Serves a repository from a test's HTTPS server, and lists its tags as a registry that we cannot run does.

    `tags` gives the architectures of each tag. Its manifests are real, and name no layers.
    """

    def __init__(self, server, repository, tags):
        self.server, self.repository, self.tags = server, repository, tags
        self.name = f"127.0.0.1:{server.server_port}/{repository}"
        manifest = json.dumps({"schemaVersion": 2, "layers": []}).encode()
        image = self._serve(manifest, f"{OCI}.manifest.v1+json")
        for tag, architectures in tags.items():
            entries = [{**image, "platform": {"os": "linux", "architecture": name}} for name in architectures]
            index = json.dumps({"schemaVersion": 2, "manifests": entries}).encode()
            self._serve(index, f"{OCI}.index.v1+json", tag)

    def list_as(self, product, page_size=1000):
        """Answer tags/list as "zot" or "distribution" does. Both sort the tags, and send a relative Link.

        From ListTags in project-zot/zot, pkg/api/routes.go: a `last` that is no tag gets 404. From GetTags in
        distribution/distribution 3.0.0, registry/handlers/tags.go: the list begins one past the place where `last` is
        or would be. Later releases of Distribution cut `n` down to a limit, here `page_size`.
        """
        tags, path = sorted(self.tags), f"/v2/{self.repository}/tags/list"

        def route(request):
            query = _query_of(request)
            if product == "zot" and query.get("last", tags[0]) not in tags:
                return request.reply(404)
            rest = tags[bisect.bisect_left(tags, query["last"]) + 1 :] if "last" in query else tags
            page = rest[: min(int(query["n"]), page_size)]
            link = {"Link": f'<{path}?n={len(page)}&last={page[-1]}>; rel="next"'} if page != rest else {}
            return request.reply(200, json.dumps({"name": self.repository, "tags": page}).encode(), link)

        self.server.routes[path] = route

    def list_as_hex(self, path, building=()):
        """Answer as Hex's index does. `building` are tags that only the repositories of single architectures have yet.

        From hexpm/bob: public_api_controller.ex has the fields, and docker_tag_search_query in lib/bob/artifacts.ex the
        filters. `repo` and `tag` match a prefix, and a page has 100 rows.
        """
        rows = [{"repo": self.repository, "tag": tag, "archs": archs} for tag, archs in self.tags.items()]
        rows += [{"repo": f"{self.repository}-{one}", "tag": tag, "archs": [one]} for tag in building for one in BOTH]

        def route(request):
            query = _query_of(request)
            found = [row for row in rows if all(row[key].startswith(query.get(key, "")) for key in ("repo", "tag"))]
            found = [row for row in found if "arch" not in query or query["arch"] in row["archs"]]
            page = [{**row, "built_at": "2026-03-01T00:00:00Z"} for row in found[:100]]
            request.reply(200, json.dumps({"tags": page, "total": len(found), "offset": 0, "page_size": 100}).encode())

        self.server.routes[path] = route

    def _serve(self, data, kind, *names):
        descriptor = _descriptor(data, kind)
        for name in (descriptor["digest"], *names):
            self.server.routes[f"/v2/{self.repository}/manifests/{name}"] = data
        return descriptor


def _query_of(request):
    return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(request.path).query))
