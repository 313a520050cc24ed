"""Write the table of advisories that the collection ships, from the live feeds or from the given sources."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit import sources, table


def main() -> None:
    parser = argparse.ArgumentParser(prog="make advisories ARGS=", description=__doc__)
    parser.add_argument("sources", nargs="*", help="files, directories or https:// feeds (default: the live feeds)")
    parser.add_argument("--output", type=Path, default=table.PATH)
    args = parser.parse_args()
    try:
        gathered = sources.named(args.sources, None) if args.sources else sources.from_live(None)
    except BeamError as error:
        sys.exit(error.message)
    if not gathered.facts.releases:
        sys.exit("The sources have no otp_versions.table. Add one.")
    args.output.write_text(table.encode(gathered.facts))
    count = len({claim.id for claim in gathered.facts.claims})
    print(f"{args.output}: {count} advisories, {len(gathered.facts.releases)} releases")
    print(*gathered.warnings, *table.gaps(gathered.facts), sep="\n")


if __name__ == "__main__":
    main()
