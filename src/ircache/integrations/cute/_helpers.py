"""Puts an in-memory cache behind the helpers that CuTe DSL decorates with `lru_cache_ir`."""

from collections.abc import Callable
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from ..._core.arguments import Parameters
from ..._core.function import decorate as make_decorator
from ..._core.imports import after_import
from ..._ir.editors import Reach
from ..._memory import installation
from ..._memory.cache import Cache
from ..._memory.options import MemoryOptions, check_maxsize
from . import _scalars
from ._layout import CONTROL_FLOW, DECORATOR, LOCATIONS, SCALARS, keeps_its_result, returns_scalars


def install(share_locations: bool) -> None:
    """Arrange to patch each of CuTe DSL's modules as soon as it has been imported."""
    patched = {DECORATOR, LOCATIONS, SCALARS}
    installation.install()
    after_import(patched.__contains__, partial(_patch, share_locations))
    installation.hooks.exemptions.append(_is_part_of_building)


def _patch(share_locations: bool, module: ModuleType) -> None:
    namespace = vars(module)
    if module.__name__ == DECORATOR:
        namespace["lru_cache_ir"] = _make_decorator(share_locations)
    elif module.__name__ == LOCATIONS:
        # CuTe DSL takes an op's line from the first frame outside these packages.
        namespace["_FRAMEWORK_MODULE_PREFIXES"] += ("ircache",)
    elif module.__name__ == SCALARS:
        _scalars.register_keys(namespace["Numeric"])


def _is_part_of_building(frame: FrameType | None, reach: Reach) -> bool:
    """Whether CuTe DSL itself is finishing an op that it has just made, outside any cache.

    It adds attributes to new ops, and moves a conditional expression's arms into place.
    """
    while frame:
        module = str(frame.f_globals.get("__name__"))
        # The generated setters and ircache's wrappers are skipped, since they act for their caller.
        if not module.startswith(("cutlass._mlir.", "ircache._memory.hooks.")):
            adds_attribute = reach is Reach.VALUES and module.startswith("cutlass.")
            return adds_attribute or module == CONTROL_FLOW
        frame = frame.f_back
    return False


def _make_decorator(share_locations: bool) -> Callable[..., Any]:
    def replacement(maxsize: int | None = 128, typed: bool = True) -> Callable[[Any], Any]:
        def decorate(function: Any) -> Any:
            if keeps_its_result(function):
                return function
            ignore = ("loc",) if share_locations and "loc" in Parameters(function).names else ()
            # CuTe DSL's decorator caches any body, and its kernels must come out the same. Its own
            # helpers mostly get a new `self`, whose attributes would slow each miss.
            options = MemoryOptions(
                maxsize=check_maxsize(maxsize),
                typed=typed,
                ignore=ignore,
                pure=True,
                watches_variables=not str(getattr(function, "__module__", "")).startswith(
                    "cutlass."
                ),
            )
            cache = make_decorator(Cache, options)
            if returns_scalars(function):
                helper, cached = _scalars.cache_as_stock(function, cache)
            else:
                helper = cached = cache(function)
            # CuTe DSL's own decorators copy a function's `__dict__`, and so pass these on.
            vars(helper).update(cache_info=cached.cache_info, cache_clear=cached.cache_clear)
            return helper

        return decorate

    return replacement
