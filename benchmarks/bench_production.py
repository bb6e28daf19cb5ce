"""CuTe DSL on kernels of flash-attn-4 and quack: stock, a cold store and a warm one.

docs/cute.md says what to install. The workload `small` needs only CuTe DSL.
"""

import argparse
import collections
import concurrent.futures
import os
import sys
import tempfile
from pathlib import Path

from harness import in_child, table
from production_workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
STEPS = ("rewriting", "tracing", "lowering", "engine")
MODES = {"stock": "stock", "cold": "persistent", "warm": "persistent"}


def measure(name, mode, **env):
    ours = {key: value for key, value in os.environ.items() if key != "IRCACHE_REMOTE"}
    return in_child(HERE / "production_workloads.py", name, mode, env=ours | env)


def fastest_runs(name, rounds):
    """One compile's time swings, so the modes take turns and the least of each is kept."""
    runs = collections.defaultdict(list)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as store:
            for label, mode in MODES.items():
                runs[label].append(measure(name, mode, IRCACHE_DIR=store))
    cubins = runs["stock"][0]["cubins"]
    assert cubins and all(run["cubins"] == cubins for each in runs.values() for run in each), name
    assert all(run["kernels"]["misses"] == len(cubins) for run in runs["cold"]), name
    assert all(run["kernels"]["hits"] == len(cubins) for run in runs["warm"]), name
    return {
        label: min((run["seconds"] for run in each), key=lambda seconds: seconds["total"])
        for label, each in runs.items()
    }


def compile_times(names, rounds):
    best = {name: fastest_runs(name, rounds) for name in names}
    best["all"] = {
        label: sum(
            (collections.Counter(each[label]) for each in best.values()), collections.Counter()
        )
        for label in MODES
    }
    rows = []
    for name, each in best.items():
        stock, cold, warm = (each[label]["total"] for label in MODES)
        rows.append([name, f"{stock:.2f}", f"{cold / stock:.2f}", f"{warm / stock:.2f}"])
    table("Compile time, with stock's cubins", ["", "stock, s", "cold", "warm"], rows)
    rows = [[label, *(f"{best['all'][label][step]:.2f}" for step in STEPS)] for label in MODES]
    table("Where it goes, in seconds", ["", *STEPS], rows)


def hit_rates(names):
    def rate(name, mode, **env):
        counts = measure(name, mode, **env)["helpers"]
        return f"{counts['hits'] / sum(counts.values()):.0%}"

    lines = {"CUTE_DSL_LINEINFO": "1"}
    rows = [
        [name, rate(name, "memory"), rate(name, "memory", **lines), rate(name, "shared", **lines)]
        for name in names
    ]
    table("Hits of the helpers", ["", "default", "line info", "and share_locations"], rows)


def sharing(name):
    sys.path.insert(0, str(HERE.parent / "tests/helpers"))
    from servers import Valkey

    def machine(_):
        with tempfile.TemporaryDirectory() as store:
            return measure(name, "persistent", IRCACHE_DIR=store, IRCACHE_REMOTE=server.url)

    with Valkey() as server, concurrent.futures.ThreadPoolExecutor() as pool:
        runs = list(pool.map(machine, range(2)))
    stock = measure(name, "stock")["cubins"]
    rows = [
        [number, run["kernels"]["misses"], run["kernels"]["hits"], run["cubins"] == stock]
        for number, run in enumerate(runs, 1)
    ]
    table(f"{name} on one server", ["process", "compiled", "read", "stock's cubins"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--table", choices=("times", "hits", "sharing"), default="times")
    options = parser.parse_args()
    names = options.names or [name for name in WORKLOADS if name != "small"]
    if unknown := set(names) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.table == "times":
        compile_times(names, options.rounds)
    elif options.table == "hits":
        hit_rates(names)
    else:
        sharing(names[0])


if __name__ == "__main__":
    main()
