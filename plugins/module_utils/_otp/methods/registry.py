"""The ways to get a runtime, each with its summary. The options' choices and documentation are made from this table.

To add one, write its Method, and add a row here and in the module otp_unpack.
"""

from __future__ import annotations

CACHE, SOURCE = "cache", "source"  # The fleet's plan has rules of its own for these two.
IMAGE = "image"  # The controller does most of its work.
PREBUILT, PACKAGE, CONDA = "prebuilt", "package", "conda"
MOVABLE = (PREBUILT, PACKAGE, IMAGE)  # The binaries that work under another path, and so can be artifacts.

METHODS = {
    CACHE: "An artifact at O(url) with O(checksum). M(erlmcp.beam.otp_artifact) finds one for you.",
    PREBUILT: "Hex's build for this Ubuntu release, or the EEF's for macOS.",
    PACKAGE: "The exact version from the host's apt or dnf repositories.",
    SOURCE: "A compile.",
    CONDA: "conda-forge's build, through micromamba, mamba or conda. It has its own OpenSSL.",
    IMAGE: "The runtime of an OCI image, as a tar at O(url). The role pulls the image and makes it.",
}
