"""Programs for the tests: `python numba_scenarios.py SCENARIO [install]` prints JSON.

A patch lasts as long as its process, so each run is a process of its own.
"""

import ctypes
import gc
import json
import sys
from collections import namedtuple
from unittest import mock

import numba
import numpy as np
from numba import carray, cfunc, njit, prange, typeof, types
from numba.core import caching, codegen, itanium_mangler
from numba.core.environment import Environment
from numba.experimental import jitclass
from numba.typed import Dict, List
from numba_nodes import leaf, node_type, pair, tree

from ircache.integrations.numba import install


def record_symbols():
    """Return a set that gains every global name in every module that Numba compiles."""
    symbols = set()
    add_llvm_module = codegen.CPUCodeLibrary.add_llvm_module

    def record(library, module):
        symbols.update(value.name for value in (*module.functions, *module.global_variables))
        add_llvm_module(library, module)

    codegen.CPUCodeLibrary.add_llvm_module = record
    return symbols


def longest(names):
    return max(len(name.encode()) for name in names)


def symbol_of(function):
    (overload,) = function.overloads.values()
    return overload.fndesc.mangled_name


def wide_tuple(last=1.5):
    return (*[np.full(1, 0.1), 1] * 16, last)


def wide_dtype(last="f8"):
    return np.dtype([*((f"field_{i}", "f8") for i in range(40)), ("last", last)])


def use_cfunc():
    pointer = types.CPointer(numba.from_dtype(wide_dtype()))

    @cfunc(types.float64(pointer, pointer, pointer))
    def combine(a, b, c):
        return carray(a, 1)[0].last / (carray(b, 1)[0].last + carray(c, 1)[0].last + 1)

    records = np.ones(1, wide_dtype())
    call = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)(combine.address)
    return call(*[records.ctypes.data] * 3)


def use_parallel():
    @njit(parallel=True)
    def scale(records, wide):
        out = np.empty(len(records))
        for i in prange(len(records)):
            out[i] = records[i].last / wide[-1] + i
        return out

    return scale(np.ones(4, wide_dtype()), wide_tuple()).tolist()


def use_generator():
    @njit
    def multiples(node, wide):
        for i in range(3):
            yield leaf(node) * i + wide[-1]

    @njit
    def total(node, wide):
        result = 0.0
        for value in multiples(node, wide):
            result += value
        return result

    return [*multiples(tree(1.0), wide_tuple()), total(tree(1.0), wide_tuple())]


@njit
def countdown(wide, n, step):
    # The first call passes an int as `step` and the rest a float, so this calls another overload
    # and then itself. The two argument lists differ only in their last letter.
    if n == 0:
        return wide[-1]
    return step + countdown(wide, n - 1, step / 3)


@njit
def ping(wide, n):
    return wide[-1] if n == 0 else pong(wide, n - 1) / 3


@njit
def pong(wide, n):
    return 0.0 if n == 0 else ping(wide, n - 1) + 1


def use_recursion():
    return [countdown(wide_tuple(), 3, 1), ping(wide_tuple(), 4)]


def use_jitclass():
    spec = [(f"{'größe' * 10}_{i}", types.float64) for i in range(20)]

    @jitclass([*spec, ("values", types.float64[::1])])
    class Wide:
        def __init__(self, x):
            self.values = np.full(2, x)

        def third(self):
            return self.values[1] / 3

    return Wide(1.0).third()


def use_containers():
    @njit
    def gather(node, wide):
        typed_list = List([node])
        typed_dict = Dict()
        typed_dict[7] = node
        reflected = [wide]
        total = leaf(typed_list[0]) + reflected[0][-1]
        for value in typed_dict.values():
            total += leaf(value)
        return total, typed_dict

    total, typed_dict = gather(tree(1.0), wide_tuple())
    return [total, leaf(typed_dict[7])]


def use_many_arguments():
    arguments = ", ".join(f"a{i}" for i in range(40))
    function = njit(eval(f"lambda {arguments}: a0[0, 0] / a39[0, 0]"))
    return function(*(np.full((1, 1), i + 1.0) for i in range(40)))


def use_types_that_differ_late():
    last_item = njit(lambda wide: wide[-1])
    last_field = njit(lambda records: records[0].last)
    return [
        *(last_item(wide_tuple(last)) for last in (1.5, 2)),
        *(last_field(np.ones(1, wide_dtype(last))) for last in ("f8", "i8")),
        len({types.literal("x" * 2000 + last) for last in "aab"}),
    ]


def use_types_with_one_name():
    fields = [f"f{i}" for i in range(40)]
    values = [float(i) for i in range(39)] + [39]
    forwards, backwards = (namedtuple("Row", order)(*values) for order in (fields, fields[::-1]))
    assert typeof(forwards).name == typeof(backwards).name
    first = njit(lambda row: row.f0)
    return [first(forwards), first(backwards)]


def features():
    symbols = record_symbols()
    results = {
        name.removeprefix("use_"): function()
        for name, function in globals().items()
        if name.startswith("use_")
    }
    return {
        # The repr of a float gives its bits, and tells it from an int.
        "results": {name: repr(result) for name, result in results.items()},
        "longest_symbol": longest(symbols),
        "longest_memo_key": longest(Environment._memo),
    }


@njit(cache=True)
def trivial(node):
    return 1


def deep():
    symbols = record_symbols()
    trivial.compile((node_type(11),))
    return {"longest_symbol": longest(symbols), "longest_memo_key": longest(Environment._memo)}


def names():
    short, wide, nested = njit(lambda x, y: x), njit(lambda x: 1), njit(lambda x: 1)
    short.compile((types.float64[::1], node_type(1)))
    wide.compile((typeof(wide_tuple()),))
    nested.compile((node_type(4),))
    return {
        "short_symbol": symbol_of(short),
        "wide_symbol": symbol_of(wide),
        "deep_symbol": symbol_of(nested),
        "short_type": node_type(2).name,
        "long_type": node_type(11).name[:1000],
        "untouched_lengths": [n for n in (240, 241) if types.Opaque("x" * n).name == "x" * n],
        "arguments": itanium_mangler.mangle_args([types.float64] * 513),
        "arguments_at_limit": itanium_mangler.mangle_args([types.float64] * 512),
    }


def cached():
    # `tree` has a short signature, but its entry holds long types: as its return type, and as the
    # pickled constant with which it boxes its result.
    node = tree(1.0)
    results = [leaf(node), typeof(node) == node_type(4), typeof(pair(node)) == node_type(5)]
    return {
        "results": results,
        "hits": [function.stats.cache_hits.total() for function in (tree, leaf, pair)],
        "longest_type": longest(ref().name for ref in list(types.abstract._typecache) if ref()),
    }


@njit(debug=True)
def target(wide):
    return wide[-1]


def debugged():
    return target(wide_tuple())


def patchable():
    return [
        vars(types.Type).get("name"),
        itanium_mangler.mangle_args,
        dict(vars(caching.IndexDataCacheFile)),
    ]


def attempt():
    before = patchable()
    try:
        install()
    except RuntimeError as error:
        return {"error": str(error), "patched": patchable() != before}
    return {"error": None, "patched": patchable() != before}


def installs():
    attempts = {}
    for name, change in {
        "renamed": mock.patch.object(caching, "IndexDataCacheFile", object),
        "rewritten": mock.patch.object(itanium_mangler, "mangle", lambda *args: ""),
        "property": mock.patch.object(types.Type, "name", property(), create=True),
    }.items():
        with change:
            attempts[name] = attempt()

    long_type = node_type(11)
    attempts["long_type"] = attempt()
    del long_type
    gc.collect()

    increment = njit(lambda x: x + 1)
    increment(1)
    attempts["first"] = attempt()
    attempts["second"] = attempt()
    return {**attempts, "result": njit(lambda x: increment(x) * 2)(1)}


def long_symbol_first():
    function = njit(eval(f"lambda {', '.join(f'a{i}' for i in range(20))}: 1"))
    function.compile((types.float64[::1],) * 20)
    return attempt()


if __name__ == "__main__":
    scenario, *options = sys.argv[1:]
    if "install" in options:
        install()
    print(json.dumps(globals()[scenario]()))
