"""A bucket as the role's cache, in a real S3 server."""

import json
import uuid

import pytest

from ..support.otp import running_version, stub_source
from .s3 import BUCKET, SECRET, free_ports

pytestmark = [pytest.mark.slow, pytest.mark.measured]
# Hosts here are local, and would inherit the controller's credentials.
PLAYS = [{"roles": ["erlmcp.beam.otp"], "environment": {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}}]


@pytest.mark.extended
def test_publish_hit_refusal_and_outage(s3, play, directory, output, new_key):
    key, prefix = new_key("key"), uuid.uuid4().hex
    source = stub_source(directory, make=f"echo >> {output}/builds")
    shared = source.vars(
        otp_methods=["cache", "source"],
        otp_artifact_cache=f"s3://{BUCKET}/{prefix}",
        otp_artifact_endpoint_url=s3.url,
        otp_artifact_trusted_keys=[f"{key}.pub"],
        otp_ca_path=s3.ca,
    )

    def install(run, home, *args, **more):
        return run(PLAYS, *args, vars={**shared, "otp_home": directory / home, **more}).output

    def builds():
        return len((output / "builds").read_text())

    install(play, "first", otp_artifact_signing_key=key)
    artifact, manifest = s3.keys(prefix)

    # The controller copies no file to this host, which must therefore pull for itself.
    said = install(play, "direct", "-vvv")
    assert running_version(directory / "direct/current") == "25.2.3" and builds() == 1
    assert not [line for line in said.splitlines() if " PUT " in line and line.endswith(".tar")]
    assert "X-Amz-Signature" not in said and SECRET not in said
    kept = [path for path in (directory / "direct").rglob("*") if path.is_file() and "/lib/" not in str(path)]
    assert not [path for path in kept if b"X-Amz-Signature" in path.read_bytes()]

    # This one does not trust the server's CA, so the controller brings it the artifact.
    said = install(play, "relayed", "-vvv", otp_ca_path=None, otp_controller_ca_path=s3.ca)
    assert running_version(directory / "relayed/current") == "25.2.3" and builds() == 1
    assert [line for line in said.splitlines() if " PUT " in line and line.endswith(".tar")]

    strangers = [f"{new_key('stranger')}.pub"]
    assert "no trusted key signed it" in install(play.fails, "refused", otp_artifact_trusted_keys=strangers)
    s3.put(artifact, s3.get(artifact)[::-1])
    said = install(play.fails, "refused", otp_methods=["cache"])
    assert json.loads(json.loads(s3.get(manifest))["manifest"])["sha256"] in said
    assert not (directory / "refused/current").exists() and builds() == 1

    said = install(play, "outage", otp_artifact_endpoint_url=f"https://127.0.0.1:{free_ports(1)[0]}")
    assert "[WARNING]: The build cache" in said
    assert running_version(directory / "outage/current") == "25.2.3" and builds() == 2
