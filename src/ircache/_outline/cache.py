"""One outlined call: find its specialisation, emitting it if need be, and emit the call."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any, NamedTuple

from typing_extensions import override

from .. import _admission
from .._cache import Args, Cache, Kwargs, Options, Site
from .._keys import Key, Unkeyable
from .._metrics import listeners
from .._mlir.binding import Handle, Role
from .._names import identifier, short_name
from .._records import Bypass, BypassReason
from .._rules import Kind, rule_for
from .._scopes import ModuleScope
from .._stores import MISSING
from .callee import Builder
from .environment import environment
from .ops import FuncDialect, FunctionOps
from .templates import Flattener, fill

_STEM_LIMIT = 64
_NO_MODULE = Bypass(BypassReason.SCOPE_TOO_WIDE, "no module is around the insertion point")


class _Inside:
    """Stands for an `ip=` argument, which the body gets as a point inside the callee."""


class Signature(NamedTuple):
    """A call's arguments as templates, and the Values that were taken out."""

    args: Args
    kwargs: Kwargs
    values: list[Handle]


class Callee(NamedTuple):
    symbol: str
    result: Any
    result_types: list[Handle]


class _Tracing(threading.local):
    def __init__(self) -> None:
        self.keys: list[Key] = []


class OutlineCache(Cache):
    """Its entries hold names and types but no IR, so they last from one `with` to the next."""

    lasting = True

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        ops: FunctionOps | None,
        attributes: Mapping[str, str],
    ) -> None:
        super().__init__(function, options)
        self._ops = ops
        self._attributes = attributes
        self._tracing = _Tracing()
        name = options.name or getattr(function, "__name__", type(function).__name__)
        self._stem = short_name(identifier(identifier(name).strip("_") or "fn"), _STEM_LIMIT)

    @override
    def call(self, args: Args, kwargs: Kwargs) -> Any:
        split = self.arguments.split(args, kwargs)
        site = self.site(split.ip, split.context)
        if not isinstance(site, Site):
            return self.skip(site, args, kwargs)
        if not isinstance(site.scope, ModuleScope):
            return self.skip(_NO_MODULE, args, kwargs)
        ir = _ir_of(site.scope.context)
        with contextlib.ExitStack() as stack:
            if split.ip is not None:
                stack.enter_context(split.ip)
            if isinstance(kwargs.get("loc"), ir.Location):
                stack.enter_context(kwargs["loc"])
            ops = self._ops or FuncDialect(ir)
            signature = self._flatten(ir, args, kwargs)
            callee = self._callee(ir, ops, site, signature)
            results = ops.call(callee.symbol, signature.values, callee.result_types)
            return fill(ir, callee.result, iter(results))

    @override
    def preview(self, args: Args, kwargs: Kwargs, context: Handle | None) -> Key | Bypass:
        return self._key_of(self._flatten(_ir_of(context), args, kwargs)) if context else _NO_MODULE

    def _flatten(self, ir: Any, args: Args, kwargs: Kwargs) -> Signature:
        flattener, arguments = Flattener(ir), self.arguments
        ip = arguments.split(args, kwargs).ip

        def flatten(arg: Any, is_ignored: bool) -> Any:
            if ip is not None and arg is ip:
                return _Inside
            return arg if is_ignored else flattener.flatten(arg)

        return Signature(
            tuple(flatten(arg, i in arguments.ignored_positions) for i, arg in enumerate(args)),
            {name: flatten(arg, name in arguments.ignored_names) for name, arg in kwargs.items()},
            flattener.values,
        )

    def _key_of(self, signature: Signature, before: Key | None = None) -> Key | Bypass:
        args, kwargs, _, _ = self.arguments.split(signature.args, signature.kwargs)
        kwargs = {name: arg for name, arg in kwargs.items() if arg is not _Inside}
        variables = environment([self.function, args, kwargs])
        try:
            return self.keyer.key(args, {**kwargs, "<closure>": variables}, before)
        except Unkeyable as error:
            return Bypass(BypassReason.UNKEYABLE, f"{self.label(error.position)} {error}")

    def _callee(self, ir: Any, ops: FunctionOps, site: Site, signature: Signature) -> Callee:
        key = self._key_of(signature)
        if isinstance(key, Bypass):
            self.metrics.count_bypass(key)
            return self._emit(ir, ops, site, signature)
        callee: Callee = site.store.get(key)
        if callee is not MISSING:
            self.counters.hits += 1
            if listeners:
                self.announce("hit", key)
            return callee

        bypass, tracing = _admission.check_key(key, site.scope), self._tracing.keys
        try:
            if any(map(key.is_same, tracing)):
                raise ValueError(
                    f"the outlined function {self._stem} calls itself with the same types and "
                    f"static arguments, so its result types cannot be known"
                )
            tracing.append(key)
            try:
                callee = self._emit(ir, ops, site, signature)
            finally:
                tracing.pop()
            bypass = bypass or self._remember(site, signature, key, callee)
            return callee
        finally:
            self.count(key, bypass)

    def _remember(
        self, site: Site, signature: Signature, key: Key, callee: Callee
    ) -> Bypass | None:
        after = self._key_of(signature, before=key)
        if not isinstance(after, Key) or not key.is_same(after):
            changed = "the body changed an argument, a default or a closure variable"
            return Bypass(BypassReason.MUTABLE_ARGUMENT, changed)
        # A builder among the arguments may hold the module, which the entry must not keep alive.
        weakly = [obj for obj in key.objects if rule_for(type(obj)).kind is Kind.IDENTITY]
        return (self.site_at(site.home) or site).store.put(key, callee, weakly)

    def _emit(self, ir: Any, ops: FunctionOps, site: Site, signature: Signature) -> Callee:
        results, template = Flattener(ir, copy=True), None

        def body(parameters: list[Handle]) -> list[Handle]:
            nonlocal template
            template = results.flatten(self._trace(ir, signature, parameters))
            self._check_static(template)
            return results.values

        def symbols() -> dict[str, str | None]:
            scope = (self.site_at(site.home) or site).scope  # An edit in the body ends the first.
            return scope.symbols if isinstance(scope, ModuleScope) else {}

        start = perf_counter()
        try:
            inputs = [value.type for value in signature.values]
            symbol = Builder(ir, ops, self._attributes).build(self._stem, inputs, body, symbols)
        finally:
            self.counters.body_seconds += perf_counter() - start
        return Callee(symbol, template, results.types)

    def _trace(self, ir: Any, signature: Signature, parameters: list[Handle]) -> Any:
        values, inside = iter(parameters), ir.InsertionPoint.current

        def restore(template: Any) -> Any:
            return inside if template is _Inside else fill(ir, template, values)

        args = tuple(map(restore, signature.args))
        kwargs = {name: restore(template) for name, template in signature.kwargs.items()}
        templates = (*signature.args, *signature.kwargs.values())
        # Whatever held a Value is now a copy, so the caller would never see a change to it.
        copies = [
            new
            for new, old in zip((*args, *kwargs.values()), templates, strict=True)
            if new is not old and new is not inside
        ]
        before = self._snapshot(copies)
        result = self.function(*args, **kwargs)
        after = self._snapshot(copies, before)
        if before and not (after and before.is_same(after)):
            raise ValueError(
                f"the outlined function {self._stem} changed an argument that holds Values, "
                f"which its caller cannot see; return the new Values instead"
            )
        return result

    def _snapshot(self, objects: list[Any], before: Key | None = None) -> Key | None:
        try:
            return self.keyer.key(objects, {}, before)
        except Unkeyable:
            return None

    def _check_static(self, template: Any) -> None:
        for _, rule, depth in _admission.walk(template):
            if (rule.role or 0) >= Role.VALUE or (rule.is_one_shot and depth == 0):
                raise TypeError(
                    f"the outlined function {self._stem} returned a {rule.name} that cannot leave "
                    f"its body; return Values, alone or in tuples, lists, dicts or dataclasses"
                )


def _ir_of(context: Handle) -> Any:
    binding = rule_for(type(context)).binding
    return binding and binding.ir
