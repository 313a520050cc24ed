"""The rules that keep the code easy to follow."""

import ast
import collections
import graphlib

from .support import ROOT

PLUGINS = ROOT / "plugins"
TREES = {path: ast.parse(path.read_text()) for path in PLUGINS.rglob("*.py")}
LAYERS = {"_core": -1, "_host": 0, "_events": 1, "_otp": 2, "_sessions": 2}
OTP_LAYERS = ["model", "store", "transfer", "verify", "attempt", "methods"]  # Any other package is above these.


def imports_of(path):
    """The files of ours that a file imports, late and type-only imports included."""
    for node in ast.walk(TREES[path]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            candidates = [base.with_suffix(".py"), *(base / f"{alias.name}.py" for alias in node.names)]
            yield from (candidate for candidate in candidates if candidate in TREES)


def below(directory):
    edges = [(path, imported) for path in TREES for imported in imports_of(path)]
    inside = [
        edge
        for edge in edges
        if all(path.parent.is_relative_to(directory) and path.parent != directory for path in edge)
    ]
    return [tuple(path.relative_to(directory).parts[0] for path in edge) + edge[:1] for edge in inside]


def test_imports_point_down():
    crossing = [edge for edge in below(PLUGINS / "module_utils") if edge[0] != edge[1]]
    assert [path for own, other, path in crossing if LAYERS[other] >= LAYERS[own]] == [] and len(crossing) > 100

    def height(package):
        return OTP_LAYERS.index(package) if package in OTP_LAYERS else len(OTP_LAYERS)

    assert [path for own, other, path in below(PLUGINS / "module_utils/_otp") if height(other) > height(own)] == []


def test_there_is_no_import_cycle():
    order = list(graphlib.TopologicalSorter({path: set(imports_of(path)) for path in TREES}).static_order())
    assert len(order) == len(TREES)


def test_no_module_imports_late():
    """Once it has left root, a module cannot read its own zip file. Only module_utils' late imports are preloaded."""
    for path, tree in TREES.items():
        late = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node not in tree.body]
        assert path.parent.name != "modules" or not late, path


def test_one_class_name_means_one_thing():
    required_by_ansible = {"ActionModule", "CallbackModule", "LookupModule", "ModuleDocFragment", "TestModule"}
    places = collections.defaultdict(list)
    for path, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and node.name not in required_by_ansible:
                places[node.name.lstrip("_")].append(str(path.relative_to(PLUGINS)))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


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
