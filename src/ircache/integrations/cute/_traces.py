"""Lets `cute.compile` skip tracing, where all that an earlier trace read is as it was.

CuTe DSL still builds the compiled function from the live arguments. A hit gives it the stored
module in place of a traced one, and has the compiler leave that as it is.
"""

import contextlib
import functools
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ..._core.arguments import Args, Kwargs, Parameters
from ..._core.function import decorate
from ..._persistent.cache import PersistentCache, Step
from ..._persistent.options import PersistentOptions
from ._layout import COMPILER, DSL, IR, when_imported

_RELEASES = ("4.6.", "4.7.", "4.8.", "4.9.")
_ERRORS = "cutlass.base_dsl.common"
_NOT_THE_USERS = {"cutlass", "ircache", *sys.stdlib_module_names}


class _Thread(threading.local):
    # It is True from the start of `cute.compile` until CuTe DSL is about to trace.
    is_starting = False
    # This is the function whose rewriting has been put off.
    deferred: Any = None
    # This is the `Compile` that is being traced or repeated.
    compile: Any = None


_thread = _Thread()


def install() -> None:
    options = PersistentOptions(name="cutlass.cute.trace", host=False, locations=False)
    when_imported(functools.partial(_patch, decorate(_Traces, options, _trace)))


def _trace(compile: Any) -> Any:
    return compile.run()


class _Traces(PersistentCache):
    miss_is_compile = False

    def call(self, args: Args, kwargs: Kwargs) -> Any:
        [compile] = args
        if bypass := compile.refusal():
            self.count_bypass(bypass)
            return compile.run()
        stored = super().call(args, kwargs)
        return compile.repeat(stored) if compile.compiled is None else compile.compiled

    def step(self, args: Args, kwargs: Kwargs) -> Step[Any]:
        step: Step[Any] = args[0].step()
        return step


def _patch(trace: Callable[..., Any], cutlass: ModuleType) -> None:
    version = str(getattr(cutlass, "__version__", ""))
    if not version.startswith(_RELEASES):
        warnings.warn(
            f"ircache cannot skip tracing in CuTe DSL {version}, with which it is untested.",
            RuntimeWarning,
            stacklevel=1,
        )
        return
    from ._compile import Compile
    from ._tracing_inputs import may_wait, rewritten, watch_registries

    watch_registries()
    vars(sys.modules[_ERRORS])["_find_user_source_location"] = _users_location
    base, compiler = sys.modules[DSL].BaseDSL, sys.modules[COMPILER]
    ir, parameters = sys.modules[IR], Parameters(base.generate_mlir)

    @_around(compiler.CompileCallable, "__call__")
    def start(stock: Any, *args: Any, **kwargs: Any) -> Any:
        with _set(is_starting=ir.Context.current is None, deferred=None, compile=None):
            return stock(*args, **kwargs)

    @_around(base, "run_preprocessor")
    def rewrite(stock: Any, dsl: Any, function: Any) -> Any:
        vars(function).setdefault("_original_code", function.__code__)
        is_wrapped = getattr(dsl.generate_mlir, "__func__", None) is generate
        if _thread.is_starting and not _thread.deferred and is_wrapped and may_wait(dsl):
            _thread.deferred = function
            return None
        new = stock(dsl, function)
        if code := getattr(getattr(new, "__func__", new), "__code__", None):
            rewritten[id(code)] = function
        return new

    @_around(base, "generate_mlir")
    def generate(stock: Any, *args: Any, **kwargs: Any) -> Any:
        if not _thread.is_starting:
            return stock(*args, **kwargs)
        compile = Compile(stock, parameters.by_name(args, kwargs), _thread.deferred)
        with _set(is_starting=False, compile=compile):
            return trace(compile)

    @_around(base, "generate_original_ir")
    def build(stock: Any, *args: Any, **kwargs: Any) -> Any:
        if _thread.compile and _thread.compile.stored:
            return _thread.compile.stored_module(), None, None
        return stock(*args, **kwargs)

    @_around(compiler.Compiler, "compile")
    def lower(stock: Any, self: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(stock, self, module, *args, **kwargs)
        return _thread.compile.lower(module, run) if _thread.compile else run()


def _users_location() -> tuple[str | int | None, ...]:
    """The file, line and columns for CuTe DSL's errors, which would otherwise point at ircache."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        package, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if package.partition(".")[0] not in _NOT_THE_USERS and not file.startswith("<"):
            first, last, *columns = list(frame.f_code.co_positions())[frame.f_lasti // 2]
            return file, line, *(columns if first == last else (None, None))
    return None, None, None, None


def _around(owner: type, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Replace a method with a function that takes the stock one first."""
    stock = vars(owner)[name]

    def replace(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def method(*args: Any, **kwargs: Any) -> Any:
            return function(stock, *args, **kwargs)

        setattr(owner, name, method)
        return method

    return replace


@contextlib.contextmanager
def _set(**values: object) -> Iterator[None]:
    outer = {name: getattr(_thread, name) for name in values}
    try:
        vars(_thread).update(values)
        yield
    finally:
        vars(_thread).update(outer)
