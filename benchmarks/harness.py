"""Interleaved timing, and tables."""

import importlib
import json
import statistics
import subprocess
import sys
import timeit

PACKAGES = {
    "cute": "cutlass._mlir",
    "jax": "jaxlib.mlir",
    "iree": "iree.compiler",
    "upstream": "mlir",
}


def load_ir(binding):
    return importlib.import_module(f"{PACKAGES[binding]}.ir")


def race(statement, contenders, *, rounds=25, seconds=0.004):
    """Median nanoseconds a run of `statement`, under each contender's names, taking turns."""
    timers = {name: timeit.Timer(statement, globals=names) for name, names in contenders.items()}
    runs = {name: max(int(seconds * 20 / min(t.repeat(3, 20))), 1) for name, t in timers.items()}
    times = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            times[name].append(timer.timeit(runs[name]) / runs[name] * 1e9)
    return {name: statistics.median(samples) for name, samples in times.items()}


def in_child(script, *args, env=None):
    """Run a script that prints JSON on its last line, in a new process."""
    command = [sys.executable, script, *map(str, args)]
    output = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def memory_mb(field="VmRSS"):
    """Resident memory now, or with VmHWM at its peak. Linux only."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def table(title, headings, rows):
    print(f"\n### {title}\n")
    for row in (headings, ["---"] + ["---:"] * (len(headings) - 1), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
