"""CuTe DSL on kernels of flash-attn-4 and quack: stock, a cold store and a warm one.

`make bench-production` installs them. The workload `small` needs only CuTe DSL.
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


def helpers(names, rounds):
    def compare(name, modes, **env):
        """Each mode's hit rate, and its least time to trace as a multiple of stock's."""
        runs = collections.defaultdict(list)
        for _ in range(rounds):
            for mode in ("stock", *modes):
                runs[mode].append(measure(name, mode, CUTE_DSL_DRYRUN="1", **env))
        least = {mode: min(run["seconds"]["tracing"] for run in runs[mode]) for mode in runs}
        for mode in modes:
            counts = runs[mode][0]["helpers"]
            yield f"{counts['hits'] / sum(counts.values()):.0%}, {least[mode] / least['stock']:.2f}"

    lines = {"CUTE_DSL_LINEINFO": "1"}
    rows = [
        [name, *compare(name, ["memory"]), *compare(name, ["memory", "shared"], **lines)]
        for name in names
    ]
    headings = ["", "default", "line info", "and share_locations"]
    table("The helpers' hits, and the time to trace against stock's", headings, rows)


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


def startup(rounds):
    installs = {
        "stock": "",
        "install()": "from ircache.integrations.cute import install; install()",
        "persistent": "from ircache.integrations.cute import install; install(persistent=True)",
    }
    seconds = collections.defaultdict(list)
    for _ in range(5 * rounds):
        for label, install in installs.items():
            program = f"{install}\nimport cutlass.cute, time; print(time.process_time())"
            seconds[label].append(in_child("-c", program))
    least = {label: min(each) for label, each in seconds.items()}
    rows = [
        [label, f"{time * 1e3:.0f}", f"{(time - least['stock']) * 1e3:.0f}"]
        for label, time in least.items()
    ]
    table("Importing CuTe DSL", ["", "CPU ms", "more than stock"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    tables = ("times", "helpers", "startup", "sharing")
    parser.add_argument("--table", choices=tables, default="times")
    options = parser.parse_args()
    names = options.names or [name for name in WORKLOADS if name != "small"]
    if unknown := set(names) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.table == "times":
        compile_times(names, options.rounds)
    elif options.table == "helpers":
        helpers(names, options.rounds)
    elif options.table == "startup":
        startup(options.rounds)
    else:
        sharing(names[0])


if __name__ == "__main__":
    main()
