"""The ways to get a runtime, each with its summary. The options' choices and documentation are made from this table.

To add one, write its Method, and add a row here and in binaries.py.
"""

from __future__ import annotations

CACHE, SOURCE = "cache", "source"  # The fleet's plan has rules of its own for these two.
IMAGE = "image"  # The controller does most of its work.

METHODS = {
    CACHE: "An artifact at O(url) with O(checksum). M(erlmcp.beam.otp_artifact) finds one for you.",
    "prebuilt": "Hex's build for this Ubuntu release, or the EEF's for macOS.",
    "package": "The exact version from the host's apt or dnf repositories.",
    SOURCE: "A compile.",
    "conda": "conda-forge's build, through micromamba, mamba or conda. It has its own OpenSSL.",
    IMAGE: "The runtime of an OCI image, as a tar at O(url). The role makes it from C(otp_image).",
}
