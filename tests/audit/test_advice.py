"""The commands that the audit advises do what it says."""

import re
import shlex

import pytest

from ..adoption.chat import OURS, chat_hosts
from ..rollout.conftest import builds, install  # noqa: F401  # pylint: disable=unused-import
from ..rollout.support import NEW, OLD, prebuilt
from .feeds import between, record, write
from .test_playbooks import AUDIT, GONE
from .test_reports import OLDER_ONES

pytestmark = pytest.mark.slow


def follow_the_advice(play, directory, hosts, source, exposed, fixed, *args):
    """Run the audit, the one command that it advises, and the audit again. Returns that command."""
    feed = write(directory / "feed", record("CVE-2030-0001", 9.8, between(exposed, fixed)))
    variables = {**prebuilt(source, fixed), "otp_audit_sources": feed, "otp_audit_ignore": OLDER_ONES}
    del variables["otp_version"]
    played = play.fails(AUDIT, *args, hosts=hosts, vars=variables)
    (command,) = re.findall(r"^  ansible-playbook -i \S+ (.*)", played.output, re.M)
    play(*shlex.split(command), hosts=hosts, vars=variables)
    play(AUDIT, *args, hosts=hosts, vars=variables)
    return command


def test_the_command_that_patches(machine, install, builds, play, directory):  # noqa: F811
    home = directory / "otp"
    install(home, OLD, activate=True)
    hosts = {"web 1": machine("web").vars(), "web": GONE, "1": GONE}
    command = follow_the_advice(play, directory, hosts, builds, OLD, NEW, "-e", f"otp_home={home}", "--limit", "web 1,")
    assert command == f"erlmcp.beam.patch -e otp_home={home} --limit 'web 1,'"


def test_the_command_that_takes_a_service_over(play, directory):
    with chat_hosts(directory, play)() as chat:
        chat.install()
        command = follow_the_advice(play, directory, chat.inventory, chat.builds, "27.0", OURS, "-b")
        assert "otp_rollout_adopt=true" in command
        chat.assert_adopted(OURS)
