"""The package's imports form no circle, even those in functions and under TYPE_CHECKING.

A folder counts as one module to those beside it, so two folders cannot depend on each other either.
"""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "python" / "faltung"


def modules_in(package):
    """Maps each module's name, such as ("faltung", "_cli", "__init__"), to its source file."""
    files = (path for path in package.rglob("*") if path.suffix in (".py", ".pyi"))
    return {path.relative_to(package.parent).with_suffix("").parts: path for path in files}


def imported_names(module, path):
    """Yields the full name of all that a module imports: `from a.b import c` gives (a, b, c)."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = module[: -node.level] if node.level else ()
            source = (*parent, *(node.module.split(".") if node.module else ()))
            yield from ((*source, alias.name) for alias in node.names)


def defining_module(name, modules):
    """Returns the module that is or holds the name, or None if it is not in the package."""
    candidates = (name, (*name, "__init__"), name[:-1], (*name[:-1], "__init__"))
    return next((one for one in candidates if one in modules), None)


def dependencies(package):
    """Maps each module or folder to those in the same folder that it imports."""
    modules, edges = modules_in(package), defaultdict(set)
    for module, path in modules.items():
        for name in imported_names(module, path):
            imported = defining_module(name, modules)
            if imported not in (None, module):
                pairs = enumerate(zip(module, imported, strict=False), 1)
                depth = next(depth for depth, (own, other) in pairs if own != other)
                edges[".".join(module[:depth])].add(".".join(imported[:depth]))
    return edges


def find_circle(edges):
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def test_the_package_has_no_import_circle():
    edges = dependencies(PACKAGE)
    assert (
        "faltung._cli.bench_cuda" in edges["faltung._cli.bench"]
    )  # That import is inside a function.
    circle = find_circle(edges)
    assert not circle, " imports ".join(circle)


@pytest.mark.parametrize(
    ("sources", "members"),
    [
        ({"a": "import p.b", "b": "def f():\n from p import a"}, {"a", "b"}),
        ({"a": "from p.b import B", "b": "if TYPE_CHECKING:\n from .a import A"}, {"a", "b"}),
        ({"__init__": "from p.a import A", "a": "from p import A"}, {"__init__", "a"}),
        ({"a": "import p.b.low", "b/low": "", "b/high": "from .. import a"}, {"a", "b"}),
        ({"__init__": "from p import a", "a": "from p import b", "b": "import os"}, set()),
    ],
    ids=["in a function", "for types", "through __init__", "with a folder", "none"],
)
def test_each_kind_of_circle_is_found(sources, members, tmp_path):
    for name, source in sources.items():
        path = tmp_path / "p" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    assert set(find_circle(dependencies(tmp_path / "p"))) == {f"p.{name}" for name in members}
