"""Costs that must stay flat as entries, functions and types grow."""

import argparse
import functools
import gc
import itertools
import random
import statistics
import tracemalloc

from harness import PACKAGES, load_ir, race, table

import ircache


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
    rows, caches = [], {"ircache": ircache.lru_cache_ir, "functools": functools.lru_cache}
    for size in (1_000, 10_000, 100_000, 1_000_000):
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
        everyone = [ircache.lru_cache_ir(abs) for _ in range(count)]
        gc.collect()
        for cached in everyone:
            cached(1)
        return race(statement, {"": names | {"f": everyone[0]}}, rounds=5)[""]

    rows = []
    for label, statement in statements.items():
        turns = [(time_among(10, statement), time_among(10_000, statement)) for _ in range(15)]
        few, many = map(statistics.median, zip(*turns, strict=True))
        ratio = statistics.median(b / a for a, b in turns)
        rows.append([label, f"{few:,.0f}", f"{many:,.0f}", f"{ratio:.2f}"])
    table("Decorated functions", ["ns", "10 functions", "10,000 functions", "ratio"], rows)


def types(ir):
    small = large = ir.IntegerType.get_signless(32)
    for _ in range(40):
        large = ir.TupleType.get_tuple([large, large])
    cached = ircache.lru_cache_ir(lambda kind: None)
    kinds = {"i32": small, "tuple<T, T>, 40 deep": large}
    contenders = {name: {"f": cached, "t": t, "ircache": ircache} for name, t in kinds.items()}
    hits, prints = race("f(t)", contenders), race("ircache.fingerprint(t)", contenders)
    rows = [[name, f"{hits[name]:.0f}", f"{prints[name] / 1e3:.0f}"] for name in kinds]
    table("Type size", ["type", "ns a hit", "µs a fingerprint"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binding", choices=PACKAGES)
    ir = load_ir(parser.parse_args().binding)
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            entries()
            functions(ir, module)
            types(ir)


if __name__ == "__main__":
    main()
