"""The time of one call, beside the peers, on one binding."""

import argparse
import contextlib
import itertools
import json

import peers
from harness import PACKAGES, load_ir, race, table

import ircache

CASES = {
    "int and str": "f(3, 'x')",
    "float": "f(2.5)",
    "Type": "f(3, kind)",
    "Type, new handle": "f(3, same_kind)",
    "Value": "f(value)",
    "method, loc and ip": "builder.method(loc=None, ip=None)",
    "property": "builder.property",
    "nested tuples": "f(((4, 8), (2, (1, 16))))",
    'scope="context"': "f(3, 'x')",
    "no insertion point": "f(3, 'x')",
    "miss and eviction": "f(count())",
}


def names_for(decorate, ir, value):
    class Builder:
        method = decorate(lambda self, loc=None, ip=None: value)
        property = property(decorate(lambda self: value))

    f, kind = decorate(lambda a, b=None: 1), ir.IntegerType.get_signless(32)
    f(3, kind)
    return {
        "f": f,
        "builder": Builder(),
        "kind": kind,
        "same_kind": ir.IntegerType.get_signless(32),
        "value": value,
        "count": itertools.count().__next__,
    }


def measure(ir, case):
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        module = ir.Module.create()
        ip = ir.InsertionPoint(module.body)
        value = ir.Operation.create("bench.op", [ir.IntegerType.get_signless(32)], ip=ip).result
        scope = "context" if case == 'scope="context"' else "insertion_point"
        decorators = {"ircache": ircache.lru_cache_ir(scope=scope), "baseline": peers.baseline(ir)}
        decorators |= peers.others(ir)
        if case == "no insertion point":
            decorators.pop("JAX's", None)
        with contextlib.nullcontext() if case == "no insertion point" else ip:
            contenders = {name: names_for(each, ir, value) for name, each in decorators.items()}
            for name, names in list(contenders.items()):
                try:
                    eval(CASES[case], names)
                except TypeError:  # It cannot key this argument.
                    del contenders[name]
            return race(CASES[case], contenders)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binding", choices=PACKAGES)
    parser.add_argument("--json", help="also write the times to this file")
    options = parser.parse_args()
    ir = load_ir(options.binding)
    times = {case: measure(ir, case) for case in CASES}
    names = list(times["int and str"])
    implementation = "C" if ircache._call.IS_ACCELERATED else "pure Python"
    rows = [
        [
            case,
            *(f"{row[name]:,.0f}" if name in row else "" for name in names),
            *(f"{row.get(peer, 0) / row['ircache']:.2f}" for peer in ("baseline", "cachetools")),
        ]
        for case, row in times.items()
    ]
    headings = ["ns a call", *names, "baseline / ircache", "cachetools / ircache"]
    table(f"Calls on {options.binding}, {implementation}", headings, rows)
    if options.json:
        with open(options.json, "w") as file:
            json.dump(times, file)


if __name__ == "__main__":
    main()
