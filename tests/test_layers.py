"""The package layers of docs/architecture.md, checked against every import statement of the source."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import xf2t

SOURCE_ROOT = Path(xf2t.__file__).parent
LAYERS = [
    *("errors", "version", "text", "runtime", "storage", "kernels", "config", "data", "similarity", "corpus"),
    *("report", "transliteration", "metrics", "models", "planning", "verification", "decoding", "scoring"),
    *("generation", "training", "distributed", "pipeline", "api", "cli", "__main__"),
]


def get_module_name(path):
    return ".".join(path.relative_to(SOURCE_ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


@cache
def build_import_graph():
    """Return the modules that each source module imports, counting imports inside functions."""
    paths = {get_module_name(path): path for path in SOURCE_ROOT.rglob("*.py")}
    del paths["xf2t"]  # It only re-exports the public API, lazily.
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                graph[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module].update(name if name in paths else node.module for name in names)
    return graph


def get_layer_index(module):
    return LAYERS.index(module.split(".")[1])


def test_modules_import_only_lower_layers():
    violations = [
        (module, imported)
        for module, imports in build_import_graph().items()
        for imported in imports
        if imported.startswith("xf2t.") and get_layer_index(imported) > get_layer_index(module)
    ]
    assert violations == []


def test_modules_have_no_import_cycle():
    graph = build_import_graph()
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()  # A cycle raises CycleError.


@pytest.mark.parametrize(
    ("library", "allowed_prefixes"),
    [("ray", ("xf2t.distributed.", "xf2t.pipeline.")), ("deepspeed", ("xf2t.training.deepspeed_engine",))],
)
def test_cluster_library_is_confined(library, allowed_prefixes):
    importers = [
        module
        for module, imports in build_import_graph().items()
        if any(imported.partition(".")[0] == library for imported in imports)
    ]
    assert importers
    assert [module for module in importers if not module.startswith(allowed_prefixes)] == []
