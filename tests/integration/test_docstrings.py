"""Every public function and class is documented, and its example runs."""

import dataclasses
import importlib
import inspect
import re

import pytest
from docstrings import MODULES, documented
from support import BINDING, python

PUBLIC = [
    pytest.param(name, obj, id=f"{module}.{name}")
    for module in MODULES
    for name, obj in documented(importlib.import_module(module))
]


def what_to_describe(obj):
    """The parameters of a function, or the fields of a record."""
    if inspect.isfunction(obj):
        return set(inspect.signature(obj).parameters) - {"options"}
    if dataclasses.is_dataclass(obj):
        return {field.name for field in dataclasses.fields(obj)}
    return set(getattr(obj, "_fields", ()))


@pytest.mark.parametrize(("name", "obj"), PUBLIC)
def test_it_is_documented(name, obj):
    assert obj.__doc__
    if "." in name:  # The example of a class covers its methods.
        return
    text, _, example = obj.__doc__.partition("Example:")
    assert ">>>" in example
    assert what_to_describe(obj) - set(re.findall(r"\w+", text)) == set()
    if inspect.isfunction(obj) and what_to_describe(obj):
        assert "Args:" in text and "Raises:" in text


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_run(module, pytestconfig):
    applies = {
        "ircache": BINDING == "iree",
        "ircache.integrations.cute": BINDING == "cute",
        "ircache.integrations.iree": BINDING == "iree",
        "ircache.integrations.numba": pytestconfig.option.numba,
    }
    if not applies.get(module, True):
        pytest.skip("it runs with the binding or the integration that it uses")
    python("-m", "docstrings", module)
