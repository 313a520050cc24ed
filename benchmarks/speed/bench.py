"""What the cases share: a working directory that outlives a run, the source, and timed playbooks."""

import contextlib
import functools
import os
import resource
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import sh
from tests.support.ansible import Playbooks

INSTALL = "erlmcp.beam.install"
PING = [{"tasks": [{"ansible.builtin.ping": None}]}]
FORKS = ("--forks", "20")


class Bench:
    def __init__(self, directory, source, release, kerl, rounds):
        """`source` is a tag archive, and `release` a function that gives the release archive of the same version."""
        self.directory, self.source, self.kerl, self.rounds = directory, source, kerl, rounds
        self.release = functools.cache(release)
        self.play = Playbooks(directory)
        self.cores = len(os.sched_getaffinity(0))

    def fresh(self, name):
        """An empty directory, with the removal's own writes out of the way."""
        shutil.rmtree(self.directory / name, ignore_errors=True)
        (self.directory / name).mkdir()
        os.sync()
        return self.directory / name

    def made_by(self, case, path):
        if not (self.directory / path).exists():
            raise SystemExit(f"Run the case {case} first.")
        return self.directory / path

    def vars(self, home, cache="cache", source=None, **more):
        places = {"otp_home": home, "otp_artifact_cache": self.directory / cache}
        return (source or self.release()).vars(**{**places, "otp_methods": ["cache", "source"], **more})

    def path_without_ccache(self):
        directory = self.directory / "path"
        if not directory.exists():
            directory.mkdir()
            for entry in (entry for place in os.defpath.split(":") for entry in os.scandir(place)):
                with contextlib.suppress(FileExistsError):
                    (directory / entry.name).symlink_to(entry.path)
            (directory / "ccache").unlink(missing_ok=True)
        return str(directory)

    def build(self, source, home, cache, hosts=None, ccache=False, **more):
        """The seconds that the role takes where it has to compile."""
        environment = {} if ccache else {"PATH": self.path_without_ccache()}
        play = [{"roles": ["erlmcp.beam.otp"], "environment": environment}]
        self.fresh(cache)
        return timed(lambda: self.play(play, *FORKS, vars=self.vars(home, cache, source, **more), hosts=hosts))

    def in_turn(self, **actions):
        """The median of each action's seconds. They take turns, so that noise falls on all; round one only warms."""
        rounds = [{name: action() for name, action in actions.items()} for _round in range(self.rounds + 1)]
        return {name: statistics.median(one[name] for one in rounds[1:]) for name in actions}


def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def with_controller_cost(play, *args, **options):
    """Run a playbook. Returns it, its seconds, and the peak megabytes of the ansible-playbook process."""
    began, peak = time.monotonic(), 0
    process = play.start(*args, **options)
    with ThreadPoolExecutor() as pool:
        played = pool.submit(play.result, process)
        while not played.done():
            with contextlib.suppress(OSError, IndexError):
                peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
            time.sleep(0.05)
    assert played.result().code == 0, played.result().output
    return played.result(), time.monotonic() - began, peak


def machine():
    cpu = next(
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith(("model name", "CPU"))
    )
    memory = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize() / 2**30
    system = sh("sh", "-c", '. /etc/os-release; echo "$PRETTY_NAME"').strip()
    tools = f"gcc {sh('gcc', '-dumpfullversion').strip()}"
    return (
        f"{len(os.sched_getaffinity(0))} cores of {cpu.partition(':')[2].strip()}, {memory:.0f} GB, {system}, {tools}"
    )
