"""Rules for the source that the linters do not check."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import relfit


def test_no_module_is_in_an_import_cycle():
    """The import contract compares siblings, and misses a cycle through a package's `__init__`."""
    graph = grimp.build_graph("relfit", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules) > 1


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in Path(relfit.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
