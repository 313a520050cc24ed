"""The rules that keep the code easy to follow."""

import ast
import functools
import graphlib
import sys

import pytest

from .support import ROOT, sh

PLUGINS = ROOT / "plugins"
TREES = {path: ast.parse(path.read_text()) for path in PLUGINS.rglob("*.py")}
# Every package, and every file that is in none, from the lowest up. Each may import only from earlier lines.
LAYERS = """
    module_utils/_core module_utils/_quick_imports
    module_utils/_host
    module_utils/_events module_utils/_module module_utils/_otp/model
    module_utils/_sessions module_utils/_otp/store module_utils/_otp/transfer module_utils/_otp/verify
    module_utils/_otp/attempt module_utils/_otp/companions module_utils/_otp/provided
    module_utils/_otp/methods
    module_utils/_otp/inspection
    module_utils/_otp/upkeep
    module_utils/_otp/adoption module_utils/_otp/relink
    module_utils/_otp/rollout
    modules doc_fragments
    plugin_utils/_disk
    plugin_utils/_compat plugin_utils/_https plugin_utils/_secrets
    plugin_utils/_terminal plugin_utils/_version_file plugin_utils/_task_environment
    plugin_utils/_play
    plugin_utils/_git plugin_utils/_releases plugin_utils/_remote plugin_utils/_cache plugin_utils/_image
    plugin_utils/_artifacts
    plugin_utils/_lockfile
    plugin_utils/_audit plugin_utils/_handlers plugin_utils/_crash
    plugin_utils/_role
    plugin_utils/_worker_action
    plugin_utils/_fleet
    plugin_utils/_locking
    action callback connection lookup pytest test
"""
HEIGHTS = {package: height for height, line in enumerate(LAYERS.splitlines()) for package in line.split()}
CRASH_TESTER = {
    "action/_crash_sweep.py",
    "callback/crash_point.py",
    "connection/_container.py",
    "lookup/_crash_controller.py",
    "lookup/_crash_environment.py",
    "pytest/first.py",
}


@functools.cache
def imports_of(path):
    """The files of ours that a file imports, late and type-only imports included."""
    found = set()
    for node in ast.walk(TREES[path]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            candidates = [base.with_suffix(".py"), *(base / f"{alias.name}.py" for alias in node.names)]
            found |= TREES.keys() & candidates
    return found


def package_of(path):
    parts = path.relative_to(PLUGINS).with_suffix("").parts
    return "/".join(parts[: 3 if parts[:2] == ("module_utils", "_otp") else 2 if parts[0].endswith("_utils") else 1])


def reached_from(path):
    reached, unread = set(), [path]
    while unread:
        found = imports_of(unread.pop()) - reached
        reached |= found
        unread += found
    return reached


def test_every_package_has_a_layer():
    assert {package_of(path) for path, tree in TREES.items() if tree.body} == HEIGHTS.keys()


def test_imports_point_down():
    edges = {(package_of(path), package_of(imported)) for path in TREES for imported in imports_of(path)}
    assert [(own, other) for own, other in edges if own != other and HEIGHTS[other] >= HEIGHTS[own]] == []
    assert len(edges) > 100


def test_our_own_code_is_imported_by_relative_name_at_the_top_of_a_file():
    """The other tests see only relative imports. And once it has left root, a module cannot read its own zip file."""
    for path, tree in TREES.items():
        imports = [node for node in ast.walk(tree) if isinstance(node, (ast.Import, ast.ImportFrom))]
        late = [node for node in imports if getattr(node, "level", 0) and node not in tree.body]
        absolute = [node for node in imports if "ansible_collections" in ast.unparse(node)]
        assert [ast.unparse(node) for node in late + absolute] == [], path


def test_only_its_own_plugins_import_the_crash_tester():
    importers = {
        str(path.relative_to(PLUGINS))
        for path in TREES
        if package_of(path) != "plugin_utils/_crash" and "plugin_utils/_crash" in map(package_of, reached_from(path))
    }
    assert importers == CRASH_TESTER


@pytest.mark.parametrize(
    ("plugin", "unneeded"),
    [
        ("modules/otp_info.py", ["_events", "_otp/verify", "_otp/store"]),
        ("action/_otp_fleet.py", ["_events", "_otp/attempt", "_otp/store", "_otp/provided", "_otp/adoption"]),
    ],
)
def test_a_quiet_night_loads_none_of_the_code_that_changes_a_host(plugin, unneeded):
    """Ansible compiles each file anew in every run, and a module's files on every host."""
    loaded = {package_of(path).removeprefix("module_utils/") for path in reached_from(PLUGINS / plugin)}
    assert "_otp/model" in loaded and loaded.isdisjoint(unneeded)


def test_there_is_no_import_cycle():
    order = list(graphlib.TopologicalSorter({path: imports_of(path) for path in TREES}).static_order())
    assert len(order) == len(TREES)


def test_nothing_of_ansibles_is_patched():
    for path, tree in TREES.items():
        imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level]
        theirs = {
            alias.asname or alias.name for node in imports if node.module.startswith("ansible") for alias in node.names
        }
        assigned = [
            node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        ]
        assert [node.attr for node in assigned if getattr(node.value, "id", None) in theirs] == [], path


@pytest.mark.compat
def test_no_result_says_that_it_was_skipped():
    """ansible-core 2.25 removes that. 2.22 has deprecated it, but does not warn, so no playbook's output shows it."""
    for path, tree in TREES.items():
        nodes = list(ast.walk(tree))
        pairs = [(node.arg, node.value) for node in nodes if isinstance(node, ast.keyword)]
        for mapping in (node for node in nodes if isinstance(node, ast.Dict)):
            pairs += zip((getattr(key, "value", None) for key in mapping.keys), mapping.values)
        assert not any(name == "skipped" and getattr(value, "value", None) is True for name, value in pairs), path


def test_the_script_of_make_install_finds_all_that_it_imports():
    """Its work needs the network, so no other test runs it."""
    script = "import runpy, sys; print(runpy.run_path(sys.argv[1])['WANTED'])"
    assert sh(sys.executable, "-c", script, ROOT / "tools/newest_here.py").strip() == "28.x"
