"""Imports run one way, and each folder is entered through its `__init__`."""

import ast
import importlib.util

from support import ROOT

PACKAGE = ROOT / "src/ircache"
# A folder may import only from those after it.
LAYERS = [
    *("__main__", "_cli", "integrations", "__init__", "_persistent", "_outline", "_api", "_call"),
    *("_speedups", "_scopes", "_stores", "_keys", "_observe", "_mlir", "_base"),
]
FORBIDDEN = {
    "_persistent": {"_scopes", "_stores"},
    "_stores": {"_mlir"},
    "_observe": {"_mlir"},
}


def imports():
    """Each import of ircache in its source: the file, and both modules' paths in the package."""
    for path in PACKAGE.rglob("*.py"):
        source = path.relative_to(PACKAGE).with_suffix("").parts
        package = ".".join(("ircache", *source[:-1]))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                name = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                top, *target = name.split(".")
                if top == "ircache" and target:
                    yield path, source, target
                elif top == "ircache":
                    for alias in node.names:
                        yield path, source, [alias.name if alias.name in LAYERS else "__init__"]


def test_imports_run_down_the_layers():
    crossings = [each for each in imports() if each[1][0] != each[2][0]]
    assert len(crossings) > 100
    for path, (source, *_), (target, *inside) in crossings:
        assert LAYERS.index(source) < LAYERS.index(target), f"{path} imports {target}"
        assert target not in FORBIDDEN.get(source, ()), f"{path} imports {target}"
        assert not inside or target == "integrations", f"{path} reaches into {target}"
        assert target != "_speedups" or path == PACKAGE / "_call/accelerator.py"


def test_only_entry_points_are_at_the_top():
    assert {path.name for path in PACKAGE.glob("*.py")} == {"__init__.py", "__main__.py"}
