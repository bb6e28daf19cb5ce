"""One outlined call: find its specialisation, emitting it if need be, and emit the call."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any, NamedTuple

from typing_extensions import override

from .._call import Args, Cache, Kwargs, Options, Site, check_key, walk
from .._keys import BY_IDENTITY, Key, Unkeyable, identifier, rule_for, short_name
from .._mlir import Handle
from .._observe import Bypass, BypassReason
from .._scopes import ModuleScope
from .._stores import MISSING
from .callee import Builder
from .environment import cells, functions_in, variables
from .escapes import Watch, reachable
from .ops import FuncDialect, FunctionOps
from .templates import Flattener, fill

_STEM_LIMIT = 64
_UNKEYED_DEPTH = 32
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
        self.keys: list[Key | None] = []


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
            signature = self._flatten(ir, args, kwargs, split.ip)
            callee = self._callee(ir, ops, site, signature)
            results = ops.call(callee.symbol, signature.values, callee.result_types)
            return fill(ir, callee.result, iter(results))

    @override
    def preview(self, args: Args, kwargs: Kwargs, context: Handle | None) -> Key | Bypass:
        if context is None:
            return _NO_MODULE
        ip = self.arguments.split(args, kwargs).ip
        return self._key_of(self._flatten(_ir_of(context), args, kwargs, ip))

    @override
    def label(self, position: int | str) -> str:
        return str(position).partition(": ")[2] or super().label(position)

    def _flatten(self, ir: Any, args: Args, kwargs: Kwargs, ip: Handle | None) -> Signature:
        flattener, arguments = Flattener(ir), self.arguments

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
        # What the functions involved can see goes in as further keywords, under numbered names.
        found = [each for f in functions_in([self.function, args, kwargs]) for each in variables(f)]
        kwargs |= {f"{number}: {words}": value for number, (words, value) in enumerate(found)}
        try:
            return self.keyer.key(args, kwargs, before)
        except Unkeyable as error:
            return Bypass(BypassReason.UNKEYABLE, f"{self.label(error.position)} {error}")

    def _callee(self, ir: Any, ops: FunctionOps, site: Site, signature: Signature) -> Callee:
        key = self._key_of(signature)
        if isinstance(key, Bypass):
            self.metrics.count_bypass(key)
            return self._emit(ir, ops, site, signature, None)
        callee: Callee = site.store.get(key)
        if callee is not MISSING:
            self.count_hit(key)
            return callee
        bypass = check_key(key, site.scope)
        try:
            callee = self._emit(ir, ops, site, signature, key)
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
        if any(cells(function) for function in functions_in([callee.result])):
            return Bypass(BypassReason.SCOPE_TOO_WIDE, "the result's closure may hold the module")
        # A builder among the arguments may hold the module, which the entry must not keep alive.
        weakly = [obj for obj in key.objects if rule_for(type(obj)).kind in BY_IDENTITY]
        return (self.site_at(site.home) or site).store.put(key, callee, (), weakly)

    def _emit(
        self, ir: Any, ops: FunctionOps, site: Site, signature: Signature, key: Key | None
    ) -> Callee:
        results, template = Flattener(ir, copy=True), None

        def body(parameters: list[Handle]) -> list[Handle]:
            nonlocal template
            template = results.flatten(self._trace(ir, signature, parameters))
            self._check_static(template)
            return results.values

        builder, inputs = Builder(ir, ops, self._stem), [value.type for value in signature.values]
        with self._tracing_once(key):
            watch = Watch(ir, [self.function, signature.args, signature.kwargs])
            function = builder.trace(inputs, body, watch)
            scope = (self.site_at(site.home) or site).scope  # An edit in the body ends the first.
            symbols = scope.symbols if isinstance(scope, ModuleScope) else {}
            symbol = builder.publish(function, self._attributes, symbols)
        return Callee(symbol, template, results.types)

    @contextlib.contextmanager
    def _tracing_once(self, key: Key | None) -> Iterator[None]:
        """Refuse recursion, and time the tracing. Calls with no key cannot be told apart."""
        keys = self._tracing.keys
        is_repeat = key and any(other and key.is_same(other) for other in keys)
        if is_repeat or keys.count(None) > _UNKEYED_DEPTH:
            raise ValueError(
                f"the outlined function {self._stem} calls itself with the same types and "
                f"static arguments, so its result types cannot be known"
            )
        keys.append(key)
        start = perf_counter()
        try:
            yield
        finally:
            keys.pop()
            seconds = perf_counter() - start
            self.counters.body_seconds += seconds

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
        for _, rule, depth in walk(reachable([template])):
            if rule.is_ir or (rule.is_one_shot and depth == 0):
                raise TypeError(
                    f"the outlined function {self._stem} returned a {rule.name} that cannot leave "
                    f"its body; return Values, alone or in tuples, lists, dicts or dataclasses"
                )


def _ir_of(context: Handle) -> Any:
    binding = rule_for(type(context)).binding
    return binding and binding.ir
