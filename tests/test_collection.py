"""The collection as users get it."""

import importlib
import json
import os
import shutil

import pytest
import yaml

from .support import ROOT, need, sh
from .support.ansible import ONLINE, environment
from .support.otp import running_version, stub_source

MODULES = sorted(path.stem for path in (ROOT / "plugins/modules").glob("[!_]*.py"))


def checkout(directory):
    """A git repository of the files as they are now."""
    need("git")
    copy = directory / "checkout"
    for name in sh("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for command in (["init"], ["add", "."], ["commit", "-m", "copy"]):
        sh("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *command, cwd=copy)
    return copy


@pytest.mark.parametrize("origin", ["tarball", pytest.param("git", marks=pytest.mark.slow)])
def test_it_installs_and_works_from_there(play, directory, home, origin):
    env = {"ANSIBLE_COLLECTIONS_PATH": directory / "installed", "PYTHONPATH": ""}
    galaxy = {"env": environment(directory, **env), "input": ""}
    source = f"git+file://{checkout(directory)}"
    if origin == "tarball":
        sh("ansible-galaxy", "collection", "build", directory / "checkout", "--output-path", directory, **galaxy)
        (source,) = directory.glob("erlmcp-beam-*.tar.gz")
    sh("ansible-galaxy", "collection", "install", source, **galaxy)
    played = play("erlmcp.beam.install", vars=stub_source(directory).vars(otp_home=home), env=env)
    assert f"{directory}/installed/" in played.output and running_version(home / "current") == "25.2.3"


def test_each_modules_documentation_says_what_it_takes(directory, monkeypatch):
    class Declared(Exception):
        pass

    def declare(argument_spec, **others):
        raise Declared({"argument_spec": argument_spec, **others})

    def essence(option):
        inner = {name: essence(one) for name, one in (option.get("options") or option.get("suboptions") or {}).items()}
        kind = option.get("type", "str"), option.get("elements"), bool(option.get("required"))
        return *kind, option.get("default"), sorted(option.get("choices", ())), inner

    names = [f"erlmcp.beam.{name}" for name in MODULES]
    docs = json.loads(sh("ansible-doc", "--json", *names, env=environment(directory), input=""))
    for name in MODULES:
        module = importlib.import_module(f"ansible_collections.erlmcp.beam.plugins.modules.{name}")
        monkeypatch.setattr(module, "AnsibleModule", declare)
        with pytest.raises(Declared) as declared:
            module.main()
        (arguments,), documented = declared.value.args, docs[f"erlmcp.beam.{name}"]
        taken = {option: essence(spec) for option, spec in arguments["argument_spec"].items()}
        assert taken == {option: essence(spec) for option, spec in documented["doc"]["options"].items()}, name
        assert arguments["supports_check_mode"] and "home" in taken
        assert yaml.safe_load(documented["examples"]), name
    assert sorted(yaml.safe_load((ROOT / "meta/runtime.yml").read_text())["action_groups"]["beam"]) == MODULES


@pytest.mark.slow
def test_make_install_in_a_fresh_clone(directory, home):
    need("micromamba")
    clone = checkout(directory)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "VENV", "ANSIBLE_"))}
    argv = [
        "make",
        "install",
        f"ARGS=-e otp_home={home} -e otp_artifact_cache={directory}/cache -e otp_prebuilt_url={directory} "
        f"-e otp_index_url={directory}/no-route-to-upstream",
    ]
    assert f". {home}/env.sh" in sh(*argv, cwd=clone, env=env, input="")
    assert running_version(home / "current").startswith("28.5")
    assert "changed=0" in sh(*argv, cwd=clone, env=env, input="")


@pytest.mark.slow
def test_the_default_molecule_scenario(directory):
    need("micromamba")
    shutil.copytree(ROOT / "molecule", directory / "molecule")
    output = sh(
        "sh", "-c", "NO_COLOR=1 molecule test 2>&1", cwd=directory, env=environment(directory, **ONLINE), input=""
    )
    assert "All assertions passed" in output and "Idempotence" in output.title()
