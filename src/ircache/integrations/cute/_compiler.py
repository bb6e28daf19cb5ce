"""Keeps the result of CuTe DSL's passes and ptxas in the persistent store."""

import contextlib
import copy
import functools
import os
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._mlir import AfterImport
from ..._persistent import persistent_cache_ir
from ..._scopes import disabled
from . import _inputs
from ._layout import COMPILER, HOOK, IR, NATIVE, is_known_compiler, parameters


def install() -> None:
    """Wrap CuTe DSL's `Compiler.compile`, now or as soon as `cutlass` has been imported."""
    # The lowered module names no CPU, so machines with different ones can share it.
    cached = persistent_cache_ir(
        name="cutlass.cute.compile", locations=False, host=False, ignore=["lower"]
    )(_lowered)
    if "cutlass" in sys.modules:
        _patch(cached, sys.modules["cutlass"])
    else:
        sys.meta_path.insert(0, AfterImport("cutlass".__eq__, functools.partial(_patch, cached)))


def _lowered(
    module: Any,
    pipeline: str,
    arguments: dict[str, object],
    libraries: list[str],
    locations: object,
    environment: dict[str, str],
    build: str,
    lower: Callable[[], Any],
) -> Any:
    """Return `lower()`. The other parameters are the key, and `cache_explain()` names them."""
    return lower()


def _patch(cached: Callable[..., Any], cutlass: ModuleType) -> None:
    compiler: Any = getattr(sys.modules.get(COMPILER), "Compiler", None)
    if is_known_compiler(compiler) and {IR, NATIVE} <= sys.modules.keys():
        compiler.compile = _wrap(compiler.compile, cached)
    else:
        warnings.warn(
            f"ircache cannot store the kernels of CuTe DSL {getattr(cutlass, '__version__', '')}: "
            f"{COMPILER}.Compiler.compile is missing or has changed. They compile as usual.",
            RuntimeWarning,
            stacklevel=1,
        )


def _wrap(stock: Callable[..., Any], cached: Callable[..., Any]) -> Any:
    ir, names = sys.modules[IR], parameters(stock)[3:]
    # Builds for two CUDA versions can be installed side by side, and the driver picks one.
    build = os.path.basename(str(sys.modules[NATIVE].__file__))

    @functools.wraps(stock)
    def compile(self: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any) -> Any:
        passes = _inputs.Pipeline(pipeline)
        if not passes.makes_cubin():
            return stock(self, module, pipeline, *args, **kwargs)

        def lower() -> Any:
            # The hook depends on Python objects, so what is stored is the module before it.
            plain = copy.copy(self)
            setattr(plain, HOOK, None)
            # The traced module is lowered, and not the cache's copy of it, since a copy lists a
            # value's uses in another order, and that can steer a pass.
            stock(plain, module, pipeline, *args, **kwargs)
            return module

        arguments = dict(zip(names, args, strict=False)) | kwargs
        must_compile = _inputs.wants_output(passes, arguments, ir)
        try:
            libraries = _inputs.library_digests(passes)
        except OSError:  # The compiler will report it.
            libraries, must_compile = [], True
        locations = _inputs.locations(module) if passes.reads_locations() else None
        key = (module, pipeline, arguments, libraries, locations, _inputs.environment(), build)
        with disabled() if must_compile else contextlib.nullcontext():
            _replace_contents(ir, module, cached(*key, lower))
        if hook := getattr(self, HOOK):
            hook(module)
        return module

    return compile


def _replace_contents(ir: Any, module: Any, source: Any) -> None:
    """Make `module` a copy of `source`, since CuTe DSL expects it to be lowered in place."""
    if source is module:
        return
    for op in list(module.body.operations):
        op.operation.erase()
    for op in source.body.operations:
        op.operation.clone(ir.InsertionPoint(module.body))
    attributes, wanted = module.operation.attributes, source.operation.attributes
    for name in [attributes[index].name for index in range(len(attributes))]:
        del attributes[name]
    for index in range(len(wanted)):
        attributes[wanted[index].name] = wanted[index].attr
