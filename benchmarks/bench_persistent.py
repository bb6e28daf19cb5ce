"""`persistent_cache_ir` beside joblib.Memory and JAX's cache."""

import contextlib
import functools
import hashlib
import importlib
import itertools
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from harness import in_child, memory_mb, race, table

ROUNDS = 7
LAYERS = 6
LARGE = 100 * 10**6
LIBRARIES = ("ircache", "joblib")


def decorator(library, folder):
    module = importlib.import_module(library)
    if library == "ircache":
        return module.persistent_cache_ir(directory=folder)
    return module.Memory(folder, verbose=0).cache


def network(layers=LAYERS):
    """Matrix products of different shapes, so that each is compiled on its own."""
    lines, kind = [], "tensor<8x16xf32>"
    for n in range(layers):
        rows, columns = 16 + 8 * n, 24 + 8 * n
        weights, result = f"tensor<{rows}x{columns}xf32>", f"tensor<8x{columns}xf32>"
        lines += [
            f"%w{n} = arith.constant dense<0.0{n + 1}> : {weights}",
            f"%z{n} = arith.constant dense<0.0> : {result}",
            f"%p{n} = linalg.matmul ins(%x{n}, %w{n} : {kind}, {weights})"
            f" outs(%z{n} : {result}) -> {result}",
            f"%x{n + 1} = math.tanh %p{n} : {result}",
        ]
        kind = result
    body = "\n".join([*lines, f"return %x{layers} : {kind}"])
    return f"func.func @main(%x0: tensor<8x16xf32>) -> {kind} {{\n{body}\n}}"


def compile_with_iree(module):
    """Return the binary, and the time that it took to make."""
    import iree.compiler

    start, flags = perf_counter(), ["--iree-llvmcpu-target-cpu=generic"]
    binary = iree.compiler.compile_str(str(module), target_backends=["llvm-cpu"], extra_args=flags)
    return binary, perf_counter() - start


def iree_process(library, folder):
    """Time the decoration and the first call, and then run the binary."""
    import iree.runtime
    import numpy as np
    from iree.compiler import ir

    module = ir.Module.parse(network(), ir.Context())
    text = str(module)  # joblib cannot hash a Module.
    start = perf_counter()
    importlib.import_module(library)
    imported = perf_counter()
    build = decorator(library, folder)(compile_with_iree)
    binary, body = build(module if library == "ircache" else text)
    first = perf_counter()
    build(module if library == "ircache" else text)
    times = {"import": imported - start, "first": first - imported, "next": perf_counter() - first}
    kernels = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")
    answer = kernels.main(np.ones((8, 16), np.float32)).to_host().tolist()
    return {**times, "body": body, "answer": answer}


def jax_process(folder):
    """JAX's cache holds only XLA's results, so this compiles a like network with XLA."""
    import jax
    import numpy as np

    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def model(x):
        for n in range(8 * LAYERS):
            x = jax.numpy.tanh(x @ np.full((x.shape[1], 24 + 8 * n), 0.01, np.float32))
        return x

    lowered = jax.jit(model).lower(np.ones((8, 16), np.float32))
    start = perf_counter()
    lowered.compile()
    return {"first": perf_counter() - start}


def new_processes():
    runs = {name: [] for name in (*LIBRARIES, "jax")}
    for _, name in itertools.product(range(ROUNDS), runs):
        job = ["jax_process"] if name == "jax" else ["iree_process", name]
        with tempfile.TemporaryDirectory() as folder:
            cold, warm = in_child(__file__, *job, folder), in_child(__file__, *job, folder)
        assert cold.get("answer") == warm.get("answer") and cold.get("body") == warm.get("body")
        runs[name].append((cold, warm))

    rows = []
    for name, pairs in runs.items():
        colds, warms = zip(*pairs, strict=True)
        body = statistics.median(cold.get("body", cold["first"]) for cold in colds)
        first = statistics.median(warm["first"] for warm in warms)
        row = [name, f"{body:.2f} s", f"{first * 1e3:.1f} ms", f"{body / first:.0f}x"]
        if name in LIBRARIES:
            extra = statistics.median(cold["first"] - cold["body"] for cold in colds)
            row.append(f"{extra * 1e3:.0f} ms, {extra / body:.1%}")
            for step in ("next", "import"):
                row.append(f"{statistics.median(warm[step] for warm in warms) * 1e3:.1f} ms")
        rows.append(row + ["-"] * (7 - len(row)))
    headings = ["cache", "compile", "second process", "speed-up", "a cold call adds", "next hit"]
    table("A compile in a new process", [*headings, "import"], rows)


def zeros(key, size):
    return bytes(size)


@contextlib.contextmanager
def full_store(count):
    """Yield a function whose store has this many entries and no room, so that writes evict."""
    with tempfile.TemporaryDirectory() as folder:
        cached = decorator("ircache", folder)(zeros)
        cached(0, 1000)
        (entry,) = Path(folder).glob("*/*.ircache")
        data = entry.read_bytes()
        for _ in range(count - 1):
            entry.with_stem(os.urandom(32).hex()).write_bytes(data)

        def call(key):
            os.environ["IRCACHE_MAX_SIZE"] = f"{count * len(data)}B"
            return cached(key, 1000)

        yield call


def many_entries():
    with (
        tempfile.TemporaryDirectory() as folder,
        full_store(1000) as small,
        full_store(100_000) as large,
    ):
        calls = {
            "ircache, 1,000 entries": small,
            "ircache, 100,000 entries": large,
            "joblib, with no bound": functools.partial(
                decorator("joblib", folder)(zeros), size=1000
            ),
        }
        stores = {name: [] for name in calls}
        # The larger store is listed once in this many evictions.
        for key, (name, call) in itertools.product(range(10_000, 0, -1), calls.items()):
            start = perf_counter()
            call(key)
            stores[name].append(perf_counter() - start)
        hits = race("call(1)", {name: {"call": call} for name, call in calls.items()})
    del os.environ["IRCACHE_MAX_SIZE"]
    rows = []
    for name, times in stores.items():
        seconds = hits[name] / 1e9, statistics.median(times), statistics.mean(times), max(times)
        rows.append([name, *(f"{time * 1e3:,.2f}" for time in seconds)])
    headings = ["cache", "hit", "median store", "mean store", "slowest store"]
    table("Entries of 1 kB, in milliseconds", headings, rows)


def large_process(library, folder):
    cached = decorator(library, folder)(zeros)
    cached(0, 1)
    before, start = memory_mb(), perf_counter()
    assert len(cached(0, LARGE)) == LARGE
    return {"seconds": perf_counter() - start, "memory": memory_mb("VmHWM") - before}


def read_and_hash(folder):
    path = max(Path(folder).glob("*/*.ircache"), key=os.path.getsize)
    start = perf_counter()
    hashlib.sha256(path.read_bytes())
    return perf_counter() - start


def large_entry():
    with tempfile.TemporaryDirectory() as folder:
        jobs = {name: (__file__, "large_process", name, folder) for name in LIBRARIES}
        for job in jobs.values():
            in_child(*job)
        plain, hits = [], {name: [] for name in jobs}
        for _ in range(ROUNDS):
            plain.append(read_and_hash(folder))
            for name, job in jobs.items():
                hits[name].append(in_child(*job))
    rows = []
    for name, runs in hits.items():
        seconds, memory = (statistics.median(run[key] for run in runs) for key in runs[0])
        ratio = seconds / statistics.median(plain)
        rows.append(
            [name, f"{seconds * 1e3:.0f} ms", f"{ratio:.2f}x", f"{memory * 2**20 / LARGE:.1f}x"]
        )
    table("A hit on 100 MB", ["cache", "time", "of reading and hashing", "peak memory"], rows)


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith("IRCACHE_")]:
        del os.environ[name]
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        new_processes(), many_entries(), large_entry()
