"""A real S3 server on loopback: SeaweedFS, which checks signatures as S3 does."""

import contextlib
import json
import os
import socket
import subprocess
from dataclasses import dataclass

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from ..support import need, sh, until
from ..support.ansible import ONLINE
from ..support.https import certificates
from ..support.otp import kept

KEY_ID, SECRET = "test-key-id", "test-secret-that-no-host-may-see"
# With these, boto3 looks nowhere else for credentials.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY_ID,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "no_proxy": "127.0.0.1",
}
BUCKET = "builds"


@dataclass
class S3:
    url: str
    plain_url: str
    ca: str
    client: object

    def get(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def put(self, key, data):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=data)

    def delete(self, key):
        self.client.delete_object(Bucket=BUCKET, Key=key)

    def keys(self, prefix):
        return sorted(
            row["Key"] for row in self.client.list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])
        )


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _unused in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@contextlib.contextmanager
def s3_server(directory):
    need("micromamba")
    install = ["micromamba", "create", "-q", "-y", "-c", "conda-forge", "seaweedfs", "-p"]
    weed = kept("seaweedfs", lambda into: sh(*install, into / "env", env={**os.environ, **ONLINE})) / "env/bin/weed"
    tls = certificates(directory / "tls")
    user = {"name": "test", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip([*names, "s3.port.https"], free_ports(9)))
    options = {
        **ports,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": directory,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
        "filer.localSocket": directory / "filer.sock",
        "s3": "true",
        "s3.localSocket": directory / "s3.sock",
        "s3.port.iceberg": 0,
        "s3.config": directory / "s3.json",
        "s3.cert.file": tls / "server.pem",
        "s3.key.file": tls / "server.key",
    }
    url, ca = f"https://127.0.0.1:{ports['s3.port.https']}", str(tls / "ca.pem")
    config = Config(request_checksum_calculation="when_required", retries={"total_max_attempts": 1}, proxies={})
    client = boto3.Session(KEY_ID, SECRET, region_name="us-east-1").client(
        "s3", endpoint_url=url, verify=ca, config=config
    )
    server = S3(url, f"http://127.0.0.1:{ports['s3.port']}", ca, client)

    def ready():
        assert process.poll() is None, (directory / "log").read_text()[-2000:]
        with contextlib.suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=BUCKET)
        with contextlib.suppress(BotoCoreError, ClientError):
            server.put("ready", b"yes")
            return True

    argv = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
    with (directory / "log").open("w") as log, subprocess.Popen(argv, cwd=directory, stdout=log, stderr=log) as process:
        try:
            until(ready, 180)
            yield server
        finally:
            process.kill()
