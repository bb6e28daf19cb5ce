"""Runs every benchmark, prints Markdown tables, and draws docs/hits.svg.

A quick run has fewer repeats, sizes and bindings. It is noisier, so it leaves the chart alone.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
BINDINGS = ("cute", "jax", "iree")
LABELS = {
    "baseline": "CuTe DSL's lru_cache_ir",
    "functools": "functools.lru_cache (knows no IR)",
    "functools, typed": "functools.lru_cache, typed=True",
    "JAX's": "JAX's weakref_lru_cache",
}


def jobs(upstream, folder, is_quick):
    """Each job's interpreter, arguments and environment."""
    here, pure = sys.executable, {"IRCACHE_PURE_PYTHON": "1"}
    bindings = BINDINGS[:1] if is_quick else BINDINGS
    for binding in bindings:
        yield here, ["bench_hits.py", binding, "--json", folder / f"{binding}.json"], {}
        yield here, ["bench_hits.py", binding, "--json", folder / f"{binding}-pure.json"], pure
        yield here, ["bench_retention.py", binding], {}
    yield here, ["bench_scaling.py", "iree"], {}
    yield here, ["bench_edits.py", "iree"], {}
    for script in ("bench_tracing.py", "bench_report.py", "bench_hashers.py", "bench_outline.py"):
        yield here, [script], {}
    yield here, ["bench_numba.py", *(["--repeats=1"] if is_quick else [])], {}
    yield here, ["bench_persistent.py"], {}
    yield here, ["bench_recording.py"], {}
    yield here, ["bench_iree.py"], {}
    yield here, ["bench_compression.py"], {}
    yield here, ["bench_production.py", "small", *(["--rounds=1"] if is_quick else [])], {}
    if shutil.which("valkey-server") and shutil.which("minio"):
        yield here, ["bench_sharing.py"], {}
    else:
        print("Sharing is left out: it needs valkey-server and minio.", file=sys.stderr)
    if upstream and os.path.exists(upstream):
        yield upstream, ["bench_retention.py", "upstream"], {}
        yield upstream, ["bench_outline.py"], {}
    else:
        print("Upstream MLIR is left out: --upstream names no Python.", file=sys.stderr)


def draw(folder):
    from matplotlib import figure, rc_context

    with_c, pure = (
        json.loads((folder / name).read_text())["int and str"]
        for name in ("cute.json", "cute-pure.json")
    )
    ratios = {LABELS.get(name, name): time / with_c["baseline"] for name, time in with_c.items()}
    ratios["ircache, pure Python"] = pure["ircache"] / pure["baseline"]
    names = sorted(ratios, key=ratios.get, reverse=True)
    chart = figure.Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = chart.subplots()
    colours = ["#0b6e99" if name.startswith("ircache") else "#b0b7bd" for name in names]
    bars = axes.barh(names, [ratios[name] for name in names], color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_xlabel("Time of a hit on f(3, 'x'), as a multiple of CuTe DSL's (lower is better)")
    axes.xaxis.label.set(ha="right", x=1)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ircache"}):
        chart.savefig(HERE.parent / "docs/hits.svg", metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream", help="a Python that has upstream MLIR and ircache")
    parser.add_argument("--quick", action="store_true", help="take minutes, with more noise")
    options = parser.parse_args()
    os.environ["BENCH_QUICK"] = str(int(options.quick))
    with tempfile.TemporaryDirectory() as folder:
        planned = list(jobs(options.upstream, Path(folder), options.quick))
        for number, (python, (script, *args), env) in enumerate(planned, 1):
            print(
                f"[{number}/{len(planned)}] {script}", *args[:1], *env, file=sys.stderr, flush=True
            )
            subprocess.run([python, HERE / script, *args], env=os.environ | env, check=True)
        if not options.quick:
            draw(Path(folder))


if __name__ == "__main__":
    main()
