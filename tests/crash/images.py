"""A private container engine with images for disposable hosts. Its containers must be given no network."""

import contextlib
import hashlib
import io
import tarfile
from dataclasses import dataclass

import docker

from ..support import ROOT, need, sh
from ..support.systemd import debian_root, private_podman

SYSTEMD = "localhost/debian-systemd"  # Its apt offers one package: webd.
ROLES = ROOT / "tests/crash/roles"
OFFLINE = {"network_mode": "none"}
CONTROL = "Package: webd\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: listens on its sites' ports\n"
UNIT = "[Service]\nExecStart=/usr/sbin/webd\n[Install]\nWantedBy=multi-user.target\n"
PACKAGE = {
    "DEBIAN/control": CONTROL,
    "DEBIAN/postinst": "#!/bin/sh\nsystemctl enable --now webd\n",
    "etc/webd/sites/default": "80\n",
    "usr/lib/systemd/system/webd.service": UNIT,
    "usr/sbin/webd": (
        "#!/usr/bin/python3\nimport pathlib, signal, socket\n"
        "sites = pathlib.Path('/etc/webd/sites').iterdir()\n"
        "servers = [socket.create_server(('', int(site.read_text()))) for site in sites]\nsignal.pause()\n"
    ),
    **{f"usr/share/webd/page{number}": f"{number}\n" for number in range(300)},
}


@dataclass
class Engine:
    url: str
    api: docker.APIClient

    def containers(self):
        return self.api.containers(all=True)

    def without(self, name, *paths):
        """The name of a new image that lacks these files."""
        config = self.api.create_host_config(**OFFLINE)
        container = self.api.create_container(SYSTEMD, ["rm", *paths], host_config=config)
        self.api.start(container)
        self.api.wait(container)
        return self.commit(container, f"localhost/{name}")

    def commit(self, container, image):
        self.api.commit(container["Id"], image, "latest")
        self.api.remove_container(container)
        return image


@contextlib.contextmanager
def engine_with_images(directory):
    need("dpkg-deb", root=True)
    with private_podman(directory / "podman") as podman:
        base = podman.import_root(debian_root(), "localhost/base")
        with podman.api() as url, docker.APIClient(url, version="auto", timeout=300) as api:
            engine = Engine(url, api)
            container = api.create_container(base, ["true"], host_config=api.create_host_config(**OFFLINE))
            api.put_archive(container, "/", _repository(directory))
            engine.commit(container, SYSTEMD)
            yield engine


def _repository(directory):
    """A tar archive with an apt repository, and the source that names it."""
    for name, text in PACKAGE.items():
        path = directory / "webd" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    sh("dpkg-deb", "--build", directory / "webd", directory / "webd.deb")
    package = (directory / "webd.deb").read_bytes()
    index = f"{CONTROL}Filename: ./webd.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    files = {
        "srv/repository/webd.deb": package,
        "srv/repository/Packages": index.encode(),
        "etc/apt/sources.list": b"deb [trusted=yes] file:/srv/repository ./\n",
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()
