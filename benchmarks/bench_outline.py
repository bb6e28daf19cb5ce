"""A tower of helpers, inlined and outlined, on upstream MLIR or else on IREE."""

import functools
import hashlib
import json
import sys
import time
from pathlib import Path

import numpy as np
from harness import QUICK, in_child, memory_mb, race, table

import ircache

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
from cpu import PACKAGE, compile_module, count_ops, ir
from tiny_dsl import arith, func, trace
from tower import SIZE, leaf, tower

LEVELS = 2 if QUICK else 4
DECORATORS = {"inlined": lambda function: function, "outlined": ircache.outline}
ROWS = ("ops", "trace, ms", "compile, ms", "trace and compile, ms", "peak memory, MB", "run, µs")


def measure(mode):
    compile_module(trace(tower(DECORATORS[mode], 0), SIZE))  # Loads the compiler.
    data = np.linspace(0.1, 0.9, SIZE, dtype=np.float32)
    start = time.perf_counter()
    module = trace(tower(DECORATORS[mode], LEVELS), SIZE)
    tracing = (time.perf_counter() - start) * 1e3
    count, start = count_ops(module), time.perf_counter()
    run = compile_module(module)
    compiling = (time.perf_counter() - start) * 1e3
    running = race("run(data)", {"": {"run": run, "data": data}})[""] / 1e3
    answer = hashlib.sha256(run(data).tobytes()).hexdigest()
    return answer, [count, tracing, compiling, tracing + compiling, peak_mb(), running]


def peak_mb():
    """IREE compiles in a child process."""
    import resource

    return max(memory_mb("VmHWM"), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)


def call_cost(size=100_000, calls=8):
    """What a call that is not inlined adds at run time. IREE inlines every call, so it has none."""

    def compiled(decorate):
        step = decorate(leaf)

        def kernel(index, data):
            return functools.reduce(lambda x, _: step(x), range(calls), data[index])

        return compile_module(trace(kernel, size))

    # LLVM would inline so small a function, unless it is told not to.
    kept = ircache.outline(attributes={"passthrough": '["noinline"]'})
    data = np.linspace(0.1, 0.9, size, dtype=np.float32)
    runs = {"inlined": compiled(DECORATORS["inlined"]), "a call": compiled(kept)}
    np.testing.assert_array_equal(*(run(data) for run in runs.values()))
    contenders = {name: {"run": run, "data": data} for name, run in runs.items()}
    inlined, called = (ns / (size * calls) for ns in race("run(data)", contenders).values())
    row = ["ns", *(f"{ns:.2f}" for ns in (inlined, called, called - inlined))]
    table(f"Running a helper of five ops on {PACKAGE}", ["", *runs, "difference"], [row])


def timed_caller():
    """A function that calls specialisation `n` in a module of its own, and gives microseconds."""

    @ircache.outline
    def shift(x, n):
        return arith.AddIOp(x, arith.ConstantOp(x.type, n).result).result

    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        entry = func.FuncOp("main", ([ir.IndexType.get()], [])).add_entry_block()

    def call(n, _module=module):  # A block does not keep its module alive.
        start = time.perf_counter()
        with ir.InsertionPoint(entry):
            shift(entry.arguments[0], n)
        return (time.perf_counter() - start) * 1e6

    return call


def specialisations(counts, turns):
    """For each count: microseconds a new specialisation, and a repeat, as a module reaches it."""
    with ir.Context(), ir.Location.unknown():
        callers = {count: timed_caller() for count in counts}
        for count, call in callers.items():
            for n in range(turns, count):
                call(n)
        laps = [[[call(n) for call in callers.values()] for n in range(turns)] for _ in range(2)]
    return zip(counts, np.median(laps, axis=1).T, strict=True)


def main():
    if len(sys.argv) > 1:
        return print(json.dumps(measure(sys.argv[1])))
    repeats = 5 if PACKAGE == "mlir" and not QUICK else 1
    runs = [in_child(__file__, mode) for _ in range(repeats) for mode in DECORATORS]
    if len({answer for answer, _ in runs}) > 1:
        sys.exit("The answers differ.")
    inlined, outlined = (np.median([row for _, row in runs[at::2]], axis=0) for at in (0, 1))
    rows = [
        [name, f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.1f}"]
        for name, a, b in zip(ROWS, inlined, outlined, strict=True)
    ]
    title = f"{LEVELS} levels of helpers on {PACKAGE}, with identical answers"
    table(title, ["", *DECORATORS, "ratio"], rows)
    if PACKAGE == "mlir":
        call_cost()
    sizes = specialisations((100, 1_000), 50) if QUICK else specialisations((1_000, 10_000), 500)
    rows = [[f"{n:,}", *(f"{t:.0f}" for t in times)] for n, times in sizes]
    table("Module size", ["specialisations", "µs for a new one", "µs for a repeat"], rows)


if __name__ == "__main__":
    main()
