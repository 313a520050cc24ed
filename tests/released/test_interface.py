"""Playbooks that were written against a release keep working: nothing that it offered is gone or has changed."""

import json
import re
from pathlib import Path

import pytest
import yaml
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import Code
from ansible_collections.erlmcp.beam.plugins.module_utils._core.rules import RECIPE_OPTIONS
from ansible_collections.erlmcp.beam.plugins.plugin_utils._role.inputs import VARIABLES

from ..support import ROOT
from ..support.ansible import environment
from .interface import describe

SOURCE = "".join(path.read_text() for path in (ROOT / "plugins").rglob("*.py"))


# The defaults that have changed on purpose. The changelog has an upgrade step for each.
NEW_DEFAULTS = {
    ("role otp", "otp_methods"): ["cache", "prebuilt", "package", "image", "source"],
    ("role otp_rollout", "otp_rollout_allow_incompatible"): None,  # It follows otp_allow_incompatible.
}


@pytest.fixture(params=["1.0.0", "1.1.0", "2.0.0"])
def offered(request):
    return json.loads((Path(__file__).parent / request.param / "interface.json").read_text())


def test_every_plugin_option_choice_default_and_return_value_is_there(offered, directory):
    today, accepted = describe(environment(directory)), VARIABLES
    checked = 0
    for plugin, released in offered["plugins"].items():
        for part in ("options", "returns"):
            for name, facts in released[part].items():
                *then, choices_then = json.loads(facts)
                *now, choices_now = json.loads(today[plugin][part][name])
                if plugin == "role otp" and choices_then:  # The role checks its lists of names itself.
                    choices_now = choices_now or accepted[name].get("choices", [])
                then[2:3] = [NEW_DEFAULTS.get((plugin, name), then[2])]
                assert now == then, (plugin, name)
                assert set(choices_then) <= set(choices_now) and bool(choices_then) == bool(choices_now), (plugin, name)
                checked += 1
        added = today[plugin]["options"].keys() - released["options"].keys()
        assert [name for name in added if json.loads(today[plugin]["options"][name])[1]] == [], "newly required"
    assert checked > 400


def test_the_roles_defaults_are_the_released_ones_and_it_reads_each_variable(offered):
    defaults = yaml.safe_load((ROOT / "roles/otp/defaults/main.yml").read_text())
    released = {name: json.loads(facts)[2] for name, facts in offered["plugins"]["role otp"]["options"].items()}
    # A lock and a build's options have no default variable, so that the role can tell whether they were set.
    accepted = VARIABLES
    unset = {f"otp_{name}": accepted[f"otp_{name}"].get("default") for name in ("lock_file", "bundle", *RECIPE_OPTIONS)}
    today = {**unset, **defaults}
    assert {name: today[name] for name in released} == {
        **released,
        "otp_methods": NEW_DEFAULTS["role otp", "otp_methods"],
    }
    assert accepted.keys() == today.keys()


def test_every_playbook_and_error_code_is_there(offered):
    assert set(offered["playbooks"]) <= {path.stem for path in ROOT.glob("playbooks/*.yml")}
    assert set(offered["codes"]) <= {code.value for code in Code}
    manual = "".join(path.read_text() for path in ROOT.glob("docs/**/*.md"))
    assert [name for name in offered["playbook_variables"] if name not in manual] == []


def test_every_environment_variable_is_there(offered):
    assert [name for name in offered["environment"] if not re.search(rf"\b{name}\b", SOURCE)] == []
