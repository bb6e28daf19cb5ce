"""Runs scenarios under `stock`, `persistent` or `skip`, and prints JSON.

Each compile is reported as its outcome in the cache of traces, and what it made.
"""

import builtins
import ctypes
import dataclasses
import gc
import hashlib
import json
import os
import re
import sys
import time
import warnings
import weakref
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ircache.integrations import cute as integration

mode, *scenarios = sys.argv[1:]
if mode != "stock":
    integration.install(persistent=True, skip_tracing=mode == "skip")

import cute_kernels  # noqa: E402
from cubins import embedded_cubins  # noqa: E402
from cutlass import Constexpr, Int32, cute  # noqa: E402
from cutlass._mlir import ir  # noqa: E402
from cutlass._mlir.dialects import arith  # noqa: E402
from cutlass.base_dsl.common import DSLWarning  # noqa: E402
from cutlass.base_dsl.compiler import Compiler  # noqa: E402
from cutlass.base_dsl.runtime.jit_arg_adapters import JitArgAdapterRegistry  # noqa: E402
from cutlass.base_dsl.utils.tree_utils import register_pytree_node  # noqa: E402
from cutlass.cute.runtime import from_dlpack, make_fake_compact_tensor, make_ptr  # noqa: E402
from cutlass.cutlass_dsl import CuTeDSL  # noqa: E402

import ircache  # noqa: E402

FFI = "--enable-tvm-ffi"
events = []
ircache.subscribe(events.append)


def digest(data):
    assert len(data) > 100
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


def module(compiled):
    return digest(str(compiled.ir_module))


def outcome(cache):
    return next((each.kind for each in events if each.cache == f"cutlass.cute.{cache}"), "none")


def compile(*args, read=module, **options):
    events.clear()
    compiled = cute.compile(*args, **options)
    return outcome("trace"), read(compiled)


def kernels():
    def read(compiled):
        assert embedded_cubins(compiled.ir_module)
        return module(compiled)

    names = sorted(cute_kernels.KERNELS, reverse="REVERSE" in os.environ)
    return {name: compile(*cute_kernels.KERNELS[name](), options=FFI, read=read) for name in names}


class Fill:
    def __init__(self, value):
        self.value, self.threads, self.notes = value, 32, []

    @cute.kernel
    def kernel(self, out: cute.Tensor):
        tid, _, _ = cute.arch.thread_idx()
        out[tid] = self.value

    @cute.jit
    def __call__(self, out: cute.Tensor):
        @cute.struct
        class Storage:
            data: cute.struct.MemRange[Int32, 8]

        self.threads *= 2
        self.notes.append(("type", out.element_type))
        self.storage, self.layout = Storage, cute.make_layout((4, 4))
        self.kernel(out).launch(grid=(1, 1, 1), block=(self.threads, 1, 1))


@cute.jit
def triple(tensor: cute.Tensor):
    tensor[0] = tensor[0] * 3 + cute.size(tensor)


@cute.jit
def pair(first: cute.Tensor, second: cute.Tensor):
    first[0] = second[0]


@cute.jit
def warns(pointer: cute.Pointer):
    warnings.warn("from the kernel", FutureWarning, stacklevel=1)
    warnings.warn(DSLWarning("from the DSL", filename="kernel.py", lineno=1), stacklevel=1)


def uses():
    def inspect(compiled):
        vars(Fill.kernel.__wrapped__)["_dsl_kernel_name"]  # `get_aux_func` needs it.
        return [
            *(type(compiled).__name__, module(compiled), repr(dict(compiled.kernel_info))),
            *(compiled.function_name, vars(Fill.kernel.__wrapped__).pop("_dsl_kernel_name")),
            *(fill.threads, repr(fill.notes), fill.storage.size_in_bytes()),
        ]

    def export(compiled):
        compiled.export_to_c(".", "exported", "exported")
        return digest(Path("exported.o").read_bytes()), digest(Path("exported.h").read_bytes())

    def export_ffi(compiled):
        compiled.export_to_c("exported.o", "exported")
        return digest(Path("exported.o").read_bytes())

    def call(length, start, options):
        array = np.full(length, start, np.int32)
        tensor = from_dlpack(array, enable_tvm_ffi=bool(options))
        kind, _ = compile(triple, tensor, options=options, read=lambda run: run(tensor))
        return kind, int(array[0])

    results, vector = {}, cute_kernels.vector(Int32)
    for name, options in {"plain": "", "tvm-ffi": FFI}.items():
        fill = Fill(1)
        results[f"inspect {name}"] = compile(fill, vector, options=options, read=inspect)
        read = export_ffi if options else export
        results[f"export {name}"] = compile(Fill(2), vector, options=options, read=read)
        results[f"call {name}"] = call(2, 10, options)
        results[f"call {name}, with another shape"] = call(3, 10, options)
    shared, other = cute.sym_int(), cute.sym_int()
    for name, sizes in {"one size": (shared, shared), "two sizes": (shared, other)}.items():
        tensors = [make_fake_compact_tensor(Int32, (size,)) for size in sizes]
        results[name] = compile(pair, *tensors, options=FFI)
    with warnings.catch_warnings(record=True, action="always") as caught:
        kind, _ = compile(warns, make_ptr(Int32, ctypes.addressof(ctypes.c_int32())))
    shown = [(each.category.__name__, str(each.message)) for each in caught]
    results["warnings"] = kind, [each for each in shown if " from the " in f" {each[1]}"]
    return results


def other_data():
    """The outcomes for two arrays of one type, and what the second compiled function stores."""
    arrays = np.full(5, 1, np.int32), np.full(5, 2, np.int32)
    tensors = list(map(from_dlpack, arrays))
    kinds = [compile(triple, each, read=lambda run, t=each: run(t))[0] for each in tensors]
    return kinds, int(arrays[1][0])


Fixed = Constexpr[int]


@dataclasses.dataclass(frozen=True, repr=False)
class Record:
    tensor: cute.Tensor
    added: Int32
    factor: "Fixed"


class Row(NamedTuple):
    tensor: cute.Tensor
    added: Int32
    factor: Constexpr[int]


@dataclasses.dataclass(frozen=True, repr=False)
class Tree(Record):
    """Its own code makes a constant of a scalar."""


register_pytree_node(
    Tree,
    lambda tree: (tree.added.value, [tree.tensor]),
    lambda added, items: Tree(items[0], added, 1),
)


@cute.jit
def fill_from(record):
    record.tensor[0] = record.added * record.factor


@dataclasses.dataclass(frozen=True, repr=False)
class Options:
    """CuTe DSL cannot take this apart inside a named tuple, and passes it on as it is."""

    factor: Int32
    other: object = len


@cute.jit
def fill_from_options(row):
    row.tensor[0] = row.added.factor


@cute.jit
def triple_array(array):
    triple(array)


def kinds_of_argument():
    """The outcome and the result of each compile. Only a constant may cause a miss."""

    def call(function, array, argument):
        return compile(function, argument, read=lambda run: run(argument))[0], int(array[0])

    def record(cls, added, factor):
        array = np.zeros(2, np.int32)
        return call(fill_from, array, cls(from_dlpack(array), Int32(added), factor))

    def nested(factor):
        array = np.zeros(2, np.int32)
        return call(fill_from_options, array, Row(from_dlpack(array), Options(Int32(factor)), 1))

    arrays = np.full(7, 1, np.int32), np.full(7, 1, np.int32)
    return {
        "array": [call(triple_array, each, each) for each in arrays],
        "dataclass": [
            record(Record, *each) for each in ((1, Int32(2)), (3, Int32(2)), (3, Int32(4)))
        ],
        "named tuple": [record(Row, *each) for each in ((1, 2), (3, 2), (3, 4))],
        "nested": [nested(factor)[1] for factor in (1, 2)],
        "tree": [record(Tree, added, 1)[1] for added in (1, 2)],
    }


@cute.jit
def store_index(pointer: cute.Pointer):
    index = arith.constant(ir.IndexType.get(), 1)
    cute.make_tensor(pointer, cute.make_layout(1))[0] = Int32(1 + isinstance(index, str))


def registries():
    """What a kernel gives before and after a new caster, and its outcome under an adapter."""
    number = ctypes.c_int32()
    pointer = make_ptr(Int32, ctypes.addressof(number))

    def stored():
        compile(store_index, pointer, read=lambda run: run(pointer))
        return number.value

    values = [stored()]
    with ir.Context():
        ir.register_value_caster(ir.IndexType.get().typeid, replace=True)(lambda value: "cast")
    values.append(stored())
    JitArgAdapterRegistry.register_jit_arg_adapter(type(pointer))(lambda same: same)
    return *values, compile(store_index, pointer)[0]


def held_values():
    """The reasons for two misses, after a value changes that a function holds."""

    def closure(scale):
        @cute.jit
        def launch(tensor: cute.Tensor):
            tensor[0] = scale

        return launch

    source = Path("text.py")
    source.write_text("@cute.jit\ndef from_text(tensor): tensor[0] = SCALE\n")

    def text(scale):
        namespace = {"cute": cute, "SCALE": scale}
        exec(builtins.compile(source.read_text(), source, "exec"), namespace)
        return namespace["from_text"]

    reasons = []
    for make in (closure, text):
        for scale in (1, 2):
            compile(make(scale), cute_kernels.vector(Int32))
        reasons += [str(each.explanation) for each in events if each.cache.endswith(".trace")]
    return reasons


def error():
    """CuTe DSL's message for a wrong argument, which quotes the line that it blames."""
    try:
        cute.compile(triple, "no tensor")
    except Exception as raised:
        return str(raised)


def left_ir():
    """What a kernel object gives for IR that a skipped trace would have left on it."""
    vector, fill = cute_kernels.vector(Int32), Fill(3)
    compile(Fill(3), vector), compile(fill, vector)
    try:
        return fill.layout.shape
    except RuntimeError as error:
        return str(error), compile(fill, vector)[0], fill.threads


def library():
    """The cubins of a kernel that links a file, which is then rebuilt."""
    results = {}
    for value in (1, 2):
        Path("library.ptx").write_text(
            ".version 7.0\n.target sm_80\n.address_size 64\n"
            f".visible .global .b32 external_value = {value};\n"
        )
        options = "--link-libraries library.ptx"
        results[value] = compile(Fill(4), cute_kernels.vector(Int32), options=options)
    return results


def converter():
    """The wrapper that tvm-ffi's converter gives, before and after a patch like quack's."""
    dsl, vector = CuTeDSL._get_dsl(), cute_kernels.vector(Int32)
    results = {"stock": compile(Fill(5), vector, options=FFI)}
    stock = dsl._tvm_ffi_args_spec_converter

    def renaming(*args):
        parameters, *rest = stock(*args)
        parameters[0].name = "renamed"
        return parameters, *rest

    dsl._tvm_ffi_args_spec_converter = renaming
    results["patched"] = compile(Fill(5), vector, options=FFI)
    dsl._tvm_ffi_args_spec_converter = stock
    return results


def timed():
    """Two compiles under a wrapper that times the compiler."""
    stock, seconds = Compiler.compile, []

    def timer(*args, **kwargs):
        start = time.perf_counter()
        result = stock(*args, **kwargs)
        seconds.append(time.perf_counter() - start)
        return result

    Compiler.compile = timer
    results = {n: compile(Fill(n), cute_kernels.vector(Int32), options=FFI) for n in (6, 7)}
    Compiler.compile = stock
    assert len(seconds) == 2
    return results


def refusals():
    """The reason that each of these compiles traces."""

    def reason(**options):
        kind, _ = compile(Fill(8), cute_kernels.vector(Int32), **options)
        return kind, next(each.detail for each in events if each.cache.endswith(".trace"))

    results = {
        "dump": reason(options="--keep-ptx"),
        "line info": reason(options="--generate-line-info"),
    }
    with CuTeDSL._get_dsl().trace_finalize_hooks(lambda *_: None):
        results["hook"] = reason()
    stock = Compiler.compile
    Compiler.compile = lambda self, module, *args, **kwargs: stock(self, module, *args, **kwargs)
    results["patch"] = reason()
    Compiler.compile = stock
    return results


def one_kernel():
    _, made = compile(Fill(9), cute_kernels.vector(Int32), options=FFI)
    return [*map(outcome, ("trace", "compile", "host")), made]


def on_another_cpu():
    from ircache._persistent.key import host

    host.cpu = lambda: "another"
    return one_kernel()


class Hidden:
    """An input that nothing records, since it reaches the trace through ircache's own module."""

    @cute.jit
    def __call__(self, pointer: cute.Pointer):
        cute.make_tensor(pointer, cute.make_layout(1))[0] = Int32(ircache.hidden)


def hidden_input():
    pointer = make_ptr(Int32, ctypes.addressof(ctypes.c_int32()))
    for ircache.hidden in (1, 1, 2):
        try:
            with ircache.checking():
                compile(Hidden(), pointer)
        except ircache.CacheMismatch as error:
            return ircache.hidden, str(error)


def survivors():
    """After each of two compiles: how many more contexts are alive, and whether the kernel is."""

    def contexts():
        gc.collect(), gc.collect()
        return ir.Context._get_live_count()

    # CuTe DSL itself keeps the last context of each kernel function.
    compile(Fill(10), cute_kernels.vector(Int32), options=FFI)
    before, results = contexts(), []
    for _ in range(2):
        kernel = weakref.ref(fill := Fill(11))
        kind, _ = compile(fill, cute_kernels.vector(Int32), options=FFI)
        del fill
        results.append([kind, contexts() - before, kernel() is not None])
    return results


def unguarded():
    """How many globals a manifest leaves out. With those replaced, the trace must be the same."""
    from ircache._persistent.reads import manifest
    from ircache._persistent.storage.disk import Disk
    from ircache.integrations.cute._compile import Compile

    def guarded():
        disk = Disk(os.environ["IRCACHE_DIR"], 0)
        records = (disk.record(entry.name) for entry in disk.entries())
        record = max((r for r in records if r.function.endswith(".trace")), key=lambda r: r.created)
        for kind, *read in manifest.loads(record.manifest).reads:
            if kind == "group":
                yield from ((read[0], re.split("[.:]", name)[0]) for name in read[1].split())
            elif kind == "global":
                yield read[0] or "cute_kernels", read[1][0]

    def run(self):
        for namespace, name, _ in others:
            namespace[name] = object()
        try:
            return stock(self)
        finally:
            for namespace, name, value in others:
                namespace[name] = value

    counts, stock = [], Compile.run
    for arguments in map(cute_kernels.KERNELS.get, ("histogram", "mma_gemm")):
        _, first = compile(*arguments(), options=FFI)
        known = set(guarded())
        others = [
            (vars(loaded), name, value)
            for module_name, loaded in sys.modules.copy().items()
            if module_name.startswith(("cutlass", "cute_kernels"))
            and "_mlir_libs" not in module_name
            for name, value in vars(loaded).items()
            if (loaded.__name__, name) not in known
            and not name.startswith("__")
            and value is not sys.modules.get(f"{module_name}.{name}")
        ]
        Compile.run = run
        with ircache.disabled():
            counts.append([len(others), compile(*arguments(), options=FFI)[1] == first])
        Compile.run = stock
    return counts


print(json.dumps({name: globals()[name]() for name in scenarios}))
