"""Compile a trivial function over a deeply nested StructRef, with and without `install()`.

Usage: python benchmarks/bench_numba.py [--depth N] [--repeats N]
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numba
from numba import njit, types
from numba.core.environment import Environment
from numba.experimental import structref

from ircache.integrations.numba import install

ROWS = (
    ("symbol", "Symbol (bytes)"),
    ("ir", "LLVM IR (bytes)"),
    ("cache", "Cache files, `.nbc` and `.nbi` (bytes)"),
    ("memo", "Longest `Environment._memo` key (bytes)"),
    ("time", "Compile time (ms)"),
    ("peak", "Peak memory of the process (MB)"),
)


@structref.register
class BinaryExpressionNodeType(types.StructRef):
    pass


def trivial(node: object) -> int:
    return 1


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(depth: int) -> dict[str, float]:
    # The first compilation in a process also loads Numba's registries and starts LLVM.
    njit(lambda x: x + 1)(1)

    function = njit(cache=True)(trivial)
    start = time.perf_counter()
    node = types.float64
    for _ in range(depth):
        node = BinaryExpressionNodeType([("left_operand", node), ("right_operand", node)])
    function.compile((node,))
    seconds = time.perf_counter() - start
    # Printing the IR would raise the peak.
    peak = peak_megabytes()

    cache_files = Path(function.stats.cache_path).glob("*.nb?")
    return {
        "symbol": len(function.overloads[node,].fndesc.mangled_name),
        "ir": len(function.inspect_llvm((node,))),
        "cache": sum(path.stat().st_size for path in cache_files),
        "memo": max(map(len, Environment._memo)),
        "time": seconds * 1e3,
        "peak": peak,
    }


def measure_in_new_process(mode: str, depth: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        report = subprocess.check_output(
            [sys.executable, __file__, f"--child={mode}", f"--depth={depth}"],
            env={**os.environ, "NUMBA_CACHE_DIR": cache},
        )
    figures: dict[str, float] = json.loads(report)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--depth", type=int, default=11, help="levels of nesting")
    parser.add_argument("--repeats", type=int, default=5, help="processes for each column")
    parser.add_argument("--child", choices=("stock", "installed"), help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.depth < 1 or args.repeats < 1:
        parser.error("--depth and --repeats must be at least 1")
    if args.child:
        if args.child == "installed":
            install()
        print(json.dumps(measure(args.depth)))
        return

    # The modes alternate, so that a change in the machine's load falls on both.
    runs = [
        [measure_in_new_process(mode, args.depth) for mode in ("stock", "installed")]
        for _ in range(args.repeats)
    ]
    print(
        f"Numba {numba.__version__}, Python {sys.version.split()[0]}, depth {args.depth}, "
        f"median of {args.repeats}\n"
    )
    print("| | Stock | Installed | Ratio |\n| --- | ---: | ---: | ---: |")
    for key, label in ROWS:
        stock, installed = (statistics.median(run[side][key] for run in runs) for side in (0, 1))
        print(f"| {label} | {stock:,.0f} | {installed:,.0f} | {stock / installed:,.1f} |")


if __name__ == "__main__":
    main()
