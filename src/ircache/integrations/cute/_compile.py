"""One call of `cute.compile`, from the point where CuTe DSL would trace."""

import contextlib
import functools
import io
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._core.records import Bypass, BypassReason
from ..._core.switches import DISABLED, is_disabled
from ..._ir.fingerprint import fingerprint
from ..._ir.serialize import module_from_bytes, module_to_bytes
from ..._persistent.cache import Run, Step
from ..._persistent.key.parts import Opaque, Part
from ..._persistent.reads import tracing
from ..._persistent.records import Unstorable
from ..._persistent.results import Surroundings, decode, encode
from ..._persistent.strict.dsl import StrictOrigins
from ..._persistent.strict.effects import Effects
from ..._persistent.strict.values import StrictEncoder
from . import _arguments, _host, _tracing_inputs
from ._layout import IR

_WORKSPACE = "_requires_workspace_query_func"
_KERNEL_NAME = "_dsl_kernel_name"
_DIAGNOSTIC = Bypass(BypassReason.UNVERIFIABLE, "the compiler printed a diagnostic.")


class Stored(NamedTuple):
    """What a trace and its compile have left, besides the module."""

    # This is the fingerprint of the module after the post-compile hook, which adds the wrapper.
    digest: str
    kernel_count: int
    kernel_info: dict[str, Any]
    # This has the name that each kernel function was given, by the function's digest.
    kernel_names: dict[str, str]
    needs_workspace: bool | None
    # These are the changes to the arguments.
    changes: list[Any]


class Compile:
    """Traces and compiles a function, or repeats an entry in place of that.

    Attributes:
        compiled: CuTe DSL's compiled function, once a trace has made it.
        stored: The entry that is being repeated.
    """

    def __init__(self, generate: Callable[..., Any], call: dict[str, Any], deferred: Any) -> None:
        self.compiled: Any = None
        self.stored: Stored | None = None
        self._dsl = call.pop("self")
        self._generate, self._call, self._deferred = generate, call, deferred
        self._rules = _tracing_inputs.rules(self._dsl)
        self._encoder = StrictEncoder(StrictOrigins(call["funcBody"], self._rules), self._rules)
        self._effects: Effects | None = None
        self._may_change: list[Any] = []
        self._changes: list[Callable[[], None]] = []
        self._module, self._digest, self._kernel_count, self._has_printed = b"", "", 0, False

    def refusal(self) -> Bypass | None:
        if is_disabled():
            return DISABLED
        problem = _tracing_inputs.problem(self._dsl, self._call)
        return Bypass(BypassReason.DISABLED, f"{problem} needs a real trace") if problem else None

    def run(self) -> Any:
        """Trace and compile."""
        dsl = self._dsl
        if self._deferred:
            location = dsl.decorator_location
            dsl._preprocess_and_replace_code(self._deferred)
            dsl.decorator_location = location
        self.compiled = self._generate(dsl, **self._call)
        return self.compiled

    def step(self) -> Step[Any]:
        parts = functools.cache(self._parts)
        return Step(
            parts, self._make, self._load, (), lambda: self._may_change, strict=self._encoder
        )

    def _parts(self) -> list[Part]:
        arguments = _arguments.arguments(self._dsl, self._call)
        settings = _tracing_inputs.settings(self._dsl, self._call)
        with contextlib.suppress(Opaque):  # The key will say which part it is.
            self._effects = Effects(reached := self._reached_by(arguments), self._encoder)
            arguments += self._encoder.held_by_name(reached)
            self._may_change = [*self._effects.changeable, *self._reached_by(settings)]
        return [*arguments, *settings]

    def _reached_by(self, parts: list[Part]) -> list[Any]:
        return self._encoder.digest(tuple(part.value for part in parts)).reached

    def _make(self, run: Run) -> tuple[Any, list[bytes] | Bypass]:
        compiled = run(self.run)
        if not (self._effects and self._module):
            return None, DISABLED
        kernels = (k for k in self._encoder.decorated.copy().values() if _KERNEL_NAME in vars(k))
        try:
            stored = Stored(
                self._digest,
                self._kernel_count,
                {name: dict(info) for name, info in compiled.kernel_info.items()},
                {
                    self._encoder.digest(kernel).hex: name
                    for kernel in kernels
                    if (name := vars(kernel)[_KERNEL_NAME]) in compiled.kernel_info
                },
                getattr(compiled, _WORKSPACE, None),
                self._effects.changes(),
            )
            payload = encode((self._module, *stored), Surroundings(_no_context))
        except (Opaque, Unstorable) as error:
            return None, Bypass(BypassReason.UNSTORABLE, f"the trace leaves {error}.")
        return stored, _DIAGNOSTIC if self._has_printed else payload

    def _load(self, payload: Sequence[bytes | memoryview]) -> Stored:
        self._module, *fields = decode(payload, Surroundings(_no_context))
        stored = Stored(*fields)
        assert self._effects
        self._changes = self._effects.prepare(stored.changes)
        return stored

    def repeat(self, stored: Stored) -> Any:
        """Have CuTe DSL build its compiled function around the stored module."""
        self.stored = stored
        compiled = self._generate(self._dsl, **self._call)
        for kernel in self._encoder.decorated.copy().values() if stored.kernel_names else ():
            if vars(kernel).get("_decorator_kind", "kernel") == "kernel":
                with contextlib.suppress(Opaque, KeyError):
                    name = stored.kernel_names[self._encoder.digest(kernel).hex]
                    setattr(kernel, _KERNEL_NAME, name)
        if stored.needs_workspace is not None:
            setattr(compiled, _WORKSPACE, stored.needs_workspace)
        return compiled

    def stored_module(self) -> Any:
        """Stand in for the trace."""
        assert self.stored
        for change in self._changes:
            change()
        self._dsl.num_kernels = self.stored.kernel_count
        self._dsl.kernel_info.update(self.stored.kernel_info)
        return module_from_bytes(self._module, sys.modules[IR].Context.current)

    def lower(self, module: Any, run: Callable[[], Any]) -> Any:
        """Stand in for `Compiler.compile`."""
        if self.stored:
            self._digest = self.stored.digest
        elif not self._effects:
            return run()
        else:
            self._kernel_count, printed = self._dsl.num_kernels, _printed()
            run()
            with tracing.suspended():
                self._has_printed = _printed() != printed
                self._module, self._digest = module_to_bytes(module), fingerprint(module)
        # A wrapper around the compiler may yet change the module.
        _host.expect(module, fingerprint if self._rules.always_runs else lambda _: self._digest)
        return module


def _printed() -> int:
    """While CuTe DSL prints diagnostics, it collects the standard output."""
    return sys.stdout.tell() if isinstance(sys.stdout, io.StringIO) else 0


def _no_context(binding: str) -> Any:
    raise ValueError("a stored trace holds its module as bytes")
