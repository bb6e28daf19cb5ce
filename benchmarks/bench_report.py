"""The time that the report says was saved, beside a timed run with no cache.

Each run is a new process, and the variants take turns. A time is the least of its runs.
"""

import dataclasses
import functools
import json
import sys
import time

from harness import in_child, load_ir, table

ROUNDS, FUNCTIONS, STATEMENTS = 7, 100, 400
VARIANTS = ("none", "dict", "ircache")


@dataclasses.dataclass(frozen=True)
class Layout:
    shape: tuple
    strides: tuple


class Dsl:
    """Each workload makes a helper with `cache`, and returns what to do for one statement."""

    def __init__(self, cache):
        self.cache, self.ir = cache, load_ir("iree")

    def constant(self, n):
        i32 = self.ir.IntegerType.get_signless(32)
        attributes = {"value": self.ir.IntegerAttr.get(i32, n)}
        return self.ir.Operation.create("arith.constant", [i32], attributes=attributes).result

    def repeated_ops(self):
        constant = self.cache(self.constant)
        return lambda n, block: constant(n % 16)

    def unique_ops(self):
        constant = self.cache(self.constant)
        return lambda n, block: constant(n)

    def short_scopes(self):
        constant = self.cache(self.constant)

        def statement(n, block):
            with self.ir.InsertionPoint(block):
                constant(n % 16)

        return statement

    def quick_types(self):
        integer = self.cache(self.ir.IntegerType.get_signless, scope="context")
        return lambda n, block: integer(8 << n % 4)

    def dataclass_keys(self):
        def vector(layout):
            return self.ir.VectorType.get(layout.shape, self.ir.F32Type.get())

        cached = self.cache(vector, scope="context")
        layouts = [Layout((2, 4, size), (4 * size, size, 1)) for size in (1, 2, 4, 8)]
        return lambda n, block: cached(layouts[n % 4])


WORKLOADS = {
    "Ops, 96% hits": "repeated_ops",
    "Ops that never repeat": "unique_ops",
    "A `with` for each op": "short_scopes",
    "Integer types": "quick_types",
    "Vector types, keyed by a dataclass": "dataclass_keys",
}


def measure(workload, variant):
    per_function = []

    def cache(function, scope="insertion_point"):
        if variant == "ircache":
            return ircache.lru_cache_ir(scope=scope)(function)
        if variant == "dict":  # Cleared by hand, as a DSL's own would be.
            function = functools.cache(function)
            if scope == "insertion_point":
                per_function.append(function)
        return function

    if variant == "ircache":
        import ircache
    dsl = Dsl(cache)
    ir, statement = dsl.ir, getattr(dsl, workload)()
    with ir.Context(), ir.Location.unknown():
        modules = [ir.Module.create() for _ in range(FUNCTIONS)]
        start = time.perf_counter()
        for module in modules:
            with ir.InsertionPoint(block := module.body):
                for n in range(STATEMENTS):
                    statement(n, block)
            for cached in per_function:
                cached.cache_clear()
        seconds = time.perf_counter() - start
        said = ircache.report().to_dict()["total"]["saved_seconds"] if variant == "ircache" else 0
    print(json.dumps([seconds, said]))


def main():
    rows = []
    for label, workload in WORKLOADS.items():
        rounds = [[in_child(__file__, workload, v) for v in VARIANTS] for _ in range(ROUNDS)]
        (plain, _), (by_dict, _), (cached, said) = map(min, zip(*rounds, strict=True))
        times = (plain, by_dict, cached, plain - cached, said)
        rows.append([label, *(f"{seconds * 1e3:.1f}" for seconds in times)])
    headings = ["ms", "no cache", "a dict", "ircache", "saved", "the report says"]
    table(f"The report, on {FUNCTIONS * STATEMENTS:,} calls", headings, rows)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
