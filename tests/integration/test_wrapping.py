"""A binding is wrapped when the in-memory half is first used, and what came before stays safe."""

import textwrap

import pytest
from support import PACKAGE, script

# The tests' own helpers use the in-memory half, so these programs do without them.
START = f"""
import contextlib, functools, gc, importlib, sys, weakref
import ircache
from {PACKAGE} import ir

def attributes():
    modules = [module for name, module in sys.modules.items() if "_mlir_libs" in name]
    classes = [cls for module in modules for cls in vars(module).values() if isinstance(cls, type)]
    members = [(id(o), name, v) for o in modules + classes for name, v in vars(o).items()]
    return set((owner, name, id(v)) for owner, name, v in members if v is not None)

Base = ir.Operation.__base__

def new_context():
    context = ir.Context()
    context.allow_unregistered_dialects = True
    return context

def make(number):
    return ir.Operation.create("test.op" + str(number), [ir.IndexType.get()]).operation
"""


def run(*parts):
    return script(START + "\n".join(map(textwrap.dedent, parts)))


def test_importing_ircache_loads_nothing_else():
    source = """
        import sys
        before = set(sys.modules)
        import ircache
        print(*set(sys.modules) - before)
    """
    assert script(source) == "ircache"


def test_a_persistent_call_leaves_the_binding_untouched():
    source = """
        before, create = attributes(), vars(ir.Operation)["create"]
        lower = ircache.persistent_cache_ir(lambda module: module)
        with new_context(), ircache.checking():
            module = ir.Module.parse('"test.op"() : () -> ()')
            lower(module), lower(module), ircache.fingerprint(module), str(ircache.report())
        print(lower.cache_info()[0], vars(ir.Operation)["create"] is create, before <= attributes())
        print(any(name.startswith("ircache._memory") for name in sys.modules))
        ircache.lru_cache_ir
        print(vars(ir.Operation)["create"] is create, before <= attributes())
    """
    assert run(source).splitlines() == ["1 True True", "False", "False False"]


def test_an_in_memory_call_loads_nothing_of_the_other_half():
    source = """
        ircache.lru_cache_ir(abs)(1)
        print([name for name in sys.modules if name.startswith(("ircache._p", "ircache._report"))])
    """
    assert run(source) == "[]"


def test_unpickling_a_cached_function_wraps_the_binding(tmp_path):
    path = str(tmp_path / "function")
    cached = "ircache.lru_cache_ir(make, pure=True)"
    run(f"import cloudpickle; cloudpickle.dump({cached}, open({path!r}, 'wb'))")
    source = f"""
        import pickle
        cached = pickle.load(open({path!r}, "rb"))
        with new_context(), ir.Location.unknown():
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                cached(1), cached(1).erase(), cached(1)
        print(*cached.cache_info()[:2])
    """
    assert run(source) == "1 2"


COPIES = {
    "a global": "remove = ir.Operation.erase",
    "a class attribute": """
        class Tools: drop = ir.Operation.erase
        remove = lambda op: Tools.drop(op)
    """,
    "a static method": """
        class Tools: drop = staticmethod(ir.Operation.erase)
        remove = lambda op: Tools().drop(op)
    """,
    "a class that refuses changes": """
        class Frozen(type):
            def __setattr__(cls, name, value): raise TypeError("frozen")
        class Tools(metaclass=Frozen): drop = ir.Operation.erase
        remove = lambda op: Tools.drop(op)
    """,
    "a partial": "remove = functools.partial(ir.Operation.erase)",
    "a bound method": "erase = cached_op.erase\nremove = lambda op: erase()",
    "a patch that hides what it wraps": """
        def patch(base, original):
            base.erase = lambda op: original(op)
        patch(Base, Base.erase)
        remove = lambda op: op.erase()
    """,
    "the original under a patch": """
        remove = Base.erase
        Base.erase = functools.wraps(remove)(lambda op: None)
    """,
}


@pytest.mark.parametrize("copy", COPIES)
def test_an_editor_that_was_copied_earlier_ends_entries(copy):
    opened = """
        stack = contextlib.ExitStack()
        stack.enter_context(new_context()), stack.enter_context(ir.Location.unknown())
        module = ir.Module.create()
        stack.enter_context(ir.InsertionPoint(module.body))
        cached_op = make(1)
    """
    used = """
        ops = [cached_op]
        cached = ircache.lru_cache_ir(lambda: ops.pop() if ops else make(2), pure=True)
        assert cached() is cached() is cached_op
        remove(cached_op)
        print(cached.cache_info().currsize, len(module.body.operations))
        stack.close()
    """
    assert run(opened, COPIES[copy], used) == "0 0"


def test_a_module_that_was_made_earlier_ends_entries_when_it_is_freed():
    source = """
        stack = contextlib.ExitStack()
        stack.enter_context(new_context()), stack.enter_context(ir.Location.unknown())
        module = ir.Module.create()
        outer = ir.Operation.create("test.region", regions=1, ip=ir.InsertionPoint(module.body))
        with ir.InsertionPoint(outer.regions[0].blocks.append()):
            cached = ircache.lru_cache_ir(make, pure=True)
            assert cached(1) is cached(1)
        is_found = gc.is_tracked(module)
        del outer, module
        if not is_found:  # pybind11 hides Modules from the collector, so it takes a new one.
            ir.Module.create()
        print(cached.cache_info().currsize)
        stack.close()
    """
    assert run(source) == "0"
