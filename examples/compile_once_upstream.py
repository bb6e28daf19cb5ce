"""Lowers with upstream MLIR in the first process only, and executes the module in each.

Run it twice, then edit PASSES and run it again.
"""

import ctypes

from mlir import execution_engine, ir, passmanager

import ircache

PASSES = ["canonicalize", "convert-arith-to-llvm", "convert-func-to-llvm"]
SOURCE = """
func.func @square(%x: f32) -> f32 attributes {llvm.emit_c_interface} {
  %y = arith.mulf %x, %x : f32
  return %y : f32
}
"""


@ircache.persistent_cache_ir
def lower(module):
    print("compiling")
    passmanager.PassManager.parse(f"builtin.module({','.join(PASSES)})").run(module.operation)
    return module  # This is a private copy, so the caller's module has not been lowered.


with ir.Context():
    module = ir.Module.parse(SOURCE)
    print(lower.cache_explain(module))
    engine = execution_engine.ExecutionEngine(lower(module))

argument, result = ctypes.c_float(3), ctypes.c_float()
engine.invoke("square", ctypes.pointer(argument), ctypes.pointer(result))
print(result.value)
