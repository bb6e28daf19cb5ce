"""What a persistent cache costs besides storage: recording, checking and keying.

With `torch` as its argument, it keys only a model of PyTorch's.
"""

import copy
import hashlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import QUICK, cpu_seconds, in_child, memory_mb, serve_turns, table, take_turns

ROUNDS = 3 if QUICK else 9
GIGABYTE = 10**9


def cache(function):
    import ircache

    return ircache.persistent_cache_ir(function)


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def compile_with_iree(seed):
    import iree.compiler
    from bench_persistent import network

    source = network(layers=2).replace("0.01", f"0.01{seed}")
    flags = ["--iree-llvmcpu-target-cpu=generic"]
    return iree.compiler.compile_str(source, target_backends=["llvm-cpu"], extra_args=flags)


def lower_with_jax(seed):
    import jax
    import numpy as np

    def model(x):
        for n in range(24):
            x = jax.nn.gelu(x @ np.full((x.shape[1], 24 + n + seed), 0.01, np.float32))
        return x

    return jax.jit(model).lower(np.ones((8 + 100 * seed, 16), np.float32)).as_text()


def steps_process(name, library):
    """Misses take turns with uncached calls, each on a new input, after two misses to warm up."""
    __import__(library)
    body, cached = globals()[name], cache(globals()[name])
    cached(100), cached(200)
    pairs = [(seconds(body, 2 * n), seconds(cached, 2 * n + 1)) for n in range(ROUNDS)]
    hits = [seconds(cached, 1) for _ in range(50)]
    assert cached.cache_info()[:2] == (50, ROUNDS + 2)
    return [*map(statistics.median, zip(*pairs, strict=True)), statistics.median(hits)]


def steps():
    rows = []
    for label, *job in (
        ("An IREE compile", "compile_with_iree", "iree.compiler"),
        ("A JAX lowering", "lower_with_jax", "jax"),
        ("The same, if a body was the first to import JAX", "lower_with_jax", "numpy"),
    ):
        plain, miss, hit = in_child(__file__, "steps_process", *job)
        rows.append([label, f"{plain * 1e3:.0f} ms", f"{miss / plain:.2f}x", f"{hit * 1e3:.1f} ms"])
    table("In a process that has warmed up", ["step", "uncached", "a miss", "a hit"], rows)


def afterwards_process(has_missed):
    from iree.compiler import ir

    if has_missed == "yes":
        cache(lambda: str(ir.Module.parse("", ir.Context())))()
    data = [{"shape": [n, n], "name": str(n)} for n in range(2000)]

    def build():
        with ir.Context() as context, ir.Location.unknown():
            context.allow_unregistered_dialects = True
            with ir.InsertionPoint((module := ir.Module.create()).body):
                for _ in range(5000):
                    ir.Operation.create("test.op")
        return module

    serve_turns(lambda: [cpu_seconds(lambda: copy.deepcopy(data)), cpu_seconds(build)])
    sys.exit()


def afterwards():
    variants = {name: ["afterwards_process", name] for name in ("no", "yes")}
    answers = take_turns(__file__, variants, 5 * ROUNDS)
    before, after = (list(map(min, zip(*answers[name], strict=True))) for name in variants)
    names = "deepcopy", "building IR"
    rows = [[name, f"{b / a:.2f}x"] for name, a, b in zip(names, before, after, strict=True)]
    table("After a miss, against a process without ircache", ["work", "time"], rows)


def read_all(folder):
    return sum(len(path.read_bytes()) for path in Path(folder).iterdir())


def files_process(count):
    with tempfile.TemporaryDirectory() as folder:
        cached = cache(read_all)
        cached(folder)
        for n in range(int(count)):
            Path(folder, f"{n}.mlir").write_text(str(n))
        before = memory_mb("VmHWM")
        times = [seconds(step, folder) for step in (read_all, cached, cached)]
    assert cached.cache_info()[:2] == (1, 2)
    return [*times, memory_mb("VmHWM") - before]


def files():
    rows = []
    for count in (1000, 10_000):
        *times, memory = in_child(__file__, "files_process", count)
        rows.append([f"{count:,}", *(f"{t * 1e3:.0f} ms" for t in times), f"{memory:.0f} MB"])
    table("A body that reads files", ["files", "uncached", "a miss", "a hit", "memory"], rows)


class Model:
    def __init__(self, weights):
        self.weights = weights


def weights_process(library):
    import numpy as np

    arrays = [np.ones(GIGABYTE // 40, np.float32) for _ in range(10)]
    if library == "torch":
        import torch

        model = torch.nn.ParameterList(map(torch.from_numpy, arrays))
    else:
        model = Model(arrays)
    cached, before = cache(lambda model: 1), memory_mb("VmHWM")
    cached(model)
    times = [
        (seconds(lambda: [hashlib.sha256(a) for a in arrays]), seconds(cached, model))
        for _ in range(3)
    ]
    return [*map(min, zip(*times, strict=True)), memory_mb("VmHWM") - before]


def weights(library="numpy"):
    hashing, hit, memory = in_child(__file__, "weights_process", library)
    row = [library, f"{hit:.2f} s", f"{hit / hashing:.2f}x", f"{memory:.0f} MB"]
    table("A model with 1 GB of weights", ["arrays", "a hit", "of hashing", "more memory"], [row])


def start_process(library):
    def start():
        module = __import__(library)
        decorate = module.Memory(None).cache if library == "joblib" else module.persistent_cache_ir
        decorate(read_all)

    return cpu_seconds(start)


def start():
    names = "ircache", "joblib"
    times = [[in_child(__file__, "start_process", name) for name in names] for _ in range(ROUNDS)]
    least = map(min, zip(*times, strict=True))
    rows = [[name, f"{t * 1e3:.0f} ms"] for name, t in zip(names, least, strict=True)]
    table("The import and the first decorator", ["cache", "CPU time"], rows)


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith("IRCACHE_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as os.environ["IRCACHE_DIR"]:
        if sys.argv[1:] == ["torch"]:
            weights("torch")
        elif sys.argv[1:]:
            print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
        else:
            steps(), afterwards(), files(), weights(), start()
