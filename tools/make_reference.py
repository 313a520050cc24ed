"""Write docs/reference/ from what ansible-doc says. With --check, fail if it is out of date."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import typing as t
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DIRECTORY = ROOT / "docs/reference"
HEADER = "<!-- Written by `make docs` from the plugin's own documentation. Do not edit. -->\n"
KINDS = ("module", "lookup", "test", "callback")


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
    for name, entry in sorted(entries.items()):
        meaning, choices = prose(entry.get("description", "")), entry.get("choices")
        if isinstance(choices, dict):
            meaning += "".join(f"<br>`{choice}`: {prose(text)}" for choice, text in choices.items())
        elif choices:
            meaning += f" Choices: {', '.join(f'`{choice}`' for choice in choices)}."
        value = entry.get(column)
        if column == "default":
            value = "required" if entry.get("required") else "" if value is None else f"`{json.dumps(value)}`"
        yield f"| `{parent}{name}` | {entry.get('type', '')} | {value or ''} | {meaning} |"
        yield from table_rows(entry.get("suboptions") or entry.get("contains") or {}, column, f"{parent}{name}.")


def page(name: str, doc: dict[str, t.Any], examples: str | None = None, returns: dict[str, t.Any] | None = None) -> str:
    lines = [HEADER, f"# {name}\n", f"{prose(doc['short_description'])}. {prose(doc.get('description', []))}\n"]
    lines += table("Options", doc.get("options") or {}, "default")
    lines += [f"{prose(note)}\n" for note in doc.get("notes", ())]
    lines += ["## Examples\n", f"```yaml\n{examples.strip()}\n```\n"] if examples else []
    return "\n".join([*lines, *table("Return values", returns or {}, "returned")])


def pages() -> dict[str, str]:
    made = {}
    index = [HEADER, "# Reference\n", "| Name | Kind | Purpose |", "|---|---|---|"]
    for specs in sorted(ROOT.glob("roles/*/meta/argument_specs.yml")):
        short = specs.parents[1].name
        name, file = f"erlmcp.beam.{short}", "role.md" if short == "otp" else f"role_{short}.md"
        role = ansible_doc("-t", "role", name)[name]["entry_points"]["main"]
        made[file] = page(f"The role {name}", role)
        index.append(f"| [{short}]({file}) | role | {role['short_description']} |")
    for kind in KINDS:
        names = [name for name in ansible_doc("-t", kind, "-l", "erlmcp.beam") if "._" not in name]
        for name, plugin in sorted(ansible_doc("-t", kind, *names).items()):
            short = name.rpartition(".")[2]
            made[f"{short}.md"] = page(name, plugin["doc"], plugin["examples"], plugin["return"])
            index.append(f"| [{short}]({short}.md) | {kind} | {prose(plugin['doc']['short_description'])} |")
    return {**made, "README.md": "\n".join(index) + "\n"}


def main() -> str | None:
    wanted, found = pages(), {path.name: path.read_text() for path in DIRECTORY.glob("*.md")}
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
