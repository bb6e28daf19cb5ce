"""A JAX primitive whose lowering rule caches its constants and types."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

import ircache


@ircache.lru_cache_ir(scope="context")
def tensor_type(shape):
    return ir.RankedTensorType.get(shape, ir.F32Type.get())


@ircache.lru_cache_ir
def splat(number, shape):
    element = ir.FloatAttr.get(ir.F32Type.get(), number)
    return stablehlo.constant(ir.DenseElementsAttr.get_splat(tensor_type(shape), element))


def lower_polynomial(context, x, *, coefficients):
    shape = context.avals_out[0].shape
    result = splat(coefficients[0], shape)
    for coefficient in coefficients[1:]:
        result = stablehlo.add(stablehlo.multiply(result, x), splat(coefficient, shape))
    return [result]


polynomial_p = Primitive("polynomial")
polynomial_p.def_abstract_eval(lambda x, *, coefficients: x)
mlir.register_lowering(polynomial_p, lower_polynomial)


def polynomial(coefficients, x):
    """As `jnp.polyval`, for float32 and inside `jax.jit`."""
    return polynomial_p.bind(x, coefficients=tuple(map(float, coefficients)))


def main():
    x, coefficients = jnp.linspace(-1, 1, 5), (1, 0, 1, 0, 1)
    answer = jax.jit(lambda x: polynomial(coefficients, x))(x)
    np.testing.assert_allclose(answer, np.polyval(coefficients, x))
    print(answer, ircache.report(), sep="\n\n")


if __name__ == "__main__":
    main()
