"""Compiles with IREE in the first process only. Run it twice, then edit FLAGS and run it again."""

import iree.compiler
import iree.runtime
import numpy as np
from iree.compiler import ir

import ircache

FLAGS = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O2"]
SOURCE = """
func.func @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.mulf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


@ircache.persistent_cache_ir
def build(module, target):
    print("compiling")
    return iree.compiler.compile_str(str(module), target_backends=[target], extra_args=FLAGS)


module = ir.Module.parse(SOURCE, ir.Context())
print(build.cache_explain(module, "llvm-cpu"))
kernels = iree.runtime.load_vm_flatbuffer(build(module, "llvm-cpu"), driver="local-sync")
print(kernels.square(np.arange(4, dtype=np.float32)).to_host())
