"""CuTe DSL on kernels of flash-attn-4 and quack: stock, ircache, and their own caches.

`make bench-production` installs them. The workload `small` needs only CuTe DSL.
"""

import argparse
import collections
import concurrent.futures
import os
import statistics
import sys
import tempfile
from pathlib import Path

from harness import in_child, table
from production_workloads import OTHERS, WORKLOADS

HERE = Path(__file__).resolve().parent
STEPS = ("rewriting", "tracing", "lowering", "engine")
# Each mode runs cold and then warm, with a folder of its own.
MODES = ("persistent", "skip", "own")
COLUMNS = {
    "cold": ("persistent", "cold"),
    "warm": ("persistent", "warm"),
    "skip, cold": ("skip", "cold"),
    "skip, warm": ("skip", "warm"),
    "own cache, warm": ("own", "warm"),
}
STOCK = "stock", "cold"


def measure(name, mode, **env):
    ours = {key: value for key, value in os.environ.items() if key != "IRCACHE_REMOTE"}
    return in_child(HERE / "production_workloads.py", name, mode, env=ours | env)


def fastest_runs(name, rounds):
    """One compile's time swings, so the modes take turns and the least of each is kept."""
    runs = collections.defaultdict(list)
    for _ in range(rounds):
        runs[STOCK].append(measure(name, "stock"))
        for mode in MODES[: 2 if name == "small" else None]:
            with tempfile.TemporaryDirectory() as store:
                for state in ("cold", "warm"):
                    runs[mode, state].append(measure(name, mode, IRCACHE_DIR=store))
    cubins = runs[STOCK][0]["cubins"]
    for (mode, state), each in runs.items():
        for run in each:
            # A hit in a library's own cache does not reach `cute.compile`.
            assert cubins and run["cubins"] == ([] if (mode, state) == ("own", "warm") else cubins)
            if cache := {"persistent": "compile", "skip": "trace"}.get(mode):
                assert run[cache]["hits" if state == "warm" else "misses"] == len(cubins), name
    return {key: min(each, key=lambda run: run["seconds"]["total"]) for key, each in runs.items()}


def compile_times(names, rounds):
    best, sums = {}, collections.defaultdict(collections.Counter)
    for name in names:
        best[name] = {key: run["seconds"] for key, run in fastest_runs(name, rounds).items()}
        for key, seconds in best[name].items():
            sums[key].update(seconds)
    rows = []
    for name, each in (best | {"all": sums}).items():
        stock = each[STOCK]["total"]
        ratios = (f"{each[k]['total'] / stock:.3f}" if k in each else "" for k in COLUMNS.values())
        rows.append([name, f"{stock:.2f}", *ratios])
    table("Compile time against stock's, with stock's cubins", ["", "stock, s", *COLUMNS], rows)
    keys = {"stock": STOCK, "warm": COLUMNS["warm"]}
    rows = [[label, *(f"{sums[key][step]:.2f}" for step in STEPS)] for label, key in keys.items()]
    table("Where it goes, in seconds", ["", *STEPS], rows)


def later_kernels(rounds):
    best = fastest_runs("sixteen", rounds)
    rows = []
    for label, key in {"stock": STOCK, **COLUMNS}.items():
        first, *later = best[key]["each"] or [None]
        times = (first, statistics.median(later)) if later else ()
        cells = [f"{seconds * 1e3:.0f}" for seconds in times] or ["", ""]
        rows.append([label, *cells, f"{best[key]['seconds']['total'] * 1e3:.0f}"])
    table(
        "Sixteen small kernels in one process, ms", ["", "first", "median of the rest", "all"], rows
    )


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
        [number, run["compile"]["misses"], run["compile"]["hits"], run["cubins"] == stock]
        for number, run in enumerate(runs, 1)
    ]
    table(f"{name} on one server", ["process", "compiled", "read", "stock's cubins"], rows)


def startup(rounds):
    installs = {
        "stock": "",
        "install()": "from ircache.integrations.cute import install; install()",
        "persistent": "from ircache.integrations.cute import install; install(persistent=True)",
    }
    installs["skip_tracing"] = installs["persistent"].replace("persistent", "skip_tracing")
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
    tables = ("times", "sixteen", "helpers", "startup", "sharing")
    parser.add_argument("--table", choices=tables, default="times")
    options = parser.parse_args()
    names = options.names or list(WORKLOADS)
    if unknown := set(names) - {*WORKLOADS, *OTHERS}:
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.table == "times":
        compile_times(names, options.rounds)
    elif options.table == "sixteen":
        later_kernels(options.rounds)
    elif options.table == "helpers":
        helpers(names, options.rounds)
    elif options.table == "startup":
        startup(options.rounds)
    else:
        sharing(names[0])


if __name__ == "__main__":
    main()
