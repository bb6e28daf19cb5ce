"""The time of one call, beside the peers, on one binding."""

import argparse
import contextlib
import dataclasses
import itertools
import json
from collections.abc import Callable
from typing import NamedTuple

import cachetools
import peers
from harness import PACKAGES, load_arith, load_ir, race, table

import ircache
from ircache._memory.accelerator import IS_ACCELERATED

# How many times as fast as CuTe DSL's decorator the accelerator must be.
FLAT, NESTED, MISS = 3, 2, 1
# The calls that are held to cachetools instead: which of its caches, and how many times as fast.
BESIDE_CACHETOOLS = {
    "ttl_cache_ir": ("cachetools, TTL", 2),
    "weak_cache_ir": ("cachetools", 2),
    **dict.fromkeys(("ip=", "key=", "depends_on=", "frozen dataclass"), ("cachetools", 1)),
}
SCALE = 2


class Case(NamedTuple):
    """`decorator` is ircache's. The peers are the same in every case."""

    statement: str
    floor: int | None = None
    decorator: Callable = ircache.lru_cache_ir


def with_policy(function):
    return ircache.cached_ir(lambda: cachetools.LFUCache(128))(function)


CASES = {
    "int and str": Case("f(3, 'x')", FLAT),
    "int": Case("f(3)", FLAT),
    "float": Case("f(2.5)", FLAT),
    "Type": Case("f(3, kind)", FLAT),
    "Type, new handle": Case("f(3, same_kind)", FLAT),
    "64 Types in turn": Case("f(3, next_kind())", FLAT),
    "64 Attributes in turn": Case("f(3, next_attribute())", FLAT),
    "Value": Case("f(value)", FLAT),
    "method, loc and ip": Case("builder.method(loc=None, ip=None)", FLAT),
    "property": Case("builder.property", FLAT),
    "reads 5 variables": Case("builder.reader()", FLAT),
    "on_evict=": Case("f(3, 'x')", FLAT, ircache.lru_cache_ir(on_evict=id)),
    'scope="context"': Case("f(3, 'x')", FLAT, ircache.lru_cache_ir(scope="context")),
    "no insertion point": Case("f(3, 'x')", FLAT),
    "nested tuples": Case("f(((4, 8), (2, (1, 16))))", NESTED),
    "miss and eviction": Case("f(count())", MISS),
    "miss that emits an op": Case("builder.emit(count())"),
    "frozen dataclass": Case("f(layout)"),
    "own ==": Case("f(shape)"),
    "own ==, equal copy": Case("f(same_shape)"),
    "own ==, miss": Case("f(Shape(count(), 8))"),
    "ip=": Case("builder.method(ip=ip)"),
    "key=": Case("f(3, 'x')", decorator=ircache.lru_cache_ir(key=lambda a, b=None: a)),
    "depends_on=": Case("f(3, 'x')", decorator=ircache.lru_cache_ir(depends_on=lambda: 1)),
    "ttl_cache_ir": Case("f(3, 'x')", decorator=ircache.ttl_cache_ir(ttl=600)),
    "cached_ir, LFU": Case("f(3, 'x')", decorator=with_policy),
    "weak_cache_ir": Case("f(builder)", decorator=ircache.weak_cache_ir),
}


@dataclasses.dataclass(frozen=True)
class Layout:
    shape: tuple
    strides: tuple


class Shape:
    def __init__(self, *sizes):
        self.sizes = sizes

    def __eq__(self, other):
        return isinstance(other, Shape) and self.sizes == other.sizes

    def __hash__(self):
        return hash(self.sizes)


def names_for(decorate, ir, ip, value):
    class Builder:
        method = decorate(lambda self, loc=None, ip=None: value)
        property = property(decorate(lambda self: value))
        reader = decorate(lambda self: (self.width, SCALE, ir, itertools, value))
        emit = decorate(
            lambda self, n: ir.Operation.create("arith.addi", [kind], [value] * 2).result
        )

        def __init__(self):
            self.width = 8

    kinds = [ir.IntegerType.get_signless(width) for width in range(1, 65)]
    f, kind, shape = decorate(lambda a, b=None: 1), ir.IntegerType.get_signless(32), Shape(4, 8)
    f(3, kind)
    f(shape)
    return {
        "f": f,
        "builder": Builder(),
        "ip": ip,
        "kind": kind,
        "same_kind": ir.IntegerType.get_signless(32),
        "next_kind": itertools.cycle(kinds).__next__,
        "next_attribute": itertools.cycle([ir.IntegerAttr.get(k, 0) for k in kinds]).__next__,
        "value": value,
        "layout": Layout((4, 8), (8, 1)),
        "Shape": Shape,
        "shape": shape,
        "same_shape": Shape(4, 8),
        "count": itertools.count().__next__,
    }


def measure(ir, label, case):
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        load_arith(ir, context)
        module = ir.Module.create()
        ip = ir.InsertionPoint(module.body)
        value = ir.Operation.create("bench.op", [ir.IntegerType.get_signless(32)], ip=ip).result
        decorators = {"ircache": case.decorator, "baseline": peers.baseline(ir)} | peers.others(ir)
        if label == "no insertion point":
            decorators.pop("JAX's", None)
        with contextlib.nullcontext() if label == "no insertion point" else ip:
            contenders = {name: names_for(each, ir, ip, value) for name, each in decorators.items()}
            for name in decorators.keys() - {"ircache", "baseline"}:
                try:
                    eval(case.statement, contenders[name])
                except TypeError:  # It cannot key this argument.
                    del contenders[name]
            times = race(case.statement, contenders)
            check_outcome(label, contenders["ircache"])
            return times


def check_outcome(label, names):
    """A call that skipped the cache would be timed as if it had hit."""
    builder = type(names["builder"])
    functions = names["f"], builder.method, builder.property.fget, builder.reader, builder.emit
    stats = [f.cache_stats() for f in functions]
    timed = max(stats, key=lambda each: each.calls)
    if (timed.misses if "miss" in label else timed.hits) < 0.9 * timed.calls:
        raise SystemExit(f"The case {label!r} does not measure what it says: {timed}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binding", choices=PACKAGES)
    parser.add_argument("--json", help="also write the times to this file")
    options = parser.parse_args()
    ir = load_ir(options.binding)
    times = {label: measure(ir, label, case) for label, case in CASES.items()}
    names, is_accelerated = list(times["int and str"]), IS_ACCELERATED
    rows = []
    for label, row in times.items():
        peer, floor = BESIDE_CACHETOOLS.get(label, ("baseline", CASES[label].floor))
        ratio, floor = row[peer] / row["ircache"], is_accelerated and floor
        verdict = f"{floor}, {'met' if ratio >= floor else 'MISSED'}" if floor else ""
        cells = [f"{row[name]:,.0f}" if name in row else "" for name in names]
        rows.append([label, *cells, peer, f"{ratio:.2f}", verdict])
    title = f"Calls on {options.binding}, {'C' if is_accelerated else 'pure Python'}"
    table(title, ["ns a call", *names, "peer", "peer / ircache", "floor"], rows)
    if options.json:
        with open(options.json, "w") as file:
            json.dump(times, file)


if __name__ == "__main__":
    main()
