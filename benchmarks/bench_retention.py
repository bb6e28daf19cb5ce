"""What stays alive after 200 contexts, each with a module of 5,000 ops, or 100 in a quick run."""

import argparse
import gc
import json
import weakref

import peers
from harness import PACKAGES, QUICK, in_child, load_ir, memory_mb, table

import ircache

CACHES = ("no cache", "ircache", "baseline")
OPS = 100 if QUICK else 5_000


def measure(ir, cache):
    decorate = {
        "no cache": lambda function: function,
        "ircache": ircache.lru_cache_ir(pure=True),
        "baseline": peers.baseline(ir),
    }[cache]
    index = decorate(ir.IndexType.get)
    value = decorate(lambda: ir.Operation.create("bench.value", [kind[0]]).result)
    modules, contexts, kind = [], [], []

    def build():
        with ir.Context() as context, ir.Location.unknown():
            context.allow_unregistered_dialects = True
            context.enable_multithreading(False)
            kind[:] = [index()]
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                operand = value()
                for _ in range(OPS - 1):
                    ir.Operation.create("bench.use", operands=[operand])
            kind.clear()
        modules.append(weakref.ref(module))
        contexts.append(weakref.ref(context))

    def alive(references):
        return sum(reference() is not None for reference in references)

    build()
    gc.collect()
    start = memory_mb()
    for _ in range(200):
        build()
    before = alive(modules), alive(contexts)
    gc.collect()
    return [*before, alive(contexts), f"{memory_mb() - start:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binding", choices=PACKAGES)
    parser.add_argument("--only", choices=CACHES)
    options = parser.parse_args()
    if options.only:
        return print(json.dumps(measure(load_ir(options.binding), options.only)))
    rows = [[cache, *in_child(__file__, options.binding, "--only", cache)] for cache in CACHES]
    headings = ["", "modules", "contexts", "contexts after gc.collect()", "RSS growth, MB"]
    table(f"Retention on {options.binding}", headings, rows)


if __name__ == "__main__":
    main()
