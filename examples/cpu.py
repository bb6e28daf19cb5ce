"""Compiles and runs a module on the CPU, with upstream MLIR if it is installed, else with IREE.

The module's `main` takes one-dimensional f32 tensors and returns one.
"""

import ctypes
import importlib
import importlib.util

import numpy as np

PACKAGE = "mlir" if importlib.util.find_spec("mlir") else "iree.compiler"
ir = importlib.import_module(f"{PACKAGE}.ir")

TO_LLVM = """builtin.module(
    one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map},
    convert-linalg-to-loops, convert-scf-to-cf, finalize-memref-to-llvm, convert-func-to-llvm,
    convert-arith-to-llvm, convert-cf-to-llvm, reconcile-unrealized-casts)"""  # noqa: E501


def dialect(name):
    return importlib.import_module(f"{PACKAGE}.dialects.{name}")


def count_ops(module):
    names = []

    def visit(op):
        names.append(op.name)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return len(names)


def compile_module(module):
    """Return a function from NumPy arrays to a NumPy array."""
    return load(lower(module))


def lower_with_iree(module, optimize=True):
    import iree.compiler

    flags = ["--iree-llvmcpu-target-cpu=generic", f"--iree-opt-level=O{2 if optimize else 0}"]
    return iree.compiler.compile_str(str(module), target_backends=["llvm-cpu"], extra_args=flags)


def load_with_iree(binary):
    import iree.runtime

    loaded = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")
    return lambda *arrays: np.array(loaded.main(*arrays))


def lower_with_upstream(module, optimize=True):
    from mlir import passmanager

    with module.context:
        ir.SymbolTable(module.operation)["main"].attributes["llvm.emit_c_interface"] = (
            ir.UnitAttr.get()
        )
        if optimize:
            passmanager.PassManager.parse("builtin.module(cse)").run(module.operation)
        passmanager.PassManager.parse(" ".join(TO_LLVM.split())).run(module.operation)
    return module


def load_with_upstream(module):
    from mlir import execution_engine, runtime

    with module.context:
        engine = execution_engine.ExecutionEngine(module)
    engine.lookup("main")  # Machine code is made at the first lookup.

    def run(*arrays):
        result = runtime.make_nd_memref_descriptor(1, ctypes.c_float)()
        descriptors = [result, *map(runtime.get_ranked_memref_descriptor, arrays)]
        pointers = [ctypes.pointer(ctypes.pointer(descriptor)) for descriptor in descriptors]
        engine.invoke("main", *pointers)
        return runtime.ranked_memref_to_numpy(pointers[0][0]).copy()

    return run


lower = lower_with_upstream if PACKAGE == "mlir" else lower_with_iree
load = load_with_upstream if PACKAGE == "mlir" else load_with_iree
