"""Setting attributes: what one costs, and what is left of the hits when every op is tagged."""

import functools
import sys
import time

from harness import PACKAGES, QUICK, load_arith, load_ir, serve_turns, table, take_turns

STATEMENTS, CONSTANTS = 500, 16
TURNS = 6 if QUICK else 60
VARIANTS = {"without ircache": "none", "wrapped, no entries": "imported", "cached": "cached"}


def run(ir, cache):
    """Each statement uses one of a few constants in a new op, and tags that op."""
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        load_arith(ir, context)
        i32, tag, emitted = ir.IntegerType.get_signless(32), ir.UnitAttr.get(), []

        @cache
        def constant(n):
            emitted.append(n)
            value = {"value": ir.IntegerAttr.get(i32, n)}
            return ir.Operation.create("arith.constant", [i32], attributes=value).result

        def use(n):
            return ir.Operation.create("bench.use", [i32], [constant(n % CONSTANTS)])

        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            start = time.process_time()
            for n in range(STATEMENTS):
                use(n).attributes["tag"] = tag
            program = time.process_time() - start
            hit_rate = 1 - len(emitted) / STATEMENTS

            ops = [use(n) for n in range(STATEMENTS)]
            start = time.process_time()
            for op in ops:
                op.attributes["tag"] = tag
            setting = time.process_time() - start
    return setting / STATEMENTS, program / STATEMENTS, hit_rate


def serve(binding, variant):
    if variant != "none":
        from ircache import lru_cache_ir
    cache = lru_cache_ir if variant == "cached" else lambda function: function
    serve_turns(functools.partial(run, load_ir(binding), cache))


def main(binding):
    variants = {label: [binding, variant] for label, variant in VARIANTS.items()}
    rows = []
    for label, answers in take_turns(__file__, variants, TURNS).items():
        setting, statement, hit_rate = map(min, zip(*answers, strict=True))
        rows.append([label, f"{setting * 1e6:.2f}", f"{statement * 1e6:.2f}", f"{hit_rate:.1%}"])
    headings = ["", "µs an attribute set", "µs a statement", "hits"]
    table(f"Tagging every op on {binding}", headings, rows)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in PACKAGES:
        sys.exit(f"usage: bench_edits.py {{{','.join(PACKAGES)}}}")
    serve(*sys.argv[1:]) if sys.argv[2:] else main(sys.argv[1])
