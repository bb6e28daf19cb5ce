"""Costs that must stay flat as entries, functions, builders and types grow."""

import argparse
import dataclasses
import functools
import gc
import itertools
import random
import statistics
import tracemalloc

from harness import PACKAGES, QUICK, load_arith, load_ir, race, table

import ircache
from ircache import lru_cache_ir  # This wraps the binding before any block is open.


def filled(decorator, size):
    cached = decorator(maxsize=size, typed=True)(lambda n: None)
    gc.collect()
    tracemalloc.start()
    for n in range(size):
        cached(n + 1000)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return cached, used / size


def entries():
    rows, caches = [], {"ircache": lru_cache_ir, "functools": functools.lru_cache}
    for size in (1_000, 100_000) if QUICK else (1_000, 100_000, 1_000_000):
        made = {name: filled(decorator, size) for name, decorator in caches.items()}
        row = [f"{size:,}", *(f"{used:.0f}" for _, used in made.values())]
        everywhere = random.Random(0).sample(range(1000, size + 1000), size)
        for keys in (everywhere[:10], everywhere[:1000], everywhere):
            contenders = {
                name: {"f": cached, "key": itertools.cycle(keys).__next__}
                for name, (cached, _) in made.items()
            }
            for names in contenders.values():  # `cycle` copies the keys on its first lap.
                [names["key"]() for _ in keys]
            row += [f"{time:.0f}" for time in race("f(key())", contenders).values()]
        rows.append(row)
    what = ("bytes an entry", *(f"ns a hit, {n} keys in use" for n in ("10", "1,000", "all")))
    table("Entries", ["entries", *(f"{w}: {name}" for w in what for name in caches)], rows)


def functions(ir, module):
    statements = {
        "open, call and close a scope": "with ip: f(1)",
        "call, then edit": "f(1); attributes['bench.note'] = unit",
    }
    names = {
        "ip": ir.InsertionPoint(module.body),
        "attributes": module.operation.attributes,
        "unit": ir.UnitAttr.get(),
    }

    def time_among(count, statement):
        everyone = [lru_cache_ir(abs) for _ in range(count)]
        gc.collect()
        for cached in everyone:
            cached(1)
        return race(statement, {"": names | {"f": everyone[0]}}, rounds=5)[""]

    rows = []
    for label, statement in statements.items():
        turns = [
            (time_among(10, statement), time_among(10_000, statement))
            for _ in range(1 if QUICK else 7)
        ]
        few, many = map(statistics.median, zip(*turns, strict=True))
        ratio = statistics.median(b / a for a, b in turns)
        rows.append([label, f"{few:,.0f}", f"{many:,.0f}", f"{ratio:.2f}"])
    table("Decorated functions", ["ns", "10 functions", "10,000 functions", "ratio"], rows)


class Builder:
    """It keeps every op that it has emitted."""

    def __init__(self, ops):
        self.ops = ops


@dataclasses.dataclass
class DataBuilder:
    ops: list


class Expr:
    """A result that points back at its builder."""

    def __init__(self, builder, value):
        self.builder, self.value = builder, value


def builders(ir):
    i32 = ir.IntegerType.get_signless(32)
    zero = {"value": ir.IntegerAttr.get(i32, 0)}
    load_arith(ir, ir.Context.current)

    def emit(self, n):
        return ir.Operation.create("arith.constant", [i32], attributes=zero).result

    def emit_expr(self, n):
        return Expr(self, emit(self, n))

    ops = [ir.Operation.create("bench.op", [i32]) for _ in range(100_000)]
    sizes = (100, 1_000, 100_000)
    cases = {
        "a hit": (Builder, "f(builder, 1)", emit),
        "a miss that emits an op": (Builder, "f(builder, count())", emit),
        "a miss whose result holds the builder": (Builder, "f(builder, count())", emit_expr),
        "a repeat, on a dataclass": (DataBuilder, "f(builder, 1)", emit),
    }
    rows = []
    for label, (cls, statement, body) in cases.items():
        contenders = {
            size: {
                "f": lru_cache_ir(body),
                "builder": cls(ops[:size]),
                "count": itertools.count().__next__,
            }
            for size in sizes
        }
        cells = []
        for size, time in race(statement, contenders).items():
            bypasses = contenders[size]["f"].cache_stats().bypasses
            cells.append(" ".join([f"{time / 1e3:.2f}", *(f"({why})" for why in bypasses)]))
        rows.append([label, *cells])
    table("Ops in the builder", ["µs (and any bypass)", *(f"{n:,} ops" for n in sizes)], rows)


def types(ir):
    small = large = ir.IntegerType.get_signless(32)
    for _ in range(40):
        large = ir.TupleType.get_tuple([large, large])
    cached = lru_cache_ir(lambda kind: None)
    kinds = {"i32": small, "tuple<T, T>, 40 deep": large}
    contenders = {name: {"f": cached, "t": t, "ircache": ircache} for name, t in kinds.items()}
    hits, prints = race("f(t)", contenders), race("ircache.fingerprint(t)", contenders)
    rows = [[name, f"{hits[name]:.0f}", f"{prints[name] / 1e3:.0f}"] for name in kinds]
    table("Type size", ["type", "ns a hit", "µs a fingerprint"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binding", choices=PACKAGES)
    ir = load_ir(parser.parse_args().binding)
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            entries()
            functions(ir, module)
            builders(ir)
            types(ir)


if __name__ == "__main__":
    main()
