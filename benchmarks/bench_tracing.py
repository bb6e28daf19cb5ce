"""Whole programs: tracing CuTe kernels, and a JAX lowering that uses no cache.

The variants take turns, and are started several times over, since memory layout alone moves a time
by a percent.
"""

import contextlib
import functools
import itertools
import os
import statistics
import sys
import tempfile
from pathlib import Path

from harness import QUICK, cpu_seconds, in_child, serve_turns, table, take_turns

TESTS = Path(__file__).resolve().parent.parent / "tests"
STARTS, TURNS = (1, 64) if QUICK else (8, 96)
WARM_UP = 8  # The first trace of each kernel pays for imports.
VARIANTS = {
    "stock": "stock",
    "stock again": "stock",  # It shows how much of a ratio is noise.
    "ircache": "ircache",
    "ircache, pure Python": "pure",
}


def cute_workload(variant):
    os.environ["CUTE_DSL_DRYRUN"] = "1"
    if variant != "stock":
        from ircache.integrations import cute

        cute.install()
    sys.path.insert(0, str(TESTS / "integration/cute_dsl"))
    from cute_kernels import KERNELS, cute

    kernels = itertools.cycle(KERNELS.values())
    return lambda: cpu_seconds(functools.partial(cute.compile, *next(kernels)()))


def jax_workload(variant):
    if variant != "stock":
        from ircache import lru_cache_ir  # noqa: F401 (This wraps the binding.)
    sys.path.insert(0, str(TESTS / "integration/jax_lowering"))
    from jax_model import jax, traced

    program = traced(8)

    def lower():
        jax.clear_caches()  # Or JAX would reuse its lowering.
        return cpu_seconds(program.lower)

    return lower


def serve(workload, variant):
    if variant == "pure":
        os.environ["IRCACHE_PURE_PYTHON"] = "1"
    serve_turns({"cute": cute_workload, "jax": jax_workload}[workload](variant))


def compare(title, workload):
    variants = {label: [workload, variant] for label, variant in VARIANTS.items()}
    times, ratios = ({label: [] for label in variants} for _ in range(2))
    for _ in range(STARTS):
        answers = take_turns(__file__, variants, WARM_UP + TURNS)
        seconds = {label: turns[WARM_UP:] for label, turns in answers.items()}
        for label, own in seconds.items():
            pairs = zip(own, seconds["stock"], strict=True)
            ratios[label].append(statistics.median(mine / stock for mine, stock in pairs))
            times[label].append(statistics.median(own))
    rows = [
        [
            label,
            f"{statistics.median(times[label]) * 1e3:.1f}",
            f"{statistics.median(each):.3f}",
            f"{min(each):.3f} to {max(each):.3f}",
        ]
        for label, each in ratios.items()
    ]
    table(title, ["", "CPU ms", "against stock", "range over starts"], rows)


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
    kernels = len(runs["stock"]["kernels"])
    table(f"Ops in {kernels} CuTe kernels", ["", "ops traced", "saved"], rows)
    print("\nircache took {calls:,} calls, and {bypasses:,} skipped it.".format(**runs["ircache"]))


def main():
    if len(sys.argv) > 2:
        return serve(*sys.argv[1:])
    compare("Tracing a CuTe kernel", "cute")
    compare("Lowering a JAX model", "jax")
    count_ops()


if __name__ == "__main__":
    main()
