"""A cache in S3, or in anything with its interface. Credentials are boto3's to find."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import io
import re
import typing as t
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host.http import avoid_system_proxy_settings
from ...module_utils._host.urls import redact, redact_text
from .._https import ca_file
from .layout import CacheEntry, pour, read_chunks, unavailable

_GCS_ENDPOINT = "https://storage.googleapis.com"
_URL_LIFE = 3600


class Bucket:
    def __init__(self, location: str, endpoint_url: str | None, ca_path: str | None) -> None:
        found = re.fullmatch(r"(s3|gs)://([\w.-]+)(?:/([^?]*))?", location, re.ASCII)
        if not found:
            raise BeamError(
                Code.INVALID_INPUT,
                f"{redact(location)} is not a bucket.",
                "Write s3://bucket/prefix, with no credentials in it.",
            )
        if endpoint_url and not re.fullmatch(r"https?://[^\s/@?]+(/[^\s?]*)?", endpoint_url):
            raise BeamError(
                Code.INVALID_INPUT,
                f"The endpoint {redact(endpoint_url)} is not valid.",
                "Write https://host:port, with no credentials.",
            )
        self._location, self._bucket = location, found[2]
        self._prefix = "".join(f"{part}/" for part in (found[3] or "").split("/") if part)
        self._is_gcs = found[1] == "gs"
        self._endpoint = endpoint_url or (_GCS_ENDPOINT if self._is_gcs else None)
        self._ca_path = ca_file(ca_path)

    def copy(self, name: str, stream: t.BinaryIO, limit: int) -> bool:
        with self._talking():
            try:
                reply = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            except self._client.exceptions.NoSuchKey:
                return False
            with contextlib.closing(reply["Body"]) as body:
                pour(read_chunks(body), stream, limit)
        return True

    def url(self, name: str) -> str | None:
        with self._talking():
            where = {"Bucket": self._bucket, "Key": self._prefix + name}
            url = self._signing_client().generate_presigned_url("get_object", where, ExpiresIn=_URL_LIFE)
        return url if url.startswith("https://") else None

    def publish(self, entry: CacheEntry, file: Path, envelope: bytes) -> None:
        with file.open("rb") as stream:
            self._put(entry.artifact_name, stream, "application/gzip")
        self._put(entry.manifest_name, io.BytesIO(envelope), "application/json")

    def _put(self, name: str, stream: t.BinaryIO, kind: str) -> None:
        """One PUT is atomic, and unlike a multipart upload leaves nothing behind when it is cut off."""
        digest = hashlib.md5(usedforsecurity=False)
        for chunk in read_chunks(stream):
            digest.update(chunk)
        stream.seek(0)
        with self._talking():
            self._client.put_object(
                Bucket=self._bucket,
                Key=self._prefix + name,
                Body=stream,
                ContentType=kind,
                ContentMD5=base64.b64encode(digest.digest()).decode(),
            )

    @functools.cached_property
    def _client(self) -> t.Any:
        return self._connect("auto" if self._is_gcs else None)

    def _signing_client(self) -> t.Any:
        """By default boto3 presigns for Amazon's global host, which the newer regions refuse."""
        from botocore.exceptions import BotoCoreError, ClientError

        if not self._client.meta.endpoint_url.endswith(".amazonaws.com"):
            return self._client
        try:
            headers = self._client.head_bucket(Bucket=self._bucket)["ResponseMetadata"]["HTTPHeaders"]
        except (BotoCoreError, ClientError):
            headers = {}
        region = headers.get("x-amz-bucket-region") or self._client.meta.region_name
        return self._connect(region, s3={"addressing_style": "virtual"})

    def _connect(self, region: str | None, **settings: object) -> t.Any:
        avoid_system_proxy_settings()
        import boto3
        from botocore.config import Config

        # From 1.36 on, boto3 adds CRC trailers unless told not to, and GCS and older S3 look-alikes refuse them.
        checksums = {"request_checksum_calculation", "response_checksum_validation"} & set(Config.OPTION_DEFAULTS)
        config = Config(
            signature_version="s3v4",
            connect_timeout=5,
            read_timeout=15,
            retries={"mode": "standard", "total_max_attempts": 2},
            **dict.fromkeys(checksums, "when_required"),
            **settings,
        )
        return boto3.Session().client("s3", region, endpoint_url=self._endpoint, verify=self._ca_path, config=config)

    @contextlib.contextmanager
    def _talking(self) -> t.Iterator[None]:
        try:
            from boto3.exceptions import Boto3Error
            from botocore.exceptions import BotoCoreError, ClientError
            from urllib3.exceptions import HTTPError
        except ImportError:
            raise unavailable(self._location, "The controller's Python lacks boto3. Run: pip install boto3") from None
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            remedy = "Check the bucket's name, the endpoint and the credentials."
            if code in ("AccessDenied", "403"):
                remedy = (
                    "Grant s3:GetObject and s3:ListBucket (without it a miss is denied), and s3:PutObject to publish."
                )
            raise unavailable(self._location, f"It answered {code}. {remedy}") from None
        except (Boto3Error, BotoCoreError, HTTPError, ValueError) as error:
            cause = f"{redact_text(str(error)).rstrip('.')}. Check the endpoint, the network and the credentials."
            raise unavailable(self._location, cause) from None
