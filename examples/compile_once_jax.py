"""Traces and lowers a JAX function in the first process only. Run it twice."""

import jax
import numpy as np

import ircache


@jax.jit
def activation(x):
    return jax.nn.gelu(x) * 2.5


@ircache.persistent_cache_ir
def export(function, shape):
    print("compiling")
    return jax.export.export(function)(jax.ShapeDtypeStruct(shape, np.float32)).serialize()


x = np.arange(4, dtype=np.float32)
answer = jax.export.deserialize(export(activation, x.shape)).call(x)
np.testing.assert_allclose(answer, activation(x), rtol=1e-6)
print(answer)
