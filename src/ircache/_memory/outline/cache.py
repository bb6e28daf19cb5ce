"""One outlined call: find its specialisation, emitting it if need be, and emit the call."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from typing_extensions import override

from ..._core.contents import cells
from ..._core.differences import Difference, mismatch
from ..._core.frames import file_and_line
from ..._core.names import identifier, short_name
from ..._core.records import Bypass, BypassReason
from ..._core.switches import is_checking
from ..._ir.binding import Handle
from ..admission import Admission
from ..cache import Cache, Call, CallScope
from ..check.comparison import compare_results
from ..hooks.building import unrecorded
from ..keys.describe import describe
from ..keys.key import Key
from ..keys.rules import BY_IDENTITY, rule_for
from ..options import MemoryOptions, ScopeName
from ..scopes.scopes import ModuleScope, Scope
from ..table import Entry
from .callee import Builder
from .environment import functions_in, variables
from .ops import FuncDialect, FunctionOps
from .templates import Flattener, fill
from .tracing import Signature, Trace, flatten_call, trace

_STEM_LIMIT = 64
_UNKEYED_DEPTH = 32
_NO_MODULE = Bypass(BypassReason.SCOPE_TOO_WIDE, "no module is around the insertion point")


@dataclasses.dataclass(kw_only=True)
class OutlineOptions(MemoryOptions):
    scope: ScopeName = "module"
    ops: FunctionOps | None = None
    attributes: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        ops, attributes = self.ops, {} if self.attributes is None else self.attributes
        if ops is not None and (isinstance(ops, type) or not isinstance(ops, FunctionOps)):
            raise TypeError(f"ops must be an object with function, return_ and call, not {ops!r}")
        if not isinstance(attributes, Mapping) or not all(
            isinstance(text, str) for pair in attributes.items() for text in pair
        ):
            raise TypeError("attributes must map names to MLIR text, as {'no_inline': 'unit'} does")
        self.attributes = dict(attributes)


class Callee(NamedTuple):
    symbol: str
    result: Any
    result_types: list[Handle]


class _Tracing(threading.local):
    def __init__(self) -> None:
        self.keys: list[Key | None] = []


class OutlineCache(Cache):
    """Its entries hold names and types but no IR, so they last from one `with` to the next."""

    is_accelerable = False
    outlasts_with = True
    keys_closures = True

    def __init__(self, function: Callable[..., Any], options: OutlineOptions) -> None:
        super().__init__(function, options)
        self._ops = options.ops
        self._attributes = options.attributes or {}
        self._tracing = _Tracing()
        name = options.name or getattr(function, "__name__", type(function).__name__)
        self._stem = short_name(identifier(identifier(name).strip("_") or "fn"), _STEM_LIMIT)

    @override
    def serve(self, where: CallScope, call: Call) -> Any:
        if not isinstance(where.scope, ModuleScope):
            return self.skip(_NO_MODULE, call)
        ir = _ir_of(where.scope)
        with contextlib.ExitStack() as stack:
            if call.split.ip is not None:
                stack.enter_context(call.split.ip)
            if isinstance(call.kwargs.get("loc"), ir.Location):
                stack.enter_context(call.kwargs["loc"])
            signature = flatten_call(ir, self.arguments, call)
            key = self._key_of(call, signature)
            callee = self._callee(where, call, signature, key)
            ops = self._ops or FuncDialect(ir)
            results = ops.call(callee.symbol, signature.values, callee.result_types)
            return fill(ir, callee.result, iter(results), _objects_of(key))

    @override
    def preview(self, call: Call, scope: Scope) -> Key | Bypass:
        if scope.context is None:
            return _NO_MODULE
        return self._key_of(call, flatten_call(_ir_of(scope), self.arguments, call))

    @override
    def label(self, position: int | str) -> str:
        return str(position).partition(": ")[2] or super().label(position)

    def _key_of(self, call: Call, signature: Signature, before: Key | None = None) -> Key | Bypass:
        args, kwargs = signature.keyed(self.arguments)
        if self.options.key:
            try:
                chosen = self.options.key(*call.args, **call.kwargs)
            except Exception as error:
                return Bypass(BypassReason.UNKEYABLE, f"key= raised {type(error).__name__}")
            args = (Flattener(signature.ir).flatten(chosen),)
            kwargs = {"0: the types of the Values": tuple(signature.types)}
        # What the functions involved can see goes in as further keywords, under numbered names.
        roots = [self.function, *args, *kwargs.values()]
        found = [each for f in functions_in(roots) for each in variables(f)]
        kwargs |= {f"{number}: {words}": value for number, (words, value) in enumerate(found, 1)}
        return self.key_of(call, args, kwargs, before)

    def _callee(
        self, where: CallScope, call: Call, signature: Signature, key: Key | Bypass
    ) -> Callee:
        if isinstance(key, Bypass):
            self.metrics.count_bypass(key)
            return self._emit(where, call, signature, None)[0]
        if found := self.look_up(where.store, key, call):
            self.count_hit(found[0], key)
            if is_checking():
                return self._check(where, call, signature, key, found[0])
            callee: Callee = found[1]
            return callee
        bypass = Admission(key, where.narrowest, where.scope).check_key(call.split)
        # A `self` that holds Values is taken apart, and they become parameters.
        is_whole = not call.args or signature.args[0] is call.args[0]
        reads = self.read_variables(where.store, call, is_keyed=not is_whole)
        try:
            callee, traced = self._emit(where, call, signature, key)
            bypass = bypass or self._problem_with(traced, call, signature, key)
            if not bypass:
                # A builder among the arguments may hold the module, which the entry must not.
                store = self._renewed(where).store
                if reads:
                    reads.fill_lazy(call.args, call.kwargs)
                store.put(key, callee, call.body_seconds, weakly=_objects_of(key), reads=reads)
            return callee
        finally:
            self.count_miss(bypass, key)

    def _problem_with(
        self, traced: Trace, call: Call, signature: Signature, key: Key
    ) -> Bypass | None:
        after = self._key_of(call, signature, before=key)
        if not isinstance(after, Key) or not key.is_same(after):
            changed = "the body changed an argument, a default or a closure variable"
            return Bypass(BypassReason.MUTABLE_ARGUMENT, changed)
        if not traced.static_ids.isdisjoint(key.mutables):
            return Bypass(BypassReason.MUTABLE_ARGUMENT, "the result holds a mutable argument")
        if traced.may_hold_ir or any(map(cells, functions_in([traced.result]))):
            return Bypass(BypassReason.SCOPE_TOO_WIDE, "part of the result may hold the module")
        return None

    def _renewed(self, where: CallScope) -> CallScope:
        """An edit in the body ends the scope that the call started in."""
        return self.open_under(where.narrowest) or where

    def _emit(
        self, where: CallScope, call: Call, signature: Signature, key: Key | None
    ) -> tuple[Callee, Trace]:
        def emit() -> tuple[Callee, Trace]:
            builder = self._builder(signature.ir)
            traced = trace(builder, self.function, signature, _objects_of(key))
            scope = self._renewed(where).scope
            symbols = scope.symbols if isinstance(scope, ModuleScope) else {}
            symbol = builder.publish(traced.function, symbols)
            return Callee(symbol, traced.result, traced.result_types), traced

        with self._tracing_once(key), unrecorded():
            emitted: tuple[Callee, Trace] = self.timed(call, emit)
        return emitted

    def _check(
        self, where: CallScope, call: Call, signature: Signature, key: Key, entry: Entry
    ) -> Callee:
        """Trace the body again, compare it with the entry's callee, and erase it."""
        callee: Callee = entry.result
        builder = self._builder(signature.ir)
        with self._tracing_once(key), unrecorded(), call.not_timed():
            traced = trace(builder, self.function, signature, _objects_of(key))
            if where.store.table.closed:  # The body has made an edit, so the callee may be gone.
                symbol = builder.publish(traced.function, {})
                return Callee(symbol, traced.result, traced.result_types)
            try:
                builder.compare_and_erase(traced.function, callee.symbol)
                compare_results(callee.result, traced.result, None)
            except Difference as difference:
                arguments, made_at = describe(key.tokens, key.objects), file_and_line(entry.origin)
                raise mismatch(self.metrics.name, arguments, made_at, str(difference)) from None
        return callee

    def _builder(self, ir: Any) -> Builder:
        return Builder(ir, self._ops or FuncDialect(ir), self._stem, self._attributes)

    @contextlib.contextmanager
    def _tracing_once(self, key: Key | None) -> Iterator[None]:
        """Refuse recursion. Calls with no key cannot be told apart, so their depth is bounded."""
        keys = self._tracing.keys
        is_repeat = key and any(other and key.is_same(other) for other in keys)
        if is_repeat or keys.count(None) > _UNKEYED_DEPTH:
            raise ValueError(
                f"the outlined function {self._stem} calls itself with the same types and "
                f"static arguments, so its result types cannot be known"
            )
        keys.append(key)
        try:
            yield
        finally:
            keys.pop()


def _objects_of(key: Key | Bypass | None) -> list[Any]:
    """The arguments that a key has by identity. A hit has the very same ones, in this order."""
    objects = key.objects if isinstance(key, Key) else ()
    return [obj for obj in objects if rule_for(type(obj)).kind in BY_IDENTITY]


def _ir_of(scope: Scope) -> Any:
    binding = rule_for(type(scope.context)).binding
    return binding and binding.ir
