"""What a persistent function may return, and what becomes of the Modules that it is given."""

import collections
import dataclasses
import enum
import fractions
import pathlib
import sys
import threading

import numpy as np
import pytest
from builder import entry_files
from support import Thing, counts, ir, new_context, script

import ircache
from ircache import persistent_cache_ir

Pair = collections.namedtuple("Pair", "left right")
Access = enum.Flag("Access", "READ WRITE")
Kind = enum.IntEnum("Kind", "CUBIN PTX")
UNUSED = "func.func private @unused()"
RESOURCE = """
module attributes {test.weights = dense_resource<blob> : tensor<%dxi8>} {}
{-# dialect_resources: {builtin: {blob: "0x%02x000000%s"}} #-}
"""


@dataclasses.dataclass(frozen=True, slots=True)
class Artifact:
    kind: Kind
    parts: object


def returning():
    return persistent_cache_ir(lambda key, result: result, ignore=["result"])


def parse(source=UNUSED):
    return ir.Module.parse(source, new_context())


def strip(module):
    for op in list(module.body.operations):
        op.operation.erase()


def with_resource(size, alignment=4):
    return RESOURCE % (size, alignment, "07" * size)


@pytest.mark.parametrize(
    "result",
    [
        {1},
        frozenset("a"),
        bytearray(b"a"),
        Pair(1, [2]),
        Kind.PTX,
        Access.READ | Access.WRITE,
        pathlib.Path("a/b"),
        Artifact(Kind.CUBIN, Pair(b"", {"a": bytearray(1)})),
        np.float16(1.5),
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.zeros(2, [("a", "u1"), ("b", "f4")]),
        np.zeros((0, 3)),
    ],
    ids=lambda result: type(result).__name__,
)
def test_a_result_comes_back_with_its_class(result):
    cached = returning()
    for returned in (cached(0, result), cached(0, None)):
        assert type(returned) is type(result) and repr(returned) == repr(result)
    assert counts(cached) == (1, 1, 0)


@pytest.mark.parametrize(
    "result", [Thing(), threading.Lock(), np.array([None])], ids=lambda each: type(each).__name__
)
def test_any_other_result_is_returned_as_it_is_with_one_warning(result, store):
    cached = returning()
    with pytest.warns(RuntimeWarning, match=f"{type(result).__name__}.*register_result") as seen:
        assert cached(0, [result])[0] is cached(0, [result])[0] is result
    assert len(seen) == 1 and not entry_files(store)
    assert cached.cache_stats().bypasses == {"unstorable": 2}
    with ircache.disabled():
        assert cached(0, result) is result


def test_a_registered_result_that_cannot_be_loaded_is_a_miss():
    class Kernel(fractions.Fraction):
        pass

    def load(text):
        if text in refused:
            raise OSError("no driver")
        return Kernel(text)

    refused, cached = [], returning()
    ircache.register_result(Kernel, str, load)
    assert [cached(0, Kernel(n, 2)) for n in (1, 3)] == [Kernel(1, 2)] * 2
    refused.append("1/2")
    assert cached(0, Kernel(5, 2)) == cached(0, None) == Kernel(5, 2)
    assert counts(cached) == (2, 2, 0)


def test_a_class_that_has_changed_or_is_not_loaded_is_a_miss(monkeypatch):
    cached = returning()
    cached(0, Pair(1, 2)), cached(1, pathlib.PurePosixPath("a"))
    monkeypatch.setitem(globals(), "Pair", collections.namedtuple("Pair", "right left"))
    assert "which has changed since" in cached.cache_explain(0, None).detail
    monkeypatch.delitem(sys.modules, pathlib.PurePosixPath.__module__)
    assert "which is not loaded" in cached.cache_explain(1, None).detail
    assert pathlib.PurePosixPath.__module__ not in sys.modules


def test_a_lowering_that_is_lost_is_an_error(store):
    lower = persistent_cache_ir(lambda module: strip(module))
    with pytest.raises(TypeError, match="return the module"):
        lower(parse())
    with ircache.disabled(), pytest.warns(RuntimeWarning, match="return the module"):
        lower(parse())
    assert not entry_files(store) and lower(parse("")) is None


def test_a_lowering_that_leaves_a_file_gets_a_warning(tmp_path):
    @persistent_cache_ir
    def export(module, path):
        strip(module)
        path.write_text(str(module))

    with pytest.warns(RuntimeWarning, match="return the module"):
        export(parse(), tmp_path / "out.mlir")
    assert "unused" not in (tmp_path / "out.mlir").read_text()


@pytest.mark.filterwarnings("ignore:.*the body changed")
def test_a_module_in_a_plain_object_is_lowered_for_real_and_not_stored():
    class Compiler:
        @persistent_cache_ir
        def lower(self):
            strip(self.module)
            return 1

    for _ in range(2):
        compiler = Compiler()
        compiler.module = parse()
        assert compiler.lower() == 1 and "unused" not in str(compiler.module)
    assert Compiler.lower.cache_stats().bypasses == {"mutable_argument": 2}


def test_the_copy_has_the_order_of_uses_and_the_key_does_too():
    def users(module):
        constant = module.body.operations[0]
        return [use.owner.operation.name for use in constant.results[0].uses]

    def build(is_reordered):
        module = parse('%0 = "t.c"() : () -> i1 "t.a"(%0) : (i1) -> () "t.b"(%0) : (i1) -> ()')
        constant, *rest = module.body.operations
        for op in rest if is_reordered else rest[::-1]:
            other = ir.Operation.create("t.d", [constant.results[0].type], loc=op.location)
            op.operands[0] = other.results[0]
            op.operands[0] = constant.results[0]
        return module

    cached, modules = persistent_cache_ir(users), [build(False), build(True), build(True)]
    assert users(modules[0]) != users(modules[1])
    assert list(map(cached, modules)) == list(map(users, modules)) and counts(cached) == (1, 2, 0)


def test_a_module_that_differs_only_in_its_locations_is_explained():
    cached = persistent_cache_ir(lambda module: 1)
    cached(parse(f'{UNUSED} loc("a.py":1:1)'))
    assert "locations=False" in cached.cache_explain(parse(f'{UNUSED} loc("b.py":1:1)')).detail
    assert "locations=False" not in cached.cache_explain(parse("")).detail


def test_a_resource_with_a_large_alignment():
    cached = persistent_cache_ir(lambda source: ir.Module.parse(source))
    for size in [*range(100, 1100, 100)] * 2:
        with new_context():
            assert f'"0x40000000{"07" * size}"' in str(cached(with_resource(size, 64)))
    assert counts(cached) == (10, 10, 0)


def test_a_hit_uses_the_arguments_resources_so_that_a_second_stage_hits():
    first, second = persistent_cache_ir(lambda module: module), persistent_cache_ir(str)
    module = parse(with_resource(4))
    for _ in range(3):
        result = first(module)
        weights = [each.operation.attributes["test.weights"] for each in (module, result)]
        assert weights[0] == weights[1] and second(result) == str(module)
    assert counts(first) == counts(second) == (2, 1, 0)


def test_hits_add_no_resource_to_the_context():
    source = """
        import gc, ircache
        from support import ir, new_context
        from test_persistent_results import with_resource
        def megabytes():
            return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6
        module = ir.Module.parse(with_resource(10**7), new_context())
        lower = ircache.persistent_cache_ir(lambda module: module)
        lower(module), lower(module)
        before = megabytes()
        for _ in range(10):
            lower(module), gc.collect()
        print(lower.cache_info().hits, megabytes() - before < 50)
    """
    assert script(source) == "11 True"
