"""Lowers an ordinary model, and prints its text and what stays alive."""

import gc
import sys

import jax
import jax.numpy as jnp
from jaxlib.mlir import ir


def loss(weights, x):
    def layer(x, w):
        y = jax.nn.gelu(x @ w)
        return jax.lax.cond(y.sum() > 0, jax.nn.softmax, jnp.tanh, y), None

    return jnp.mean(jax.lax.scan(layer, x, weights)[0] ** 2)


def traced(width):
    return jax.jit(jax.grad(loss)).trace(jnp.ones((3, width, width)), jnp.ones((2, width)))


if __name__ == "__main__":
    if is_active := sys.argv[1] == "active":
        from ircache import lru_cache_ir
    with ir.Context():
        if is_active:  # With an entry somewhere, every edit is looked into.
            cached = lru_cache_ir(ir.IndexType.get)
            cached()
        for width in range(2, 12):
            print(traced(width).lower().as_text())
    jax.clear_caches()
    gc.collect()
    print(ir.Context._get_live_count())
