"""Local hosts that report another distribution, release or OpenSSL than this machine has."""

import tempfile
from pathlib import Path

from . import HOST_PYTHON, need, sh
from .machine import script


def host_of(directory, distro, release, openssl=None):
    """Return the variables of a host whose modules see that distribution in /etc/os-release.

    `openssl` is a major and a minor number. A library with the name that is looked for first then reports them, and
    every other program still loads the real OpenSSL.
    """
    need("unshare", root=True)
    own = Path(tempfile.mkdtemp(prefix="platform-", dir=directory))
    own.chmod(0o755)
    (own / "os-release").write_text(f'ID="{distro}"\nVERSION_ID="{release}"\n')
    if openssl:
        need("cc")
        code = f"unsigned long OpenSSL_version_num(void) {{ return {openssl[0] << 28 | openssl[1] << 20}; }}"
        sh("cc", "-shared", "-x", "c", "-o", own / "libcrypto.so.4", "-", input=code)
    inside = f'mount --bind {own}/os-release /etc/os-release && LD_LIBRARY_PATH={own} exec {HOST_PYTHON} "$@"'
    python = script(own / "python", f"exec unshare -m sh -c '{inside}' sh \"$@\"")
    return {"ansible_connection": "local", "ansible_python_interpreter": python}
