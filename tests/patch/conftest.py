import re

import pytest

from ..audit.conftest import machine  # noqa: F401  # pylint: disable=unused-import
from ..audit.feeds import between, record, write
from ..audit.test_reports import OLDER_ONES
from ..rollout.conftest import builds, install  # noqa: F401  # pylint: disable=unused-import
from ..rollout.support import NEW

PATCH = "erlmcp.beam.patch"


def advisory(directory, fixed_in=NEW):
    """The variables of an audit that fails every OTP from 24 up to that one."""
    feed = write(directory / "feed", record("CVE-2030-0001", 9.8, between("24.0", fixed_in)))
    return {"otp_audit_sources": [feed], "otp_audit_ignore": OLDER_ONES}


def last_table(played):
    rows = re.split(r"^HOST +BEFORE +AFTER .*\n", played.output, flags=re.M)[-1].partition("\n\n")[0].splitlines()
    return {name: cells for name, *cells in (re.split(r"  +", row) for row in rows)}


@pytest.fixture
def service(machine, install):  # noqa: F811
    """service(node, version) starts it on a machine of its own, and returns the host's variables."""

    def start(node, version):
        host = machine(f"{node.directory.name}-machine")
        install(node.create().home, version, activate=True)
        host.run("sh", "-c", '"$0" restart >/dev/null 2>&1', node.control)
        return {**node.vars(), **host.vars()}

    return start
