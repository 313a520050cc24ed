"""What differs between releases of ansible-core. `make compat` runs these on the oldest and on the newest."""

import os
import sys
from pathlib import Path

import pytest
import yaml

from .support import ROOT, WORK, sh
from .support.ansible import environment
from .support.otp import running_version, stub_source

PIP = "pip install --upgrade 'ansible-core>=2.16'"


@pytest.mark.compat
@pytest.mark.parametrize("template", ["{{ pins.otp }}", "{{ chosen }}", "{{ absent | default(28.10) }}"])
def test_a_number_that_comes_through_a_template_is_refused_as_a_version(play, home, template):
    """As text it would be 28.1, which is another release than the 28.10 that was written."""
    variables = {"pins": {"otp": 28.10}, "chosen": "{{ pins.otp }}", "otp_version": template, "otp_home": home}
    assert "is a YAML number" in play.fails("erlmcp.beam.install", "--check", vars=variables).output


@pytest.mark.compat
@pytest.mark.slow
def test_numbers_booleans_and_nulls_may_come_through_templates(play, directory, home):
    settings = {
        **stub_source(directory).vars(otp_home=home),
        "otp_activate": False,
        "otp_verify_timeout": 30.5,
        "otp_download_retries": 0,
        "otp_build_jobs": 1,
        "otp_build_min_free_mb": 1,
        "otp_link_dir": None,
        "otp_git_ref": None,
        "otp_elixir_version": None,
        "otp_build_env": {"N": 1},
    }
    variables = {"given": settings, **{name: f"{{{{ given.{name} }}}}" for name in settings}}
    play("erlmcp.beam.install", vars=variables)
    assert running_version(home / "otp-25.2.3") == "25.2.3" and not (home / "current").exists()
    assert play("erlmcp.beam.install", vars=variables).count("changed") == 0


@pytest.mark.compat
def test_text_from_a_host_is_never_evaluated(play, directory, home):
    trap = f"{{{{ lookup('pipe', 'touch {directory}/evaluated') }}}}"
    (directory / "version").write_text(trap)
    tasks = [
        {"raw": f"cat {directory}/version", "register": "read"},
        {"include_role": {"name": "erlmcp.beam.otp"}, "vars": {"otp_version": "{{ read.stdout }}"}},
    ]
    output = play.fails([{"tasks": tasks}], "--diff", vars={"otp_home": home}).output
    assert "is not an OTP version" in output and not (directory / "evaluated").exists()


@pytest.mark.slow
def test_an_older_ansible_gets_the_pip_command(play, directory, home):
    venv = WORK / "too-old"
    if not (venv / "bin/ansible-playbook").exists():
        sh(sys.executable, "-m", "venv", venv)
        sh(venv / "bin/pip", "install", "--quiet", "ansible-core>=2.14,<2.15")
    env = {"PATH": f"{venv}/bin:{os.environ['PATH']}"}
    variables = {"otp_home": home, "otp_version": "27.3", "otp_audit_sources": "shipped", "crash_test_run": "x.yml"}
    names = [f"erlmcp.beam.{path.stem}" for path in ROOT.glob("playbooks/*.yml")]
    own = [{"roles": ["erlmcp.beam.resume_handlers"]}, {"tasks": [{"erlmcp.beam.otp_verify": {"home": home}}]}]
    for playbook in [*names, *([each] for each in own)]:
        output = " ".join(play.fails(playbook, vars=variables, env=env).output.split())
        assert PIP in output and "probably a bug" not in output and "Unexpected" not in output, output
    assert not home.exists()


def test_the_oldest_release_is_the_same_everywhere():
    assert yaml.safe_load((ROOT / "meta/runtime.yml").read_text())["requires_ansible"] == ">=2.16.0"
    roles = [yaml.safe_load(path.read_text()) for path in ROOT.glob("roles/*/meta/main.yml")]
    assert {role["galaxy_info"]["min_ansible_version"] for role in roles} == {"2.16"}


def test_no_ordinary_plugin_imports_the_crash_tester(directory):
    paths = [path for kind in ("action", "callback", "lookup") for path in Path(ROOT, "plugins", kind).glob("*.py")]
    names = [f"{path.parent.name}.{path.stem}" for path in paths if "crash" not in path.stem]
    imports = "".join(f"import ansible_collections.erlmcp.beam.plugins.{name}\n" for name in names)
    loaded = sh(sys.executable, "-c", f"{imports}import sys; print(*sys.modules)", env=environment(directory)).split()
    assert len(names) > 10 and [name for name in loaded if "plugin_utils._crash" in name] == []
