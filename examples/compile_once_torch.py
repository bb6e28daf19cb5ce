"""Compiles a PyTorch model with IREE in the first process only. Run it twice."""

import iree.runtime
import torch
from iree.turbine import aot

import ircache


@ircache.persistent_cache_ir
def build(model, example):
    print("compiling")
    binary = aot.export(model, example).compile(None, target_backends=["llvm-cpu"])
    return bytes(binary.map_memory())


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
with torch.no_grad():
    model[0].weight[0, 0] = 0.5
x = torch.ones(1, 4)

kernels = iree.runtime.load_vm_flatbuffer(build(model, x), driver="local-sync")
answer = torch.tensor(kernels.main(x.numpy()).to_host())
torch.testing.assert_close(answer, model(x), atol=1e-4, rtol=1e-4)
print(answer)
