"""The options of the ansible-playbook command that started a crash test: passed on to its playbooks, or refused."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
import typing as t

from ansible import constants, context
from ansible.parsing.splitter import parse_kv
from ansible.utils.vars import load_extra_vars

from .._secrets import MASK
from .plan import Forwarded, invalid

_OPTION = "crash_test_"
_OPTIONS_WITH_DATA = ("crash_test_vars", "crash_test_container")
_PROMPT = "A crash test starts many runs, and cannot ask for each"
_REFUSED = {
    "check": "--check would test nothing, since a crash test needs real changes. Drop it.",
    "start_at_task": "--start-at-task would skip the crash test. Use --tags, or crash_test_only.",
    "step": f"{_PROMPT}. Drop --step.",
    "ask_vault_pass": f"{_PROMPT}. Use --vault-password-file.",
    "become_ask_pass": f"{_PROMPT}. Use --become-password-file.",
}


def refuse_unusable_options() -> None:
    """Most of these would make Ansible skip the sweep and report success."""
    given = context.CLIARGS
    for name, message in _REFUSED.items():
        if given.get(name):
            raise invalid(message)
    if any(identity.rpartition("@")[2].startswith("prompt") for identity in given.get("vault_ids") or ()):
        raise invalid(f"{_PROMPT}. Give --vault-id a file or a script.")
    if given.get("subset") not in (None, "", "localhost"):
        raise invalid("--limit does not apply, since a crash test has hosts of its own. Use crash_test_inventory.")
    if skipped := {"always", "tagged"}.intersection(given.get("skip_tags") or ()):
        raise invalid(f"--skip-tags {min(skipped)} would skip the crash test itself. Name other tags.")


def forwarded(loader: t.Any) -> Forwarded:
    given = context.CLIARGS
    vault = [f"--vault-password-file={path}" for path in given.get("vault_password_files") or ()]
    vault += [f"--vault-id={identity}" for identity in given.get("vault_ids") or ()]
    become = ["--become"] if given.get("become") else []
    for name in ("become_user", "become_method", "become_password_file"):
        if given.get(name) and (name, given[name]) != ("become_method", constants.DEFAULT_BECOME_METHOD):
            become.append(f"--{name.replace('_', '-')}={given[name]}")
    run = [f"--tags={tag}" for tag in sorted(given.get("tags") or ())]
    run += [f"--skip-tags={tag}" for tag in sorted(given.get("skip_tags") or ())]
    if given.get("force_handlers"):
        run.append("--force-handlers")
    extra_vars = tuple(_as_file(text) for text in given.get("extra_vars") or () if text)
    return Forwarded(tuple(vault), tuple(become), tuple(run), extra_vars, load_extra_vars(loader))


def own_command(loader: t.Any) -> str:
    """The command that runs this crash test again, less the values of the playbook's variables."""
    if scenario := os.environ.get("MOLECULE_SCENARIO_NAME"):
        return shlex.join(["molecule", "test", "-s", scenario])
    inline = [text for text in context.CLIARGS.get("extra_vars") or () if text and not text.startswith("@")]
    words = []
    for word in sys.argv[1:]:
        # The option may be in the same word, as in `-ename=value` and `--extra-vars=name=value`.
        text = max((text for text in inline if word.endswith(text)), key=len, default=None)
        words.append(word.removesuffix(text) + _masked(text, loader) if text else word)
    return shlex.join(["ansible-playbook", *words])


def _masked(text: str, loader: t.Any) -> str:
    """No name tells for certain that a value is not secret, so only those of our own options are shown."""
    variables = loader.load(_as_file(text))
    hidden = [name for name in variables if not str(name).startswith(_OPTION) or name in _OPTIONS_WITH_DATA]
    if not hidden:
        return text
    shown = {str(name): MASK if name in hidden else value for name, value in variables.items()}
    if all(isinstance(value, str) and re.fullmatch(r"[\w*./:,-]+", value) for value in shown.values()):
        return " ".join(f"{name}={value}" for name, value in shown.items())
    return json.dumps(shown, default=str)


def _as_file(text: str) -> str:
    return text if text.startswith(("@", "{", "[")) else json.dumps(parse_kv(text))
