"""A tower of four levels of helpers, inlined and outlined, on upstream MLIR or else on IREE."""

import hashlib
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from harness import in_child, memory_mb, race, table

import ircache

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
from cpu import PACKAGE, compile_module, count_ops, ir
from tiny_dsl import arith, func, trace
from tower import SIZE, tower

DECORATORS = {"inlined": lambda function: function, "outlined": ircache.outline}
ROWS = ("ops", "trace, ms", "compile, ms", "trace and compile, ms", "peak memory, MB", "run, µs")


def measure(mode):
    compile_module(trace(tower(DECORATORS[mode], 0), SIZE))  # Loads the compiler.
    data = np.linspace(0.1, 0.9, SIZE, dtype=np.float32)
    start = time.perf_counter()
    module = trace(tower(DECORATORS[mode], 4), SIZE)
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


def specialisations(count):
    """Microseconds a new specialisation, and a repeated call, once the module has `count`."""

    @ircache.outline
    def shift(x, n):
        return arith.AddIOp(x, arith.ConstantOp(x.type, n).result).result

    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            entry = func.FuncOp("main", ([ir.IndexType.get()], [])).add_entry_block()

        def call(n):
            start = time.perf_counter()
            with ir.InsertionPoint(entry):
                shift(entry.arguments[0], n)
            return (time.perf_counter() - start) * 1e6

        return [statistics.median(list(map(call, range(count)))[-500:]) for _ in range(2)]


def main():
    if len(sys.argv) > 1:
        return print(json.dumps(measure(sys.argv[1])))
    repeats = 5 if PACKAGE == "mlir" else 1
    runs = [in_child(__file__, mode) for _ in range(repeats) for mode in DECORATORS]
    if len({answer for answer, _ in runs}) > 1:
        sys.exit("The answers differ.")
    inlined, outlined = (np.median([row for _, row in runs[at::2]], axis=0) for at in (0, 1))
    rows = [
        [name, f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.1f}"]
        for name, a, b in zip(ROWS, inlined, outlined, strict=True)
    ]
    table(f"The tower on {PACKAGE}, with identical answers", ["", *DECORATORS, "ratio"], rows)
    rows = [[f"{n:,}", *(f"{t:.0f}" for t in specialisations(n))] for n in (1_000, 10_000)]
    table("Module size", ["specialisations", "µs for a new one", "µs for a repeat"], rows)


if __name__ == "__main__":
    main()
