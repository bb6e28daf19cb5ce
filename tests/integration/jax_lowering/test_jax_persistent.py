"""Jitted functions and JAX's settings under the persistent cache."""

import jax
import pytest
from support import compiles_of, counts, script

from ircache import persistent_cache_ir


def test_the_example_compiles_once_for_each_constant(tmp_path):
    assert compiles_of("jax", tmp_path, ("2.5", "3.5")) == [True, False, True]


def test_a_jitted_function_counts_by_its_options_and_not_by_what_it_has_compiled():
    def scale(x):
        return x * 2.5

    cached, jitted = persistent_cache_ir(lambda function: 1), jax.jit(scale)
    cached(jitted), jitted(1.0), cached(jitted), cached(jax.jit(scale))
    cached(jax.jit(scale, static_argnums=0))
    assert counts(cached) == (2, 2, 0)


@pytest.mark.parametrize(
    ("name", "value"), [("jax_enable_x64", True), ("jax_default_matmul_precision", "highest")]
)
def test_a_setting_counts(name, value):
    """It has a process to itself, since other tests fill JAX's tables, and those count too."""
    source = f"""
        import ircache, jax, numpy as np
        @ircache.persistent_cache_ir
        def lower(size):
            return jax.jit(lambda x: x @ x).lower(np.ones((size, size))).as_text()
        plain, before = lower(2), jax.config.values[{name!r}]
        jax.config.update({name!r}, {value!r})
        assert lower(2) == lower.__wrapped__(2) != plain
        jax.config.update({name!r}, before)
        print(lower(2) == plain, *lower.cache_info()[:2])
    """
    assert script(source) == "True 1 2"


def test_an_edit_to_a_lowering_rule_is_seen():
    source = """
        import ircache, jax.extend
        from jax.interpreters import mlir
        combine = jax.extend.core.Primitive("combine")
        combine.def_abstract_eval(lambda x: x)
        mlir.register_lowering(combine, mlir.lower_fun(lambda x: x {} x, multiple_results=False))
        @ircache.persistent_cache_ir
        def lower():
            return jax.jit(combine.bind).lower(1.0).as_text()
        print("divide" in lower(), lower.cache_info().hits)
    """
    assert [script(source.format(op)) for op in "**/"] == ["False 0", "False 1", "True 0"]
