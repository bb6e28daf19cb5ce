"""The wrappers cover every edit, and are otherwise invisible."""

import importlib
import inspect
import pkgutil
import re

import pytest
from support import PACKAGE, ROOT, ir, native, region, script

from ircache._mlir import hooks
from ircache._scopes import lifetimes as _lifetimes

WRAPPED = {*hooks.EDITS, *hooks.MODULE_MAKERS}
WRAPPED |= {f"{frame}.{method}" for frame in hooks.FRAMES for method in ("__enter__", "__exit__")}
MUTATING_DUNDERS = ("__setitem__", "__delitem__", "__enter__", "__exit__")


def harmless():
    lines = (ROOT / "tests/helpers/harmless.txt").read_text().splitlines()
    rows = (line.split() for line in lines if line and not line.startswith("#"))
    return {f"{owner}.{name}" for owner, *names in rows for name in names}


def native_modules():
    yield from (native.ir, native.rewrite, native.passmanager)
    libraries = importlib.import_module(f"{PACKAGE}._mlir_libs")
    for found in pkgutil.iter_modules(libraries.__path__):
        if found.name in ("_mlirTransformInterpreter", "_mlirExecutionEngine"):
            yield importlib.import_module(f"{libraries.__name__}.{found.name}")


def offered():
    """Each function, method and setter that could touch IR, by the name that the hooks use."""
    immutable = (ir.Type, ir.Attribute, ir.AffineExpr, ir.AffineMap, ir.IntegerSet, BaseException)
    for module in native_modules():
        prefix = module.__name__.rpartition(".")[2]
        for name, member in vars(module).items():
            if not isinstance(member, type):
                if callable(member):
                    yield f"{prefix}.{name}", member
                continue
            if issubclass(member, immutable) or hasattr(member, "__members__"):
                continue
            cls = next(c for c in member.__mro__ if c.__module__ == module.__name__)
            owner = "Context" if issubclass(ir.Context, cls) else cls.__name__
            for method, stored in vars(cls).items():
                if method.startswith("__") and method not in MUTATING_DUNDERS:
                    continue
                if isinstance(stored, property):
                    is_offered = stored.fset and type(stored) is property  # Not a static one.
                else:
                    is_offered = callable(getattr(cls, method, None))
                if is_offered:
                    yield f"{prefix}.{owner}.{method}", stored


def test_everything_offered_is_classed_as_editing_or_harmless():
    names = {name for name, _ in offered() if not name.endswith("_pybind11_conduit_v1_")}
    assert len(names) > 100
    assert sorted(names - WRAPPED - harmless()) == []
    assert not WRAPPED & harmless()


def test_everything_classed_as_editing_is_wrapped_once():
    _lifetimes.hooks.scan()
    for name, member in offered():
        if name in hooks.EDITS:
            wrapper = getattr(member, "__func__", member)
            assert wrapper.__code__.co_filename == hooks.__file__, name
            assert not hasattr(wrapper.__wrapped__, "__wrapped__"), name


def test_the_docs_list_each_wrapped_method():
    listed = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/hooks.md").read_text()))
    assert sorted({name.removeprefix("ir.") for name in WRAPPED} - listed) == []


def test_names_docstrings_and_signatures_are_unchanged():
    source = f"""
        import inspect, {PACKAGE}.ir as ir
        def look():
            for method in (ir.Operation.erase, ir.Context.__enter__, ir.Module.parse,
                           ir.SymbolTable.set_symbol_name, ir.OpAttributeMap.__setitem__):
                try:
                    signature = inspect.signature(method)
                except (TypeError, ValueError) as error:
                    signature = type(error)
                yield method.__name__, method.__doc__, signature
        before = list(look())
        import ircache
        print(list(look()) == before, hasattr(ir.Operation.erase, "__wrapped__"))
    """
    assert script(source) == "True True"


def test_others_wrappers_keep_running():
    source = f"""
        import {PACKAGE}.ir as ir
        calls = []
        def wrap(tag):
            original = ir.InsertionPoint.__exit__
            ir.InsertionPoint.__exit__ = lambda *args: calls.append(tag) or original(*args)
        wrap("before")
        from support import building, constant, ircache
        wrap("after")
        cached = ircache.lru_cache_ir(constant)
        with building():
            cached(1)
        print(*calls, *cached.cache_stats().evictions)
    """
    assert script(source) == "after before scope_closed"


def test_results_and_errors_pass_through(module):
    from ircache import lru_cache_ir

    lru_cache_ir(lambda: 0)()
    ip = ir.InsertionPoint(region())
    with ip as entered, module.context as context:
        assert entered is ip and context is module.context
    with pytest.raises(KeyError):
        del module.operation.attributes["missing"]
    with pytest.raises(TypeError):
        module.operation.move_before()
    with pytest.raises(RuntimeError, match="Unbalanced"):
        ir.Location.name("a").__exit__(None, None, None)
    assert inspect.ismethod(module.operation.erase)
