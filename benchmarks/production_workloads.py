"""Compiles one workload of bench_production.py with no GPU, and prints JSON.

python production_workloads.py NAME stock|memory|shared|persistent
"""

import collections
import functools
import hashlib
import json
import os
import sys
import time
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


def rmsnorm(architecture):
    from cutlass import BFloat16, Float32
    from quack.rmsnorm import _compile_rmsnorm_fwd

    types = (BFloat16, BFloat16, None, Float32, None, None)
    flags = {"has_rstd": True, "has_mean": False, "is_layernorm": False, "per_head": False}
    _compile_rmsnorm_fwd(*types, N=8192, **flags)


def softmax(architecture):
    from cutlass import BFloat16
    from quack.softmax import Softmax

    Softmax.compile(BFloat16, BFloat16, 32768)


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
    "small": ("80", small),  # The tests' kernels, which need only CuTe DSL.
}


def instrument(seconds, cubins, by_step):
    """Add up the CPU time of `cute.compile` and its steps, and collect its cubins' digests."""
    from cubins import embedded_cubins
    from cutlass.base_dsl.compiler import CompileCallable, Compiler
    from cutlass.base_dsl.dsl import BaseDSL

    def measure(owner, method, step):
        original = getattr(owner, method)

        def timed(*args, **kwargs):
            start = time.process_time()
            result = original(*args, **kwargs)
            seconds[step] += time.process_time() - start
            if step == "total" and hasattr(result, "ir_module"):
                found = embedded_cubins(result.ir_module)
                cubins.extend(hashlib.sha256(cubin).hexdigest() for cubin in found)
            return result

        setattr(owner, method, timed)

    measure(CompileCallable, "__call__", "total")
    if by_step:
        measure(BaseDSL, "run_preprocessor", "rewriting")
        measure(Compiler, "compile", "lowering")
        measure(Compiler, "jit", "engine")


def count_calls():
    import ircache

    counts = {"helpers": collections.Counter(), "kernels": collections.Counter()}
    for cached in ircache.caches():
        stats = cached.cache_stats()
        counts["kernels" if stats.storage else "helpers"].update(
            hits=stats.hits, misses=stats.misses, bypasses=sum(stats.bypasses.values())
        )
    return counts


def main(name, mode):
    architecture, workload = WORKLOADS[name]
    os.environ["CUTE_DSL_ARCH"] = f"sm_{architecture}"
    for variable in ("FLASH_ATTENTION_ARCH", "QUACK_ARCH"):
        os.environ[variable] = architecture.removesuffix("a")
    # There is no GPU to ask for its size, and quack's own disk cache would skip the compile.
    os.environ.update(FLASH_ATTENTION_NUM_SMS="132", QUACK_CACHE_ENABLED="0")
    for category in (DeprecationWarning, UserWarning):
        warnings.simplefilter("ignore", category)
    if mode != "stock":
        from ircache.integrations import cute

        cute.install(
            persistent=mode == "persistent",
            skip_tracing=mode == "skip",
            share_locations=mode == "shared",
        )
    seconds, cubins = collections.Counter(), []
    # A trace that reads the clock is never skipped.
    instrument(seconds, cubins, by_step=mode != "skip")
    workload(architecture)
    seconds["tracing"] = 2 * seconds["total"] - seconds.total()
    counts = {} if mode == "stock" else count_calls()
    print(json.dumps({"seconds": seconds, "cubins": cubins, **counts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
