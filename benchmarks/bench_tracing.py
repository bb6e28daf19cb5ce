"""Whole programs: tracing CuTe kernels, and a JAX lowering that uses no cache.

Each variant lives in its own process, since the hooks cannot be taken out. The processes take
turns, and are started several times over, since memory layout alone moves a time by a percent.
"""

import contextlib
import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import in_child, table

TESTS = Path(__file__).resolve().parent.parent / "tests"
STARTS, WARM_UP, TURNS = 32, 8, 64
COMPARISONS = {
    "tracing a CuTe kernel": ("cute", "ircache"),
    "tracing, stock against itself": ("cute", "stock"),  # How much of a ratio is noise.
    "lowering a JAX model": ("jax", "ircache"),
    "lowering, stock against itself": ("jax", "stock"),
}


def cute_workload(variant):
    os.environ["CUTE_DSL_DRYRUN"] = "1"
    if variant == "ircache":
        from ircache.integrations import cute

        cute.install()
    sys.path.insert(0, str(TESTS / "integration/cute_dsl"))
    from cute_kernels import KERNELS, cute

    for arguments in itertools.cycle(KERNELS.values()):
        yield functools.partial(cute.compile, *arguments())


def jax_workload(variant):
    if variant == "ircache":
        import ircache  # noqa: F401
    sys.path.insert(0, str(TESTS / "integration/jax_lowering"))
    from jax_model import jax, traced

    program = traced(8)
    while True:
        jax.clear_caches()  # Or JAX would reuse its lowering.
        yield program.lower


def serve(workload, variant):
    """Do one job for each line of input, and print how long it took."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    jobs = {"cute": cute_workload, "jax": jax_workload}[workload](variant)
    for _ in sys.stdin:
        job = next(jobs)
        start = time.perf_counter()
        job()
        print("seconds", time.perf_counter() - start, flush=True)


def ask(process):
    print(file=process.stdin, flush=True)
    return next(float(line.split()[1]) for line in process.stdout if line.startswith("seconds"))


def take_turn(one, other, turn):
    """Each goes first half of the time, on every one of the eight kernels."""
    if (turn + turn // 8) % 2:
        return ask(one), ask(other)
    return (ask(other), ask(one))[::-1]


def start_pair(workload, variants):
    """The two variants' times, turn by turn."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, __file__, workload]
    with (
        subprocess.Popen([*command, variants[0]], **pipes) as one,
        subprocess.Popen([*command, variants[1]], **pipes) as other,
    ):
        return [take_turn(one, other, turn) for turn in range(WARM_UP + TURNS)][WARM_UP:]


def compare(workload, variant):
    """Each start's median time for the stock program, and median ratio of the variant's to it."""
    for start in range(STARTS):
        # Neither side may always be the process that loads first.
        order = slice(None, None, -1 if start % 2 else 1)
        pairs = [pair[order] for pair in start_pair(workload, ("stock", variant)[order])]
        yield statistics.median(a for a, _ in pairs), statistics.median(b / a for a, b in pairs)


def count_ops():
    """The ops that the tests' kernels trace to, with each cache."""
    script = TESTS / "integration/cute_dsl/cute_scenarios.py"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        env = os.environ | {"CUTE_DSL_KEEP": "cubin"}
        runs = {
            mode: in_child(script, "kernels", mode, env=env)
            for mode in ("no cache", "stock", "ircache")
        }
    ops = {mode: sum(k["ops"] for k in run["kernels"].values()) for mode, run in runs.items()}
    rows = [[mode, f"{n:,}", f"{1 - n / ops['no cache']:.1%}"] for mode, n in ops.items()]
    table("Nine CuTe kernels", ["", "ops traced", "saved"], rows)
    print("\nircache took {calls:,} calls, and {bypasses:,} skipped it.".format(**runs["ircache"]))


def main():
    if len(sys.argv) > 2:
        return serve(*sys.argv[1:])
    rows = []
    for label, (workload, variant) in COMPARISONS.items():
        times, ratios = zip(*compare(workload, variant), strict=True)
        stock = f"{statistics.median(times) * 1e3:.1f}"
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        rows.append([label, stock, f"{statistics.median(ratios):.3f}", spread])
    table("Whole programs", ["", "stock, ms", "ratio", "range over starts"], rows)
    count_ops()


if __name__ == "__main__":
    main()
