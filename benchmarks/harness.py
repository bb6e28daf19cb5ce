"""Interleaved timing, and tables."""

import contextlib
import importlib
import json
import os
import random
import subprocess
import sys
import time
import timeit

PACKAGES = {
    "cute": "cutlass._mlir",
    "jax": "jaxlib.mlir",
    "iree": "iree.compiler",
    "upstream": "mlir",
}
# `run.py --quick` sets this, for fewer repeats and smaller sizes.
QUICK = os.environ.get("BENCH_QUICK") == "1"


def load_ir(binding):
    return importlib.import_module(f"{PACKAGES[binding]}.ir")


def load_arith(ir, context):
    if ir.__name__.startswith("jaxlib"):
        from jaxlib.mlir._mlir_libs import _jax_mlir_ext

        _jax_mlir_ext.register_dialects(registry := ir.DialectRegistry())
        context.append_dialect_registry(registry)
    context.get_dialect_descriptor("arith")


def race(statement, contenders, *, rounds=10 if QUICK else 100, seconds=0.001):
    """The least CPU nanoseconds a run of `statement`, under each contender's names, taking turns.

    The turns are many and short, so that each contender gets some that nothing disturbs.
    """
    timers = {
        name: timeit.Timer(statement, timer=time.process_time, globals=names)
        for name, names in contenders.items()
    }
    runs = {name: max(int(seconds * 20 / min(t.repeat(3, 20))), 1) for name, t in timers.items()}
    times = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            times[name].append(timer.timeit(runs[name]) / runs[name] * 1e9)
    return {name: min(samples) for name, samples in times.items()}


def in_child(script, *args, env=None):
    """Run a script that prints JSON on its last line, in a new process."""
    command = [sys.executable, script, *map(str, args)]
    output = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def take_turns(script, variants, turns):
    """Run `script` once for each variant's arguments, and return each variant's answers.

    Importing ircache cannot be undone, so a variant needs its own process. The processes work one
    at a time, in a shuffled order, so that a change in the machine's speed falls on all.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        processes = {
            name: stack.enter_context(subprocess.Popen([sys.executable, script, *args], **pipes))
            for name, args in variants.items()
        }
        answers, order = {name: [] for name in variants}, random.Random(0)
        for _ in range(turns):
            for name in order.sample(list(variants), len(variants)):
                answers[name].append(_ask(processes[name]))
    return answers


def _ask(process):
    print(file=process.stdin, flush=True)
    for line in process.stdout:
        if line.startswith("answer "):
            return json.loads(line.removeprefix("answer "))
    raise subprocess.CalledProcessError(process.wait(), process.args)


def serve_turns(job):
    """The other side of `take_turns`: call `job` at each turn. All variants share one core."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for _ in sys.stdin:
        print("answer", json.dumps(job()), flush=True)


def cpu_seconds(job):
    start = time.process_time()
    job()
    return time.process_time() - start


def memory_mb(field="VmRSS"):
    """Resident memory now, or with VmHWM at its peak. Linux only."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def table(title, headings, rows):
    print(f"\n### {title}\n")
    for row in (headings, ["---"] + ["---:"] * (len(headings) - 1), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
