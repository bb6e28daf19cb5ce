"""Runs scenarios under `stock`, `memory`, `persistent` or as started, and prints JSON.

Each compile is reported as its outcome and what it made.
"""

import ctypes
import hashlib
import json
import os
import sys
from pathlib import Path

from ircache.integrations import cute as integration

mode, *scenarios = sys.argv[1:]
if mode == "persistent":
    integration.install(persistent=True)
elif mode == "memory":
    integration.install()

import cute_kernels  # noqa: E402
import cutlass  # noqa: E402
from cubins import embedded_cubins  # noqa: E402
from cutlass import Int32, cute  # noqa: E402
from cutlass._mlir import ir  # noqa: E402
from cutlass.base_dsl.compiler import Compiler, PostCompileHookContext  # noqa: E402
from cutlass.cute.runtime import make_ptr  # noqa: E402
from cutlass.cutlass_dsl import CuTeDSL  # noqa: E402

import ircache  # noqa: E402

SCALE = 2
LIBRARY = """
.version 7.0
.target sm_80
.address_size 64
.visible .func (.param .b32 result) external_value() {{ st.param.b32 [result], {}; ret; }}
"""
# Older releases accept a library of PTX, but cannot call into it.
CALLS_PTX = not cutlass.__version__.startswith(("4.6.", "4.7.", "4.8."))


def digest(data):
    assert len(data) > 100
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


def cubins(compiled):
    return [digest(cubin) for cubin in embedded_cubins(compiled.ir_module)]


def counts():
    stats = [each.cache_stats() for each in ircache.caches()]
    stats = [each for each in stats if each.storage]
    return (
        {"hit": stats[0].hits, "miss": stats[0].misses, "bypass": stats[0].calls} if stats else {}
    )


def compile(*args, read=cubins, **options):
    before, compiled = counts(), cute.compile(*args, **options)
    outcome = next((name for name, count in counts().items() if count > before[name]), "stock")
    return outcome, read(compiled)


def store(offset=0, external=lambda: 0):
    @cute.kernel
    def kernel(out: cute.Tensor):
        tid, _, _ = cute.arch.thread_idx()
        out[tid] = tid * SCALE + offset + external()

    @cute.jit
    def launch(out: cute.Tensor):
        kernel(out).launch(grid=(1, 1, 1), block=(32, 1, 1))

    return launch, cute_kernels.vector(Int32)


def kernels():
    return {name: compile(*arguments()) for name, arguments in cute_kernels.KERNELS.items()}


def one_kernel():
    return {"store": compile(*store())}


def inputs():
    global SCALE
    results = {"plain": compile(*store()), "closure": compile(*store(offset=1))}
    for options in (
        *("--gpu-arch sm_90a", "--opt-level 1", "--ptxas-options '--maxrregcount=32'"),
        *("--generate-line-info", "--enable-assertions"),
    ):
        results[options] = compile(*store(), options=options)
    for value in (1, 2):
        Path("it's.ptx").write_text(LIBRARY.format(value))
        external = cute.ffi(name="external_value", params_types=[], return_type=Int32)
        options = '--link-libraries "it\'s.ptx"'
        program = store(external=external) if CALLS_PTX else store()
        results[f"library {value}"] = compile(*program, options=options)
    SCALE = 3
    results["global"] = compile(*store())
    os.environ["NVVM_IR_VER_CHK"] = "0"
    results["variable"] = compile(*store())
    del os.environ["NVVM_IR_VER_CHK"]
    return results


def outputs():
    def dumps(compiled):
        return digest(compiled.__cubin__), digest(compiled.__ptx__)

    return {
        "dumps": compile(*store(), options="--keep-cubin --keep-ptx", read=dumps),
        "verbose": compile(*store(), options="--ptxas-options '-v'"),
    }


def uses():
    def export(compiled):
        compiled.export_to_c(".", "exported", "exported")
        return digest(Path("exported.o").read_bytes()), digest(Path("exported.h").read_bytes())

    def mark(module):
        assert "test.marked" not in module.operation.attributes and embedded_cubins(module)
        module.operation.attributes["test.marked"] = ir.UnitAttr.get()

    def is_marked(compiled):
        return "test.marked" in compiled.ir_module.operation.attributes

    @cute.jit
    def triple(pointer: cute.Pointer):
        tensor = cute.make_tensor(pointer, cute.make_layout(1))
        tensor[0] = tensor[0] * 3

    def call(compiled):
        compiled(pointer)
        return number.value

    number = ctypes.c_int32(14)
    pointer = make_ptr(Int32, ctypes.addressof(number))

    results = {
        "export": compile(*store(offset=7), read=export),
        "host code": compile(triple, pointer, read=call),
    }
    with PostCompileHookContext(CuTeDSL._get_dsl().compiler_provider, mark):
        results["hook"] = compile(*store(offset=8), read=is_marked)
    return results


def jitted_argument():
    """The hits of a function that is given a `cute.jit` function, before and after its compile."""
    cached, (launch, vector) = ircache.persistent_cache_ir(lambda function: 1), store()
    cached(launch), cute.compile(launch, vector), cached(launch), cached(store(offset=1)[0])
    return cached.cache_info()[:2]


def changing(self, module, pipeline, *args, **kwargs):
    pipeline = pipeline.replace("opt-level=3", f"opt-level={int(os.read(LEVELS, 1))}")
    return STOCK(self, module, pipeline, *args, **kwargs)


def hidden_input():
    """The error from a compiler whose optimization level changes behind the integration's back."""
    global STOCK, LEVELS
    STOCK, (LEVELS, writer) = Compiler.compile, os.pipe()
    os.write(writer, b"30")
    Compiler.compile = changing
    integration.install(persistent=True)
    cute.compile(*store())
    try:
        cute.compile(*store())
    except Exception as error:
        return str(error)


print(json.dumps({name: globals()[name]() for name in scenarios}))
