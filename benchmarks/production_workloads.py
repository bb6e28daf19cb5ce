"""Compiles one workload of bench_production.py with no GPU, and prints JSON.

python production_workloads.py NAME stock|memory|shared|persistent|skip|own
"""

import collections
import functools
import hashlib
import importlib
import json
import os
import sys
import time
import types
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/integration/cute_dsl"))


def attention(architecture, backward=False):
    import torch
    from flash_attn.cute import interface
    from torch._subclasses.fake_tensor import FakeTensorMode

    batch, tokens, heads, width = 4, 2048, 8, 128
    with FakeTensorMode(), torch.device("cuda"):
        q, k, v, out, grad = (
            torch.empty(batch, tokens, heads, width, dtype=torch.bfloat16) for _ in range(5)
        )
        if backward:
            log_sums = torch.empty(batch, heads, tokens)
            interface._flash_attn_bwd(q, k, v, out, grad, log_sums, causal=True)
        else:
            interface._flash_attn_fwd(q, k, v, causal=True)


def gemm(architecture):
    import inspect

    from cutlass import BFloat16
    from quack.gemm import RoundingMode, _compile_gemm

    is_blackwell = architecture == "100a"
    required = [
        name
        for name, parameter in inspect.signature(_compile_gemm).parameters.items()
        if parameter.default is parameter.empty
    ]
    absent = ["c_dtype", "c_major", "rowvec_dtype", "colvec_dtype", "num_warps"]
    options = dict.fromkeys(required, 0) | dict.fromkeys(absent)
    options |= dict.fromkeys(["a_dtype", "b_dtype", "d_dtype"], BFloat16)
    options.update(
        a_major="k",
        b_major="k",
        d_major="n",
        tile_shape_mn=(256 if is_blackwell else 128, 256),
        cluster_shape_mnk=(2, 1, 1),
        persistent=True,
        is_dynamic_persistent=is_blackwell,
        concat_layout=(),
        device_capacity=(10 if is_blackwell else 9, 0),
        rounding_mode=RoundingMode.RN,
    )
    _compile_gemm(**options)


def rmsnorm(architecture, width=8192):
    from cutlass import BFloat16, Float32
    from quack.rmsnorm import _compile_rmsnorm_fwd

    types = (BFloat16, BFloat16, None, Float32, None, None)
    flags = {"has_rstd": True, "has_mean": False, "is_layernorm": False, "per_head": False}
    _compile_rmsnorm_fwd(*types, N=width, **flags)


def softmax(architecture, width=32768):
    from cutlass import BFloat16
    from quack.softmax import Softmax

    Softmax.compile(BFloat16, BFloat16, width)


def sixteen(architecture):
    for power in range(8, 16):
        rmsnorm(architecture, 2**power)
        softmax(architecture, 2**power)


def small(architecture):
    from cute_kernels import KERNELS, cute

    for arguments in KERNELS.values():
        cute.compile(*arguments())


attention_backward = functools.partial(attention, backward=True)

# Each workload's architecture and function. CuTe DSL reads the architecture once in a process.
WORKLOADS = {
    "attention-sm80": ("80", attention),
    "attention-sm90": ("90a", attention),
    "attention-sm100": ("100a", attention),
    "attention-sm120": ("120a", attention),
    "attention-backward-sm90": ("90a", attention_backward),
    "attention-backward-sm100": ("100a", attention_backward),
    "gemm-sm90": ("90a", gemm),
    "gemm-sm100": ("100a", gemm),
    "rmsnorm-sm90": ("90a", rmsnorm),
    "softmax-sm100": ("100a", softmax),
}
OTHERS = {
    "sixteen": ("90a", sixteen),
    "small": ("80", small),  # The tests' kernels, which need only CuTe DSL.
}


def measure(owner, method, seconds, then=lambda result: None):
    """Append the CPU time of each call of a method to `seconds`."""
    original = getattr(owner, method)

    def timed(*args, **kwargs):
        start = time.process_time()
        result = original(*args, **kwargs)
        seconds.append(time.process_time() - start)
        then(result)
        return result

    setattr(owner, method, timed)


def compiles(workload, by_step):
    """The time of each `cute.compile` and of its steps, and the digests of the cubins."""
    from cubins import embedded_cubins
    from cutlass.base_dsl.compiler import CompileCallable, Compiler
    from cutlass.base_dsl.dsl import BaseDSL

    def collect(compiled):
        found = embedded_cubins(compiled.ir_module) if hasattr(compiled, "ir_module") else ()
        cubins.extend(hashlib.sha256(cubin).hexdigest() for cubin in found)

    times, cubins = collections.defaultdict(list), []
    measure(CompileCallable, "__call__", times["total"], collect)
    if by_step:
        measure(BaseDSL, "run_preprocessor", times["rewriting"])
        measure(Compiler, "compile", times["lowering"])
        measure(Compiler, "jit", times["engine"])
    workload()
    seconds = {step: sum(each) for step, each in times.items()}
    seconds["tracing"] = 2 * seconds["total"] - sum(seconds.values())
    return {"seconds": seconds, "each": times["total"], "cubins": cubins}


def own_lookups(name, workload):
    """The time that the library's own disk cache takes to find and load the workload's kernels."""
    times = []
    if name.startswith("attention"):
        from flash_attn.cute.cache_utils import JITPersistentCache

        measure(JITPersistentCache, "__contains__", times)
    else:
        for module in ("gemm", "rmsnorm", "softmax"):
            importlib.import_module(f"quack.{module}")
        # Each of quack's workloads is only a call of its cached function.
        workload = types.SimpleNamespace(run=workload)
        measure(workload, "run", times)
        workload = workload.run
    return compiles(workload, by_step=False) | {"seconds": {"total": sum(times)}}


def count_calls():
    import ircache

    counts = collections.defaultdict(collections.Counter)
    for row in ircache.report().to_dict()["caches"]:
        counts[row["name"].rpartition(".")[2] if row["storage"] else "helpers"].update(
            hits=row["hits"], misses=row["misses"], bypasses=sum(row["bypasses"].values())
        )
    return counts


def main(name, mode):
    architecture, workload = (WORKLOADS | OTHERS)[name]
    workload = functools.partial(workload, architecture)
    os.environ["CUTE_DSL_ARCH"] = f"sm_{architecture}"
    for variable in ("FLASH_ATTENTION_ARCH", "QUACK_ARCH"):
        os.environ[variable] = architecture.removesuffix("a")
    os.environ["FLASH_ATTENTION_NUM_SMS"] = "132"  # There is no GPU to ask for its size.
    for library in ("FLASH_ATTENTION_CUTE_DSL", "QUACK"):
        os.environ[f"{library}_CACHE_ENABLED"] = str(int(mode == "own"))
        os.environ[f"{library}_CACHE_DIR"] = os.environ.get("IRCACHE_DIR", "")
    for category in (DeprecationWarning, UserWarning):
        warnings.simplefilter("ignore", category)
    if mode == "own":
        return own_lookups(name, workload)
    if mode == "stock":
        return compiles(workload, by_step=True)
    from ircache.integrations import cute

    cute.install(
        persistent=mode == "persistent",
        skip_tracing=mode == "skip",
        share_locations=mode == "shared",
    )
    # A trace in which a timer runs is never skipped.
    return compiles(workload, by_step=mode != "skip") | count_calls()


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
