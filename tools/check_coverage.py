"""Run a command, such as `make test`, and fail unless it covered enough of the lines in plugins/.

Every process of this Python is measured: pytest, ansible-playbook with its forks, modules, and their jobs.
One that is killed, or that runs on another Python, adds nothing.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import coverage

ROOT = Path(__file__).resolve().parents[1]
PLUGINS = ROOT / "plugins"
CONFIG = ROOT / "tools/coverage.ini"
KEPT = ROOT / ".work/coverage.data"
EACH_FILE, CORE = 80, 90
CORE_FILES = (
    "module_utils/_sessions/*",
    "module_utils/_events/*",
    "module_utils/_host/holds.py",
    "modules/session_*",
    "modules/notification*",
)


def measure(command: list[str]) -> int:
    with tempfile.TemporaryDirectory(prefix="coverage-") as directory:
        os.chmod(directory, 0o1777)  # Builds run as another user.
        env = {**os.environ, "COVERAGE_PROCESS_START": str(CONFIG), "COVERAGE_FILE": f"{directory}/data"}
        env["ANSIBLE_WORKER_SHUTDOWN_POLL_COUNT"] = "300"  # Or a play's last worker is ended before it has saved.
        code = subprocess.run(command, env=env, check=False).returncode
        KEPT.unlink(missing_ok=True)
        combined = coverage.Coverage(str(KEPT), data_suffix=False, config_file=str(CONFIG))
        combined.combine([str(path) for path in Path(directory).glob("data.*") if not path.name.endswith("-journal")])
        combined.save()
    return code


def shortfalls() -> list[str]:
    data = coverage.Coverage(str(KEPT), data_suffix=False, config_file=str(CONFIG))
    data.load()
    found, core_total, core_missed = [], 0, 0
    # A documentation fragment is one string, which only ansible-doc reads.
    for path in sorted(set(PLUGINS.rglob("*.py")) - set(PLUGINS.glob("doc_fragments/*"))):
        _name, statements, _excluded, missed, ranges = data.analysis2(str(path))
        if not statements:
            continue
        percent = 100 - 100 * len(missed) / len(statements)
        print(f"{percent:5.1f}%  {path.relative_to(ROOT)}  {ranges}".rstrip())
        if percent < EACH_FILE:
            found.append(f"{path.relative_to(ROOT)} has {percent:.1f}%, under {EACH_FILE}%")
        if any(map(path.match, CORE_FILES)):
            core_total, core_missed = core_total + len(statements), core_missed + len(missed)
    percent = 100 - 100 * core_missed / core_total
    print(f"{percent:5.1f}%  sessions and events together")
    return [*found, f"sessions and events have {percent:.1f}%, under {CORE}%"] if percent < CORE else found


def main(command: list[str]) -> int | str:
    """With no command, judge the last run again."""
    os.environ["COVERED_DIRECTORY"] = str(PLUGINS)
    if command and (code := measure(command)):
        return code
    return "\n".join(shortfalls()) or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
