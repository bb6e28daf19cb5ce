"""The time that the report says was saved, beside a timed run with no cache.

The report reads the wall clock, so this does too. A time is the least of many short runs, since a
long one would also count the time that other processes took.
"""

import dataclasses
import functools
import itertools
import sys
import time

from harness import QUICK, load_ir, serve_turns, table, take_turns

TURNS, FUNCTIONS, STATEMENTS = 10 if QUICK else 100, 2, 400
CALLS = FUNCTIONS * STATEMENTS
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

    def repeated_helpers(self):
        def polynomial(n):
            total = x = self.constant(n)
            for name in ("arith.muli", "arith.addi") * 10:
                total = self.ir.Operation.create(name, [x.type], [total, x]).result
            return total

        cached = self.cache(polynomial)
        return lambda n, block: cached(n % 16)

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
    "Helpers of 21 ops, 96% hits": "repeated_helpers",
    "Single ops, 96% hits": "repeated_ops",
    "Ops that never repeat": "unique_ops",
    "A `with` for each op": "short_scopes",
    "Integer types": "quick_types",
    "Vector types, keyed by a dataclass": "dataclass_keys",
}


def measure(workload, variant, name):
    """The seconds that the workload takes, and the seconds that the report says it saved."""
    per_function = []

    def cache(function, scope="insertion_point"):
        if variant == "ircache":
            return ircache.lru_cache_ir(scope=scope, name=name)(function)
        if variant == "dict":  # Cleared by hand, as a DSL's own would be.
            function = functools.cache(function)
            if scope == "insertion_point":
                per_function.append(function)
        return function

    def reported():
        return ircache.report().to_dict()["total"]["saved_seconds"] if variant == "ircache" else 0

    if variant == "ircache":
        import ircache
    dsl = Dsl(cache)
    ir, statement = dsl.ir, getattr(dsl, workload)()
    with ir.Context(), ir.Location.unknown():
        modules = [ir.Module.create() for _ in range(FUNCTIONS)]
        before, start = reported(), time.perf_counter()
        for module in modules:
            with ir.InsertionPoint(block := module.body):
                for n in range(STATEMENTS):
                    statement(n, block)
            for cached in per_function:
                cached.cache_clear()
        return time.perf_counter() - start, reported() - before


def serve(workload, variant):
    names = map(str, itertools.count())  # The report sums the caches that share a name.
    serve_turns(lambda: measure(workload, variant, next(names)))


def main():
    rows = []
    for label, workload in WORKLOADS.items():
        answers = take_turns(__file__, {each: [workload, each] for each in VARIANTS}, TURNS)
        (plain, _), (by_dict, _), (cached, said) = map(min, answers.values())
        times = (plain, by_dict, cached, plain - cached, said)
        rows.append([label, *(f"{seconds / CALLS * 1e6:.2f}" for seconds in times)])
    headings = ["µs a call", "no cache", "a dict", "ircache", "saved", "the report says"]
    table(f"The report, on {CALLS:,} calls", headings, rows)


if __name__ == "__main__":
    serve(*sys.argv[1:]) if sys.argv[1:] else main()
