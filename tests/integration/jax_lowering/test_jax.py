"""The JAX example, and JAX itself with ircache loaded."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo
from support import ROOT, python

import ircache

example = runpy.run_path(ROOT / "examples/jax_primitive.py")
COEFFICIENTS = (0.5, 0, 0.5, -0.0, 0.5)
X = np.linspace(-1, 1, 8, dtype=np.float32)

PROGRAMS = {
    "jit": lambda p, x: p(p(x)),
    "scan": lambda p, x: p(jax.lax.scan(lambda c, _: (p(c), None), p(x), length=3)[0]),
    "cond": lambda p, x: p(jax.lax.cond(x[0] < 0, p, lambda y: p(-y), p(x))),
    "while": lambda p, x: jax.lax.while_loop(
        lambda s: p(s[1])[0] + s[0] < 4, lambda s: (s[0] + 1, p(s[1])), (0.0, p(x))
    )[1],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_answers_equal_the_uncached_ones(name):
    def run(polynomial):
        jax.clear_caches()
        return jax.jit(lambda x: PROGRAMS[name](lambda y: polynomial(COEFFICIENTS, y), x))(X)

    hits = example["splat"].cache_info().hits
    cached = run(example["polynomial"])
    assert example["splat"].cache_info().hits > hits
    with ircache.disabled():
        np.testing.assert_array_equal(cached, run(example["polynomial"]))
    np.testing.assert_allclose(cached, run(lambda c, y: jnp.polyval(jnp.array(c), y)), rtol=1e-4)


def test_outlining_in_a_lowering_rule():
    square = ircache.outline(lambda x: stablehlo.multiply(x, x))
    primitive = Primitive("fourth_power")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, lambda _, x: [square(square(x))], inline=False)
    np.testing.assert_allclose(jax.jit(primitive.bind)(X), X**4, rtol=1e-5)
    assert square.cache_info()[:2] == (1, 1)


def test_the_example_runs():
    assert "splat" in python(ROOT / "examples/jax_primitive.py").stdout


def test_an_ordinary_model_lowers_the_same_and_retains_the_same():
    model = Path(__file__).with_name("jax_model.py")
    active = python(model, "active").stdout
    assert "stablehlo.while" in active and active == python(model, "absent").stdout
