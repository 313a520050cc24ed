"""Handlers that a release left pending. The entries of 1.1.0 have only the names of the play and the host."""

import tarfile
from pathlib import Path

import pytest

from ..handlers.support import Site
from .record_handlers import HOSTS


@pytest.mark.parametrize("release", ["1.1.0", "2.0.0"])
def test_the_entries_resume_in_their_own_plays(play, directory, release):
    with tarfile.open(Path(__file__).parent / release / "handlers.tar.gz") as archive:
        archive.extractall(directory)
    site = Site(play, directory)
    assert site.owed() == ["restart", "restart", "restart", "topic"]
    ran = site.run(release=7, hosts=HOSTS, env={"ERLMCP_HANDLER_PROJECT": directory})
    assert ran[:3] == ["web@web1", "web listener@web1", "cache@web2"]
    if release == "1.1.0":  # Either of two plays of one name may have written the last entry, so it is kept.
        assert not ran[3:] and site.owed() == ["restart"] and "web3 still owes the handlers restart" in site.output
    else:
        assert ran[3:] == ["other twin@web3"] and not site.owed()
