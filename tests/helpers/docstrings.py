"""Runs the examples in a public module's docstrings: `python docstrings.py ircache`.

An example may use `ircache`, and a binding's `ir`, `arith` and `func`, without importing them.
"""

import doctest
import importlib
import inspect
import os
import sys
import tempfile

INTEGRATIONS = ("cute", "iree", "numba", "opentelemetry", "prometheus")
MODULES = ["ircache", *(f"ircache.integrations.{name}" for name in INTEGRATIONS)]


def documented(module):
    """Yield each public object of a module, and each public method of its classes, by name."""
    for name in module.__all__:
        obj = getattr(module, name)
        yield name, obj
        if isinstance(obj, type):
            for member, value in vars(obj).items():
                is_method = inspect.isfunction(value) or isinstance(value, property)
                if is_method and not member.startswith("_"):
                    yield f"{name}.{member}", value


def run_examples(module):
    names = {"ircache": importlib.import_module("ircache"), "__name__": "__main__"}
    if module.__name__ == "ircache":
        from iree.compiler import ir
        from iree.compiler.dialects import arith, func

        names.update(ir=ir, arith=arith, func=func)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for name, obj in documented(module):
        runner.run(doctest.DocTestParser().get_doctest(obj.__doc__ or "", names, name, name, 0))
    return runner.summarize()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["IRCACHE_DIR"]:
        failed, attempted = run_examples(importlib.import_module(sys.argv[1]))
    sys.exit(1 if failed or not attempted else 0)
