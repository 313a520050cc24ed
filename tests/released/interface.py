"""What ansible-doc says that a collection offers, less the prose."""

import json

from ..support import sh


def describe(env):
    def doc(*args):
        return json.loads(sh("ansible-doc", "--json", *args, env=env, input=""))

    found = {}
    for name, role in doc("-t", "role", "erlmcp.beam.otp", "erlmcp.beam.otp_rollout").items():
        options = _flat(role["entry_points"]["main"]["options"])
        found[f"role {name.removeprefix('erlmcp.beam.')}"] = {"options": options, "returns": {}}
    for kind in ("module", "lookup", "test", "callback"):
        names = [name for name in doc("-t", kind, "-l", "erlmcp.beam") if "._" not in name]
        for name, plugin in doc("-t", kind, *names).items():
            found[f"{kind} {name}"] = {
                "options": _flat(plugin["doc"].get("options")),
                "returns": _flat(plugin["return"]),
            }
    return found


def _flat(entries, parent=""):
    """One line for each: its type, whether it is required, its default and its choices."""
    found = {}
    for name, entry in (entries or {}).items():
        facts = [entry.get("type"), bool(entry.get("required")), entry.get("default"), sorted(entry.get("choices", ()))]
        found[parent + name] = json.dumps(facts)
        found.update(_flat(entry.get("suboptions") or entry.get("contains"), f"{parent}{name}."))
    return found
