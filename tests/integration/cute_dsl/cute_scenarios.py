"""Runs a scenario under `stock`, `ircache`, `shared` locations or `no cache`, and prints JSON."""

import collections
import gc
import hashlib
import json
import re
import sys

from ircache.integrations import cute as integration

scenario, mode = sys.argv[1:]
if mode in ("ircache", "shared"):
    integration.install(share_locations=mode == "shared")
elif mode == "no cache":
    from ircache._core.imports import after_import

    def remove_cache(module):
        module.lru_cache_ir = lambda: lambda function: function

    after_import(lambda name: name.endswith(".lru_cache_ir"), remove_cache)

import cute_kernels  # noqa: E402
import cutlass  # noqa: E402
from cutlass import Constexpr, Float32, Int32, cute  # noqa: E402
from cutlass._mlir import ir  # noqa: E402
from cutlass.cutlass_dsl import CuTeDSL  # noqa: E402

import ircache  # noqa: E402


def trace(*args):
    """The module's op names and text as traced, and the compiled kernel."""
    names, texts = collections.Counter(), []

    def visit(op):
        names[op.name] += 1
        return ir.WalkResult.ADVANCE

    def grab(_dsl, module, _name):
        module.operation.walk(visit)
        texts.append(module.operation.get_asm(enable_debug_info=True))

    with CuTeDSL._get_dsl().trace_finalize_hooks(grab):
        compiled = cute.compile(*args)
    return names, texts[-1], compiled


@cute.kernel
def choose_kernel(src: cute.Tensor, dst: cute.Tensor):
    tid, _, _ = cute.arch.thread_idx()
    first = src[tid]
    dst[tid % 4] = first if tid < src.shape[0] - 1 else src[0]
    dst[tid] = src[tid] + first * src.shape[0]


@cute.jit
def choose_twice(src: cute.Tensor, dst: cute.Tensor):
    for _ in cutlass.range_constexpr(2):
        choose_kernel(src, dst).launch(grid=(src.shape[0], 1, 1), block=(32, 1, 1))


def kernels():
    vectors = {"choose_twice": lambda: (choose_twice, cute_kernels.vector(), cute_kernels.vector())}
    results = {}
    for name, arguments in (cute_kernels.KERNELS | vectors).items():
        names, text, compiled = trace(*arguments())
        cubin = compiled.__cubin__
        results[name] = {
            "ops": names.total(),
            "cubin": [len(cubin), hashlib.sha256(cubin).hexdigest()],
            "lines": sorted(set(re.findall(r'loc\("([^"]+\.py)":(\d+)', text))),
        }
    stats = [cached.cache_stats() for cached in ircache.caches()]
    return {
        "kernels": results,
        "calls": sum(each.calls for each in stats),
        "bypasses": sum(sum(each.bypasses.values()) for each in stats),
        "caches": [each.name for each in stats],
        "stock decorators": count_stock_decorators(),
    }


def count_stock_decorators():
    return sum(
        type(obj).__name__ == "function"
        and obj.__code__.co_filename.endswith("lru_cache_ir.py")
        and hasattr(obj, "cache_info")
        for obj in gc.get_objects()
    )


@cute.kernel
def store_kernel(out: cute.Tensor, first: Constexpr, second: Constexpr):
    out[0] = Float32(first)
    out[1] = Float32(second)


@cute.jit
def store(out: cute.Tensor, first: Constexpr, second: Constexpr):
    store_kernel(out, first, second).launch(grid=(1, 1, 1), block=(1, 1, 1))


def zeros():
    _, text, _ = trace(store, cute_kernels.vector(), 0.0, -0.0)
    return re.findall(r"arith.constant (\S+) : f32", text)


@cute.jit
def shape_twice(n: Int32):
    cute.printf("{} {}", cute.shape((Int32(n), 4))[0], cute.shape((Int32(n), 4))[0])


def dynamic_shape():
    try:
        trace(shape_twice, Int32(3))
    except Exception:
        return "fails"
    return "compiles"


def scalars():
    cached = ircache.lru_cache_ir(lambda scalar: object())

    @cute.jit
    def ask(n: Int32):
        scalars = [Int32(n), Int32(n), Int32(1), Int32(1), cutlass.Int64(1), Int32(2)]
        results = [cached(scalar) for scalar in [*scalars, Float32(0.0), Float32(-0.0)]]
        answers.extend(results.index(result) for result in results)

    answers = []
    names, _, _ = trace(ask, Int32(3))
    return {"first asked at": answers, "comparisons": names["arith.cmpi"]}


def assumptions():
    """Whether an assumption about a scalar reaches the next caller who asks for it."""
    questions = {
        "tensor.shape": lambda tensor: tensor.shape[0],
        "tensor.stride": lambda tensor: tensor.stride[0],
        "layout.shape": lambda tensor: tensor.layout.shape[0],
        "layout.stride": lambda tensor: tensor.layout.stride[0],
        "shape(tensor)": lambda tensor: cute.shape(tensor)[0],
        "shape(tensor, mode)": lambda tensor: cute.shape(tensor, mode=[0]),
        "shape(layout)": lambda tensor: cute.shape(tensor.layout)[0],
    }

    @cute.jit
    def ask(source: cute.Tensor, n: Int32):
        for name, question in questions.items():
            tensor = cute.make_tensor(
                source.iterator, cute.make_layout((n + 1, 4), stride=(n + 2, 1))
            )
            cute.assume(question(tensor), divby=8)
            answers[name] = [str(cute.make_layout(each(tensor))) for each in questions.values()]

    answers = {}
    trace(ask, cute_kernels.vector(), Int32(3))
    return answers


@ircache.outline
def doubled(tensor, index):
    return tensor[index] * 2.0


@cute.kernel
def outlined_kernel(src: cute.Tensor, dst: cute.Tensor):
    tid, _, _ = cute.arch.thread_idx()
    dst[tid] = doubled(src, tid) + doubled(src, tid + 1)


@cute.jit
def launch_outlined(src: cute.Tensor, dst: cute.Tensor):
    outlined_kernel(src, dst).launch(grid=(1, 1, 1), block=(32, 1, 1))


def outlined():
    names, _, compiled = trace(launch_outlined, cute_kernels.vector(), cute_kernels.vector())
    return [names["func.call"], names["arith.mulf"], len(compiled.__cubin__) > 1000]


def contexts():
    for n in range(10):
        cute.compile(store, cute_kernels.vector(), float(n), 0.5)
    gc.collect()
    return ir.Context._get_live_count()


print(json.dumps(globals()[scenario]()))
