"""Write docs/reference/ from what ansible-doc says. With --check, fail if it is out of date."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import typing as t
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
DIRECTORY = ROOT / "docs/reference"
HEADER = "<!-- Written by `make docs` from the plugin's own documentation. Do not edit. -->\n"
KINDS = ("module", "lookup", "test", "callback")
# Each heading of the role's page, with the variable that begins it in meta/argument_specs.yml.
ROLE_TOPICS = {
    "otp_version": "What to install",
    "otp_home": "Where, and how it is activated",
    "otp_install_dependencies": "System packages and verification",
    "otp_source_url": "Sources and downloads",
    "otp_build_flags": "Compiling",
    "otp_builders": "Sharing builds",
    "otp_rebar3_version": "Elixir and rebar3",
}
RESULT = """## Result

| Key of `otp_result` | Value |
|---|---|
| `version` | The exact version |
| `path` | `<home>/otp-<version>`, with `bin/erl` below it |
| `tree` | The directory in the store that `path` points at |
| `method` | How it was obtained |
| `digest` | The `sha256:<hex>` of its files |
| `status` | `installed`; `not_installed` after `absent`, or if `--check` finds work; `failed`, with `error`, `msg` |
| `changed` | Whether this run changed anything |
"""
# The pages that are written by hand, and not from ansible-doc.
WRITTEN = {
    "playbooks": "Every playbook, and its variables",
    "environment": "Environment variables",
    "reports": "The tables, JSON and metrics of the audit and of status",
    "provided-package": "What apt and dnf are told",
    "events": "Every event, and its data",
    "crash-test": "The faults, options and results of a crash test",
}
# The index's headings, each with a pattern for the names of its pages. The first that matches counts.
TOPICS = {
    "Playbooks and roles": "playbooks|environment|role.*",
    "Auditing": "reports|otp_info|otp_advisories",
    "Installing, step by step": "otp_.*|provided-package",
    "Sessions": "session_.*",
    "Notifications": "notification.*|events",
    "Crash tests and durable handlers": ".*",
}


def ansible_doc(*args: str) -> dict[str, t.Any]:
    done = subprocess.run(["ansible-doc", "--json", *args], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return t.cast("dict[str, t.Any]", json.loads(done.stdout))


def prose(text: str | list[str]) -> str:
    text = text if isinstance(text, str) else " ".join(text)
    text = re.sub(r"\b(?:RV|[OVCEMP])\(((?:[^()]|\(\))*)\)", r"`\1`", text)
    return re.sub(r"\b[UI]\(([^()]*)\)", r"\1", text).replace("|", "\\|")


def table(heading: str, entries: dict[str, t.Any], column: str) -> list[str]:
    rows = [f"## {heading}\n", f"| Name | Type | {column.title()} | Meaning |", "|---|---|---|---|"]
    return [*rows, *table_rows(entries, column), ""] if entries else []


def table_rows(entries: dict[str, t.Any], column: str, parent: str = "") -> t.Iterator[str]:
    for name, entry in entries.items():
        meaning, choices = prose(entry.get("description", "")), entry.get("choices")
        if isinstance(choices, dict):
            meaning += "".join(f"<br>`{choice}`: {prose(text)}" for choice, text in choices.items())
        elif choices:
            meaning += f" Choices: {', '.join(f'`{choice}`' for choice in choices)}."
        value = entry.get(column)
        if column == "default":
            value = "required" if entry.get("required") else "" if value is None else f"`{json.dumps(value)}`"
        elif value:
            value = prose(value)
        yield f"| `{parent}{name}` | {entry.get('type', '')} | {value or ''} | {meaning} |"
        yield from table_rows(entry.get("suboptions") or entry.get("contains") or {}, column, f"{parent}{name}.")


def by_topic(options: dict[str, t.Any], headings: dict[str, str]) -> dict[str, dict[str, t.Any]]:
    topics: dict[str, dict[str, t.Any]] = {}
    heading = "Options"
    for name, option in options.items():
        heading = headings.get(name, heading)
        topics.setdefault(heading, {})[name] = option
    return topics


def index(rows: dict[str, str]) -> str:
    """`rows` has each page's row, by its file's stem."""
    lines, left = [HEADER, "# Reference"], dict(rows)
    for heading, pattern in TOPICS.items():
        lines += [f"\n## {heading}\n", "| Name | Kind | Purpose |", "|---|---|---|"]
        lines += [left.pop(stem) for stem in list(left) if re.fullmatch(pattern, stem)]
    return "\n".join(lines) + "\n"


def page(name: str, doc: dict[str, t.Any], examples: str | None = None, returns: dict[str, t.Any] | None = None) -> str:
    lines = [HEADER, f"# {name}\n", f"{prose(doc['short_description'])}. {prose(doc.get('description', []))}\n"]
    for heading, options in by_topic(doc.get("options") or {}, ROLE_TOPICS if name.endswith(".otp") else {}).items():
        lines += table(heading, options, "default")
    lines += [f"{prose(note)}\n" for note in doc.get("notes", ())]
    lines += ["## Examples\n", f"```yaml\n{examples.strip()}\n```\n"] if examples else []
    return "\n".join([*lines, *table("Return values", returns or {}, "returned")])


def pages() -> dict[str, str]:
    made = {}
    rows = {stem: f"| [{stem}]({stem}.md) | page | {purpose} |" for stem, purpose in WRITTEN.items()}
    for specs in sorted(ROOT.glob("roles/*/meta/argument_specs.yml")):
        short = specs.parents[1].name
        stem = "role" if short == "otp" else f"role_{short}"
        role = yaml.safe_load(specs.read_text())["argument_specs"]["main"]  # ansible-doc would sort the variables.
        role["options"] = {
            name: option for name, option in role["options"].items() if option["description"] != "See the role otp."
        }
        made[f"{stem}.md"] = page(f"The role erlmcp.beam.{short}", role) + (f"\n{RESULT}" if short == "otp" else "")
        rows[stem] = f"| [{short}]({stem}.md) | role | {role['short_description']} |"
    for kind in KINDS:
        names = [name for name in ansible_doc("-t", kind, "-l", "erlmcp.beam") if "._" not in name]
        for name, plugin in sorted(ansible_doc("-t", kind, *names).items()):
            short = name.rpartition(".")[2]
            made[f"{short}.md"] = page(name, plugin["doc"], plugin["examples"], plugin["return"])
            rows[short] = f"| [{short}]({short}.md) | {kind} | {prose(plugin['doc']['short_description'])} |"
    return {**made, "README.md": index(rows)}


def main() -> str | None:
    wanted = pages()
    found = {path.name: path.read_text() for path in DIRECTORY.glob("*.md") if path.stem not in WRITTEN}
    stale = sorted(name for name in {*wanted, *found} if wanted.get(name) != found.get(name))
    if "--check" in sys.argv:
        return f"docs/reference is out of date ({', '.join(stale)}). Run: make docs" if stale else None
    DIRECTORY.mkdir(exist_ok=True)
    for name in stale:
        if name in wanted:
            (DIRECTORY / name).write_text(wanted[name])
        else:
            (DIRECTORY / name).unlink()
    return None


if __name__ == "__main__":
    sys.exit(main())
