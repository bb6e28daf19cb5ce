"""IREE's first compile in a new process: alone, with an empty store, and with a warm one.

The rows for iree-turbine need the environment of `make test-torch`.
"""

import hashlib
import importlib.util
import json
import os
import statistics
import sys
import tempfile
from time import perf_counter

from harness import QUICK, in_child, table

FLAGS = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host"]
LAYERS = 12
ROUNDS = 1 if QUICK else 3
MATMUL = """
func.func @f{n}(%a: tensor<{n}x{n}xf32>, %b: tensor<{n}x{n}xf32>) -> tensor<{n}x{n}xf32> {{
  %c = arith.constant dense<0.0> : tensor<{n}x{n}xf32>
  %0 = linalg.matmul ins(%a, %b : tensor<{n}x{n}xf32>, tensor<{n}x{n}xf32>)
                     outs(%c : tensor<{n}x{n}xf32>) -> tensor<{n}x{n}xf32>
  return %0 : tensor<{n}x{n}xf32>
}}"""
SOURCE = "".join(MATMUL.format(n=50 + 7 * layer) for layer in range(LAYERS))


def with_compile_str():
    from iree.compiler import compile_str

    return 0.0, lambda: compile_str(SOURCE, extra_args=FLAGS)


def in_process():
    from iree.compiler.api import Output, Session, Source

    def compile():
        session, output = Session(), Output.open_membuffer()
        session.set_flags(*FLAGS)
        invocation = session.invocation()
        invocation.parse_source(Source.wrap_buffer(session, SOURCE.encode()))
        assert invocation.execute()
        invocation.output_vm_bytecode(output)
        return output.map_memory()

    return 0.0, compile


def with_turbine(width):
    import torch
    from iree.turbine import aot

    torch.manual_seed(0)
    layers = [torch.nn.Linear(width + 8 * n, width + 8 * (n + 1)) for n in range(LAYERS)]
    model = torch.nn.Sequential(*(each for layer in layers for each in (layer, torch.nn.GELU())))
    start = perf_counter()
    exported = aot.export(model, torch.ones(16, width))
    exported.session.set_flags(*FLAGS)
    return perf_counter() - start, lambda: exported.compile(None, target_backends=None).map_memory()


WORKLOADS = {"compile_str": with_compile_str, "in-process API": in_process}
if importlib.util.find_spec("iree.turbine"):
    WORKLOADS["iree-turbine, 0.6 MB of weights"] = lambda: with_turbine(64)
    WORKLOADS["iree-turbine, 55 MB of weights"] = lambda: with_turbine(1024)


def child(name, is_cached):
    """IREE is imported first, so that the time of `install()` has all of ircache's imports."""
    importlib.import_module("iree.compiler.api")
    start = perf_counter()
    if is_cached:
        from ircache.integrations import iree

        iree.install()
    install = perf_counter() - start
    export, compile = WORKLOADS[name]()
    start = perf_counter()
    binary = compile()
    times = [export, install, perf_counter() - start]
    print(json.dumps([hashlib.sha256(binary).hexdigest(), *times]))


def row(name):
    runs = {"stock": [], "cold": [], "warm": []}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            env = os.environ | {"IRCACHE_DIR": folder}
            for variant, results in runs.items():
                results.append(in_child(__file__, name, variant, env=env))
    assert len({result[0] for results in runs.values() for result in results}) == 1

    def median(variant, column):
        return statistics.median(result[column] for result in runs[variant])

    stock, cold, warm = (median(variant, 3) for variant in runs)
    times = [stock, cold, warm, median("warm", 2), median("warm", 1)]
    return [name, *(f"{time:.3f} s" if time else "-" for time in times), f"{warm / stock:.3f}"]


def main():
    headings = ["through", "stock", "cold", "warm", "install()", "export", "warm / stock"]
    table("IREE's first compile in a process, with equal binaries", headings, map(row, WORKLOADS))


if __name__ == "__main__":
    child(sys.argv[1], sys.argv[2] != "stock") if sys.argv[1:] else main()
