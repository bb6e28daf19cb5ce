"""Keeps the result of CuTe DSL's passes and ptxas in the persistent store."""

import copy
import functools
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from ..._core.arguments import Args, Kwargs, Parameters
from ..._core.function import decorate
from ..._core.records import Bypass, BypassReason, CacheMiss
from ..._ir.fingerprint import exact_digest, fingerprint
from ..._persistent.cache import PersistentCache, Run, Step
from ..._persistent.key.parts import Part, Unkeyable
from ..._persistent.options import PersistentOptions
from ..._persistent.results import Surroundings, decode, encode
from . import _host, _inputs
from ._layout import COMPILER, DSL, HOOK, IR, NATIVE, is_known_compiler, when_imported

_METHOD = "the compiler's method"
_WANTS_OUTPUT = Bypass(BypassReason.DISABLED, "dumps, remarks or diagnostics need a real compile")


def install() -> None:
    """Wrap CuTe DSL's `Compiler.compile`, now or as soon as `cutlass` has been imported."""
    # The lowered module names no CPU, so machines with different ones can share it.
    # A program may wrap the compiler to time it. What such a wrapper passes on is in the key.
    options = PersistentOptions(
        name="cutlass.cute.compile", host=False, locations=False, ignore=(f"{COMPILER}.Compiler",)
    )
    when_imported(functools.partial(_patch, decorate(_Kernels, options, _lower)))


def _lower(
    module: Any, pipeline: _inputs.Pipeline, arguments: Kwargs, run: functools.partial[Any]
) -> Any:
    """Lower `module` in place, and return it. A hit returns a stored module instead."""
    run()
    return module


class _Kernels(PersistentCache):
    def call(self, args: Args, kwargs: Kwargs) -> Any:
        _, pipeline, arguments, _ = args
        if _inputs.wants_output(pipeline, arguments, sys.modules[IR]):
            return self.skip(self.step(args, kwargs), _WANTS_OUTPUT)
        return super().call(args, kwargs)

    def step(self, args: Args, kwargs: Kwargs) -> Step[Any]:
        module, pipeline, arguments, lower = args

        @functools.cache  # They are taken once, before the module is lowered.
        def parts() -> list[Part]:
            try:
                return [*_parts(module, pipeline, arguments), Part(_METHOD, lower.func)]
            except (OSError, ValueError) as error:
                raise Unkeyable(str(error)) from None

        def make(run: Run) -> tuple[Any, list[bytes] | Bypass]:
            run(lambda: _lower(*args))
            with self.timing("write_seconds"):
                return module, encode(module, Surroundings(lambda _: module.context))

        def load(payload: Sequence[bytes | memoryview]) -> Any:
            return decode(payload, Surroundings(lambda _: module.context))

        return Step(parts, make, load, (module.context,), show_diagnostic=_show_diagnostic)


def _parts(module: Any, pipeline: _inputs.Pipeline, arguments: Kwargs) -> list[Part]:
    return [
        Part("the traced IR", exact_digest(module, locations=False)),
        Part("its locations", pipeline.reads_locations() and _inputs.locations(module)),
        Part("the pass pipeline", pipeline.text),
        Part("the files that the pipeline names", pipeline.file_digests()),
        Part("the compiler's arguments", arguments),
        *_inputs.compiler_parts(),
    ]


def _show_diagnostic(text: str) -> None:
    """Print it as CuTe DSL's handler does. A compile that makes no engine has no handler."""
    if any(frame.f_code.co_name == "compile_and_jit" for frame, _ in traceback.walk_stack(None)):
        print(f"  [CUTE_DSL Diagnostic] : {text}")


def _patch(lower: Callable[..., Any], cutlass: ModuleType) -> None:
    compiler: Any = getattr(sys.modules.get(COMPILER), "Compiler", None)
    if is_known_compiler(compiler) and {IR, NATIVE} <= sys.modules.keys():
        compiler.compile = _wrap(compiler.compile, lower)
        dsl: Any = getattr(sys.modules.get(DSL), "BaseDSL", None)
        if hasattr(dsl, "compile_and_jit"):
            dsl.compile_and_jit = _passing_misses(dsl.compile_and_jit)
        _host.install()
    else:
        warnings.warn(
            f"ircache cannot store the kernels of CuTe DSL {getattr(cutlass, '__version__', '')}: "
            f"{COMPILER}.Compiler.compile is missing or has changed. They compile as usual.",
            RuntimeWarning,
            stacklevel=1,
        )


def _wrap(stock: Callable[..., Any], lower: Callable[..., Any]) -> Any:
    ir, parameters = sys.modules[IR], Parameters(stock)

    @functools.wraps(stock)
    def compile(self: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any) -> Any:
        passes = _inputs.Pipeline(pipeline)
        if not passes.architecture:  # CuTe DSL also runs a few passes to tidy an IR dump.
            return stock(self, module, pipeline, *args, **kwargs)
        # The hook depends on Python objects, so what is stored is the module before it.
        plain = copy.copy(self)
        setattr(plain, HOOK, None)
        arguments = parameters.by_name((plain, module, pipeline, *args), kwargs)
        for name in parameters.positional[:3]:
            del arguments[name]
        run = functools.partial(stock, plain, module, pipeline, *args, **kwargs)
        if (lowered := lower(module, passes, arguments, run)) is not module:
            _replace_contents(ir, module, lowered)
        if hook := getattr(self, HOOK):
            hook(module)
        if not passes.reads_locations():
            _host.expect(module, fingerprint)
        return module

    return compile


def _passing_misses(stock: Callable[..., Any]) -> Callable[..., Any]:
    """CuTe DSL reports every exception from its compiler as an internal error."""

    @functools.wraps(stock)
    def unwrapping(*args: Any, **kwargs: Any) -> Any:
        try:
            return stock(*args, **kwargs)
        except Exception as error:
            if isinstance(error.__context__, CacheMiss):
                raise error.__context__ from None
            raise

    return unwrapping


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
