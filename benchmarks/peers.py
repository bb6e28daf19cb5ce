"""The caches that ircache is measured beside, each keyed on the context and insertion point."""

import functools
import importlib.util

import cachetools


def where(ir):
    def current():
        try:
            return ir.Context.current, ir.InsertionPoint.current
        except ValueError:
            return ir.Context.current, None

    return current


def baseline(ir):
    """CuTe DSL's own decorator, or on another binding its design."""
    if ir.__name__.startswith("cutlass"):
        from cutlass._mlir_helpers.lru_cache_ir import lru_cache_ir

        return lru_cache_ir()
    current = where(ir)

    def decorate(function):
        inner = functools.lru_cache(128, typed=True)(lambda _, *a, **k: function(*a, **k))
        return lambda *args, **kwargs: inner(current(), *args, **kwargs)

    return decorate


def with_cachetools(ir, make):
    current = where(ir)

    def key(*args, **kwargs):
        return cachetools.keys.typedkey(current(), *args, **kwargs)

    return lambda function: cachetools.cached(make(), key)(function)


def with_cachebox(ir):
    import cachebox

    current = where(ir)

    def key(*args, **kwargs):
        return current(), args, tuple(map(type, args)), tuple(kwargs.items())

    return lambda function: cachebox.cached(cachebox.LRUCache(128), key_maker=key)(function)


def with_jax(ir):
    from jax._src.util import weakref_lru_cache

    def decorate(function):
        inner = weakref_lru_cache(
            lambda _, __, *a, **k: function(*a, **k), maxsize=128, trace_context_in_key=False
        )
        return lambda *a, **k: inner(ir.Context.current, ir.InsertionPoint.current, *a, **k)

    return decorate


def others(ir):
    """Those that are installed, by name. `functools` alone is keyed on the arguments only."""
    found = {
        "functools": functools.lru_cache(128),
        "functools, typed": functools.lru_cache(128, typed=True),
        "cachetools": with_cachetools(ir, lambda: cachetools.LRUCache(128)),
        "cachetools, TTL": with_cachetools(ir, lambda: cachetools.TTLCache(128, 600)),
    }
    if importlib.util.find_spec("cachebox"):
        found["cachebox"] = with_cachebox(ir)
    if importlib.util.find_spec("jax"):
        found["JAX's"] = with_jax(ir)
    return found
