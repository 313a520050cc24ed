"""Record a release's build with a patched header, as a tree and as an artifact. record.py runs this."""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from ..support import ansible
from ..support.otp import stub_source
from .stand_in import FILES, HEADER_PATCH, NO_COMPILER


def main(checkout, release):
    ansible.COLLECTIONS = checkout / ".work/collections"
    work = Path(tempfile.mkdtemp(prefix="erlmcp-golden-"))
    work.chmod(0o755)
    modules = ansible.Modules(work, work / "home")
    source = stub_source(work, "27.3", files=FILES)
    request = {"version": "27.3", "build_env": NO_COMPILER, "source_checksum": source.checksum}
    modules("otp_build", **request, src=source.path, patch_texts=[HEADER_PATCH])
    modules("otp_switch", version="27.3")
    modules("otp_artifact", state="packed", dest=work / "artifact.tar.gz", **request, patch_texts=[HEADER_PATCH])
    with tarfile.open(Path(__file__).parent / release / "patched.tar.gz", "w:gz") as archive:
        archive.add(source.path, "source.tar.gz")
        for name in ("home/store", "home/current", "home/otp-27.3", "artifact.tar.gz"):
            archive.add(work / name, name)
    shutil.rmtree(work)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
