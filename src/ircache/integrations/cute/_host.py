"""Keeps the object file that CuTe DSL makes of a tvm-ffi function's host code, and then loads."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from ..._core.arguments import Args, Kwargs
from ..._core.function import decorate
from ..._persistent.cache import PersistentCache, Run, Step
from ..._persistent.key.parts import Part
from ..._persistent.options import PersistentOptions
from . import _inputs
from ._layout import NATIVE

# This has each module that has just been lowered, and what gives its digest.
_expected: "weakref.WeakKeyDictionary[Any, Callable[[Any], object]]" = weakref.WeakKeyDictionary()


def install() -> None:
    support = getattr(sys.modules[NATIVE], "_aot_support", None)
    if stock := getattr(support, "export_module_to_bytes", None):
        vars(support)["export_module_to_bytes"] = _wrap(stock)


def expect(module: Any, digest: Callable[[Any], object]) -> None:
    """Store the next object file of this module. Exports are of copies, and are left alone."""
    _expected[module] = digest


def _wrap(stock: Callable[..., bytes]) -> Callable[..., bytes]:
    @functools.cache  # A program that does not use tvm-ffi has no such row in its report.
    def cached() -> Any:
        options = PersistentOptions(name="cutlass.cute.host", locations=False)
        return decorate(_Objects, options, _export)

    @functools.wraps(stock)
    def export(module: Any, *args: Any, **kwargs: Any) -> bytes:
        run = functools.partial(stock, module, *args, **kwargs)
        digest = _expected.pop(module, None)
        return cached()(digest(module), (args, kwargs), run) if digest else run()

    return export


def _export(module: object, arguments: object, run: Callable[[], bytes]) -> bytes:
    return run()


class _Objects(PersistentCache):
    """Its key has the CPU, which the lowered module's does not."""

    miss_is_compile = False

    def step(self, args: Args, kwargs: Kwargs) -> Step[Any]:
        parts = [
            Part("the lowered module", args[0]),
            Part("the exporter's arguments", args[1]),
            *_inputs.compiler_parts(),
        ]

        def make(run: Run) -> tuple[bytes, list[bytes]]:
            data = run(lambda: _export(*args))
            return data, [data]

        return Step(lambda: parts, make, b"".join)
