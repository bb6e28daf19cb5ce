"""A DSL's value caster may emit ops, or raise. ircache runs none when it reads IR for itself."""

import pytest
from support import script

PRELUDE = """
    import dataclasses, ircache
    from support import *

    @dataclasses.dataclass
    class Tensor:
        value: object

    def caster(value):
        if is_armed:
            raise AssertionError("The binding aborts when this passes through a list of Values.")
        return value

    def pair():
        op = ir.Operation.create("test.pair", [i32(), i32()], regions=2)
        op.regions[0].blocks.append(i32())
        return op.operation

    cached_pair = ircache.lru_cache_ir(lambda: pair().results, pure=True)
    with building() as module, function("main", i32()) as (x,):
        is_armed = False
        native.register_value_caster(i32().typeid, replace=True)(caster)
        y, other = add(x, x), ir.Module.create()
        with ir.InsertionPoint(other.body):
            elsewhere = pair()
        is_armed = True
"""

CASES = {
    "a result that the body has found": """
        found = ircache.lru_cache_ir(lambda: Tensor(y))
        found(), found()
        print(counts(found))
    """,
    "an attribute that is set": """
        cached_pair()
        pair().attributes["test.name"] = ir.UnitAttr.get()
        cached_pair()
        print(counts(cached_pair))
    """,
    "an edit of another module": """
        read = ircache.lru_cache_ir(lambda value: 1)
        read(y)
        elsewhere.erase()
        read(y)
        print(counts(read))
    """,
    "a body that fills a region": """
        @ircache.lru_cache_ir(pure=True)
        def fill():
            with ir.InsertionPoint(region()):
                pair()
            return Tensor(y)

        fill(), fill()
        print(counts(fill))
    """,
    "a body whose effects are asked for": """
        double = ircache.lru_cache_ir(lambda: ir.Operation.create("arith.muli", [i32()], [y, y]))
        double(), double()
        print(counts(double))
    """,
    "check mode": """
        with ircache.checking():
            cached_pair(), cached_pair()
        assert len(ops(module, "test.pair")) == 1
        print(counts(cached_pair))
    """,
}


@pytest.mark.parametrize("case", CASES)
def test_no_caster_runs(case):
    assert script(PRELUDE + CASES[case]) == "(1, 1, 0)"
