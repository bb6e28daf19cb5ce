"""Any import order works, and importing costs nothing that was not asked for."""

import pytest
from support import PACKAGE, script

IMPORT_IR = f"import {PACKAGE}.ir as ir"
DECORATE = """
import ircache
@ircache.lru_cache_ir(pure=True)
def make(n):
    return ir.Operation.create("test.op", [ir.IndexType.get()]).result
"""
OPEN = """
import contextlib
stack = contextlib.ExitStack()
context = stack.enter_context(ir.Context())
context.allow_unregistered_dialects = True
stack.enter_context(ir.Location.unknown())
module = ir.Module.create()
inner = contextlib.ExitStack()
inner.enter_context(ir.InsertionPoint(module.body))
"""
CHECK = """
import gc, weakref
first = make(1)
assert make(1) is first
with ir.Location.name("a"), context:
    assert make(1) is first
with ir.InsertionPoint(ir.Operation.create("test.op", regions=1).regions[0].blocks.append()):
    assert make(1) is not first
assert make(1) is first
first.owner.erase()
del first
kept = make(1)
assert len(module.body.operations) == 2
inner.close()
assert make(1) is not kept
references = weakref.ref(module), weakref.ref(context)
del kept, module
gc.collect()
assert references[0]() is None
stack.close()
del context
gc.collect()
assert references[1]() is None
print(*make.cache_info())
"""


@pytest.mark.parametrize(
    "steps",
    [(DECORATE, IMPORT_IR, OPEN), (IMPORT_IR, DECORATE, OPEN), (IMPORT_IR, OPEN, DECORATE)],
    ids=["ircache first", "binding first", "inside open with blocks"],
)
def test_import_order(steps):
    assert script("\n".join([*steps, CHECK])) == "3 3 128 0"


def test_it_imports_no_binding_and_no_extra():
    loaded = script("import sys, ircache; print(*sys.modules)").split()
    others = ("iree", "jax", "jaxlib", "cutlass", "mlir", "numba", "numpy", "prometheus_client")
    assert not {name.split(".")[0] for name in loaded} & {*others, "opentelemetry"}


def test_it_works_with_no_binding_installed():
    source = """
        import sys
        sys.modules.update(dict.fromkeys(["iree", "jaxlib", "cutlass", "mlir", "numpy"]))
        import ircache
        for decorator in (ircache.lru_cache_ir, ircache.ttl_cache_ir, ircache.weak_cache_ir):
            cached = decorator(lambda x: [x])
            assert cached(0.0) is cached(0.0) is not cached(-0.0)
        ircache.invalidate()
        print(ircache.outline(abs)(-1))
    """
    assert script(source) == "1"


def test_a_process_may_end_or_fork_with_blocks_open():
    source = """
        import os, threading, time, ircache
        from support import building, constant
        cached = ircache.lru_cache_ir(2, on_evict=lambda event: None)(constant)
        plain = ircache.ttl_cache_ir(2)(abs)
        def spin():
            while True:
                plain(time.time())
        threading.Thread(target=spin, daemon=True).start()
        class Late:
            def __del__(self):
                print(plain(-3))
        late = Late()
        with building():
            cached(1)
            for _ in range(10):
                if (child := os.fork()) == 0:
                    os._exit(cached(2) is not cached(2) or plain(-1) - 1)
                assert os.waitpid(child, 0)[1] == 0
        blocks = building()
        blocks.__enter__()
        cached(1)
        print("done")
    """
    assert script(source).startswith("done")
