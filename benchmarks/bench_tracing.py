"""Whole programs: tracing CuTe kernels, and a JAX lowering that uses no cache.

Each variant lives in its own process, since the hooks cannot be taken out. The processes take
turns, and are started several times over, since memory layout alone moves a time by a percent.
"""

import gc
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

TESTS = Path(__file__).parent.parent / "tests"
STARTS, TURNS = 8, 12


def cute_workload(variant):
    os.environ["CUTE_DSL_DRYRUN"] = "1"
    if variant == "ircache":
        from ircache.integrations import cute

        cute.install()
    sys.path.insert(0, str(TESTS / "cute_integration"))
    from cute_kernels import KERNELS, cute

    return lambda: [cute.compile(*arguments()) for arguments in KERNELS.values()]


def jax_workload(variant):
    if variant == "ircache":
        import ircache  # noqa: F401
    sys.path.insert(0, str(TESTS / "jax_integration"))
    from jax_model import jax, traced

    def lower():
        for _ in range(5):
            jax.clear_caches()
            program = traced(8)
            start = time.perf_counter()
            program.lower()
            yield time.perf_counter() - start

    return lower


def serve(workload, variant):
    """Do the work once for each line of input, and print how long it took."""
    work = {"cute": cute_workload, "jax": jax_workload}[workload](variant)
    for _ in sys.stdin:
        gc.collect()
        start = time.perf_counter()
        parts = list(work())
        seconds = sum(parts) if workload == "jax" else time.perf_counter() - start
        print("seconds", seconds, flush=True)


def ask(process):
    print(file=process.stdin, flush=True)
    return next(float(line.split()[1]) for line in process.stdout if line.startswith("seconds"))


def compare(workload):
    """Each start's median times without and with ircache, and its median ratio."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    for _ in range(STARTS):
        command = [sys.executable, __file__, workload]
        with (
            subprocess.Popen([*command, "stock"], **pipes) as stock,
            subprocess.Popen([*command, "ircache"], **pipes) as ours,
        ):
            pairs = [(ask(stock), ask(ours)) for _ in range(TURNS + 2)][2:]
        yield [statistics.median(x) for x in zip(*((a, b, b / a) for a, b in pairs), strict=True)]


def main():
    from harness import table

    if len(sys.argv) > 2:
        return serve(*sys.argv[1:])
    rows = []
    for workload, label in (("cute", "tracing 8 CuTe kernels"), ("jax", "5 JAX lowerings")):
        stock, ours, ratios = zip(*compare(workload), strict=True)
        times = [f"{statistics.median(each) * 1e3:.1f}" for each in (stock, ours)]
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        rows.append([label, *times, f"{statistics.median(ratios):.3f}", spread])
    table("Whole programs", ["ms", "stock", "with ircache", "ratio", "range over starts"], rows)


if __name__ == "__main__":
    main()
