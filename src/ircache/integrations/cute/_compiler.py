"""Keeps the result of CuTe DSL's passes and ptxas in the persistent store."""

import contextlib
import copy
import dataclasses
import functools
import os
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ... import disabled, fingerprint, persistent_cache_ir
from ..._mlir import AfterImport
from . import _inputs
from ._layout import COMPILER, HOOK, IR, NATIVE, is_known_compiler, parameters


def install() -> None:
    """Wrap CuTe DSL's `Compiler.compile`, now or as soon as `cutlass` has been imported."""
    # The lowered module names no CPU, so machines with different ones can share it.
    cached = persistent_cache_ir(_lower, name="cutlass.cute.compile", host=False, key=_key)
    if "cutlass" in sys.modules:
        _patch(cached, sys.modules["cutlass"])
    else:
        sys.meta_path.insert(0, AfterImport("cutlass".__eq__, functools.partial(_patch, cached)))


@dataclasses.dataclass
class _Compile:
    """One call of `Compiler.compile`.

    The cache is given this and not the module, of which it would lower a copy. A copy lists a
    value's uses in another order, and that can steer a pass.
    """

    module: Any
    pipeline: _inputs.Pipeline
    arguments: dict[str, object]
    run: Callable[[], object]
    has_run: bool = False

    @functools.cached_property
    def key(self) -> object:
        """It is taken once, before the module is lowered."""
        locations = _inputs.locations(self.module) if self.pipeline.reads_locations() else None
        # Builds for two CUDA versions can be installed side by side, and the driver picks one.
        build = sys.modules[IR], os.path.basename(str(sys.modules[NATIVE].__file__))
        options = self.pipeline.text, self.arguments, _inputs.environment()
        return fingerprint(self.module), locations, options, self.pipeline.file_digests(), build


def _key(job: _Compile) -> object:
    return job.key


def _lower(job: _Compile) -> Any:
    job.run()
    job.has_run = True
    return job.module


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

    @functools.wraps(stock)
    def compile(self: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any) -> Any:
        passes = _inputs.Pipeline(pipeline)
        if not passes.architecture:  # CuTe DSL also runs a few passes to tidy an IR dump.
            return stock(self, module, pipeline, *args, **kwargs)
        # The hook depends on Python objects, so what is stored is the module before it.
        plain = copy.copy(self)
        setattr(plain, HOOK, None)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        run = functools.partial(stock, plain, module, pipeline, *args, **kwargs)
        job = _Compile(module, passes, arguments, run)
        must_compile = _inputs.wants_output(passes, arguments, ir)
        with module.context, disabled() if must_compile else contextlib.nullcontext():
            lowered = cached(job)
        if not job.has_run:
            _replace_contents(ir, module, lowered)
        if hook := getattr(self, HOOK):
            hook(module)
        return module

    return compile


def _replace_contents(ir: Any, module: Any, source: Any) -> None:
    """Make `module` a copy of `source`, since CuTe DSL expects it to be lowered in place."""
    for op in list(module.body.operations):
        op.operation.erase()
    for op in source.body.operations:
        op.operation.clone(ir.InsertionPoint(module.body))
    attributes, wanted = module.operation.attributes, source.operation.attributes
    for name in [attributes[index].name for index in range(len(attributes))]:
        del attributes[name]
    for index in range(len(wanted)):
        attributes[wanted[index].name] = wanted[index].attr
