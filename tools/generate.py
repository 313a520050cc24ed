"""Write the parts of the role and of the modules' documentation that have one source. With --check, only compare.

Such a part lies between the lines `# begin generated: NAME` and `# end generated`.
"""

from __future__ import annotations

import re
import sys
import textwrap
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from plugins.module_utils._otp.methods.registry import METHODS  # noqa: E402
from plugins.module_utils._otp.model.options import TABLE  # noqa: E402

REGION = re.compile(r"^( *)# begin generated: ([\w ]+)\n.*?^ *# end generated\n", re.MULTILINE | re.DOTALL)


class Indented(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: object) -> bool:
        return True


def dump(data: object, flow: bool | None = None) -> str:
    return yaml.dump(data, Dumper=Indented, sort_keys=False, width=100, default_flow_style=flow)


def returned(description: str, when: str, kind: str = "str") -> dict[str, str]:
    return {"description": description, "returned": when, "type": kind}


def role_option(name: str) -> dict[str, object]:
    spec: dict[str, object] = {**TABLE[name].spec}
    text = " ".join(TABLE[name].description).replace("O(build_", "O(otp_build_")
    spec["type"] = "str" if spec["type"] == "path" else "".join(str(spec["type"]))
    if spec["type"] == "list" and (choices := TABLE[name].spec.get("choices")):
        text += f" Any of {', '.join(f'V({choice})' for choice in choices)}."
        del spec["choices"]
    return {"description": text, **spec}


def parts() -> dict[str, str]:
    methods = {
        "description": f"Any of {', '.join(f'V({name})' for name in METHODS)}, to try in order. An unavailable one is "
        "skipped; a bad checksum, signature or build fails the host. Without V(cache), and with no lock file or "
        "builders, builds are neither shared nor published.",
        "type": "list",
        "elements": "str",
        "default": ["cache", "prebuilt", "package", "image", "source"],
    }
    install = {
        "version": returned("The exact version.", "success"),
        "path": returned("The published path, C(<home>/otp-<version>). C(bin/erl) is below it.", "success"),
        "tree": returned("The directory in the store that holds the files.", "when there is one"),
        "method": returned(f"How the tree was made. One of {', '.join(METHODS)}.", "when there is a tree"),
        "digest": returned("The C(sha256:<hex>) of its files, which is the same in any home.", "when there is a tree"),
    }
    job = {
        "running": returned("Whether the work goes on, after O(wait) ran out.", "when there was work", "bool"),
        "job": returned("What to pass as O(job) to ask again.", "while running"),
        "progress": returned("The C(phase), and a short text in C(progress).", "while running", "dict"),
    }
    defaults = {f"otp_{name}": option.spec.get("default") for name, option in TABLE.items()}
    own = yaml.safe_load((ROOT / "roles/otp/meta/argument_specs.yml").read_text())["argument_specs"]["main"]["options"]
    return {
        "otp variables": "".join(f"{name}: {{type: raw, description: See the role otp.}}\n" for name in own),
        "methods": dump({"otp_methods": methods}),
        "build options": dump({f"otp_{name}": role_option(name) for name in TABLE}, flow=False),
        "build defaults": textwrap.indent(dump(defaults), "# "),
        "build arguments": "".join(f'{name}: "{{{{ __otp_compiler.request.{name} }}}}"\n' for name in TABLE),
        "install": dump(install, flow=False),
        "job": dump(job, flow=False),
    }


def main() -> str | None:
    texts, stale = parts(), []

    def region(found: re.Match[str]) -> str:
        return textwrap.indent(f"# begin generated: {found[2]}\n{texts[found[2]]}# end generated\n", found[1])

    for path in sorted([*ROOT.glob("plugins/modules/*.py"), *ROOT.glob("roles/**/*.yml")]):
        wanted = REGION.sub(region, path.read_text())
        if wanted != path.read_text():
            stale.append(str(path.relative_to(ROOT)))
            if "--check" not in sys.argv:
                path.write_text(wanted)
    return f"Out of date: {', '.join(stale)}. Run: make docs" if stale and "--check" in sys.argv else None


if __name__ == "__main__":
    sys.exit(main())
