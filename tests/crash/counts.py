"""The table in docs/contributing/crash-sweeps.md.

Each full sweep notes its trials, and `make crash` ends by running this.
"""

import json
import os
import re

from ..support import ROOT, WORK

NOTES = WORK / "sweep-counts"
FAULTS = ["kill", "kill_worker", "error", "power"]


def note(points, operation, report):
    if os.environ.get("CRASH_POINTS") == "all":
        NOTES.mkdir(exist_ok=True)
        trials = sum(1 for outcome in report.outcomes if outcome.point.number)
        name = f"{points} {operation} {report.fault}"
        (NOTES / name).write_text(json.dumps([points, operation.replace("_", " "), report.fault, trials]))


def write():
    rows = {}
    for points, operation, fault, trials in (json.loads(path.read_text()) for path in sorted(NOTES.iterdir())):
        rows.setdefault((points, operation), {})[fault] = trials
    lines = ["Trials with a crash, all of which passed:", ""]
    lines += ["| Points | Operation | " + " | ".join(f"`{fault}`" for fault in FAULTS) + " |", "|---|---|" + "--:|" * 4]
    for names, counts in rows.items():
        lines.append("| " + " | ".join([*names, *(str(counts.get(fault, "")) for fault in FAULTS)]) + " |")
    page = ROOT / "docs/contributing/crash-sweeps.md"
    table = "\n".join(lines)
    page.write_text(re.sub(r"(<!-- counts:.*?-->\n).*?(<!-- end -->)", rf"\1{table}\n\2", page.read_text(), flags=re.S))


if __name__ == "__main__":
    write()
