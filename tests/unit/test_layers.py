"""Imports run one way, and neither half reaches the other, even indirectly."""

import ast
import importlib.util

import pytest
from support import ROOT

import ircache

PACKAGE = ROOT / "src/ircache"
# These are the other folders that each may reach.
ALLOWED = {
    "_core": set(),
    "_ir": {"_core"},
    "_memory": {"_core", "_ir"},
    "_persistent": {"_core", "_ir"},
    "_report": {"_core"},
}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(module):
    """The modules of ircache that this one imports anywhere, also by a public name."""
    path, found = MODULES[module], {module.rpartition(".")[0]}
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("ircache") for alias in node.names), path
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = {alias.name for alias in node.names}
            found |= {source, *(f"{source}.{name}" for name in names)}
            if source == "ircache":
                found |= {
                    f"ircache.{m}" for m, public in ircache._NAMES.items() if names & {*public}
                }
    # The package itself loads nothing until a name is asked for.
    return (found & MODULES.keys()) - {"ircache"}


def reached_from(modules):
    reached = list(modules)
    for module in reached:
        reached += imported_by(module).difference(reached)
    return reached


def folders(modules):
    return {module.split(".")[1] for module in modules}


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_folder_reaches_only_those_below_it(folder):
    own = [module for module in MODULES if f"{module}.".startswith(f"ircache.{folder}.")]
    assert folders(reached_from(own)) == {folder, *ALLOWED[folder]}


def test_storage_knows_nothing_of_ir():
    own = [module for module in MODULES if module.startswith("ircache._persistent.storage")]
    assert folders(reached_from(own)) == {"_persistent", "_core"}


def test_every_folder_has_its_place():
    assert folders(MODULES.keys() - {"ircache"}) == {*ALLOWED, "_cli", "integrations", "__main__"}


def test_type_checkers_are_shown_the_names_that_load():
    tree = ast.parse(MODULES["ircache"].read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    shown = {
        (node.module, alias.asname) for node in imports for alias in node.names if alias.asname
    }
    assert shown == {(module, name) for module, names in ircache._NAMES.items() for name in names}
