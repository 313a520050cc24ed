"""Measure the time to a verified OTP. A ratio needs the cases of both its sides in one invocation."""

import argparse
import json
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import yaml

from tests.support import COLLECTIONS, ROOT, sh
from tests.support.otp import Source, real_source, stub_source

sys.path.insert(0, str(COLLECTIONS))

from tests.support.release import release_archive

from . import audit, background, builds, crash_test, fleet, plays, relink, report, upkeep
from .bench import Bench, machine

CASES = {
    case.__name__: case
    for case in (
        *(builds.cold, plays.noop, plays.cached, plays.noop_ssh, builds.kerl, builds.same, builds.next_patch),
        *(builds.tag, builds.tag_kerl, builds.tag_kerl_tuned, builds.tag_server, builds.tag_fleet),
        *(builds.tag_ccache, builds.tag_rebuild, background.tools, background.deliveries),
        *(audit.audit_ssh, audit.packages, audit.scale),
        *(upkeep.locked, upkeep.downloads, upkeep.outage, upkeep.killed_turn),
        *(fleet.patch_three, fleet.rollout_scale, crash_test.crash_test, relink.relink),
    )
}


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all), or report to only redraw")
    parser.add_argument("--kerl", default="", help="a kerl script; without one, the baseline is configure and make")
    parser.add_argument("--rounds", type=int, default=5, help="how often to repeat the cases that take seconds")
    parser.add_argument("--stub", action="store_true", help="try the cases on a stub source, and publish nothing")
    # Not in the checkout: the build's user must be able to enter it.
    parser.add_argument("--directory", type=Path, default=Path(tempfile.gettempdir(), "erlmcp-bench"))
    args = parser.parse_args()
    if unknown := set(args.cases) - {*CASES, "report"}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    directory = args.directory.resolve() / ("stub" if args.stub else "real")
    directory.mkdir(parents=True, exist_ok=True)
    record = directory / "results.json" if args.stub else ROOT / "benchmarks/speed/results.json"
    runs = json.loads(record.read_text()) if record.exists() else []
    if args.cases != ["report"]:
        source = _stub(directory) if args.stub else real_source()
        release = (lambda: source) if args.stub else release_archive
        bench = Bench(directory, source, release, args.kerl and str(Path(args.kerl).resolve()), args.rounds)
        # The machine's speed drifts, so each invocation has a record of its own. The newest comes first.
        run = {"setup": _setup(bench), "figures": {}}
        runs = [run, *(earlier for earlier in runs if earlier["setup"] == run["setup"])]  # The page has one set-up.
        for name in args.cases or CASES:
            figures = {key: round(x, 3) if isinstance(x, float) else x for key, x in CASES[name](bench).items()}
            print(name, figures, flush=True)
            run["figures"].update(figures)
            record.write_text(json.dumps(report.shown(runs), indent=2) + "\n")
        print(report.against_targets(run))
    if not args.stub:
        report.write(runs)


def _stub(directory):
    """Made once, since the cache knows a source by its checksum."""
    if not any(directory.glob("source-*")):
        files = dict(zip(builds.PATCHED, ("#include <a.h>\n", "-export([]).\n")))
        stub_source(directory, "25.2.3", label="$(cat OTP_VERSION)", files=files)  # next_patch changes that file.
    return Source("25.2.3", next(directory.glob("source-*/*")))


def _setup(bench):
    kerl = bench.kerl and sh(bench.kerl, "version", env={"PATH": "/usr/bin:/bin", "HOME": str(bench.directory)}).strip()
    return {
        "collection": yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"],
        "source": bench.source.version,
        "machine": machine(),
        "ansible": f"ansible-core {version('ansible-core')}",
        "baseline": f"kerl {kerl}" if kerl else "configure and make",
    }


main()
