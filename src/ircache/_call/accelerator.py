"""The only door to the C accelerator, and what stands in for it where it is not in use."""

import functools
import sys
from types import MethodType
from typing import TYPE_CHECKING, Any

from .. import _base, _keys, _mlir, _observe, _scopes
from .._stores import Store

if TYPE_CHECKING:
    from .base import BaseCache

# The accelerator has one bit for each position that may be ignored.
_MASK_BITS = 64

IS_ACCELERATED = not (_base.IS_FREE_THREADED or _base.env_flag("IRCACHE_PURE_PYTHON"))
if IS_ACCELERATED:
    try:
        from .. import _speedups
    except ImportError:
        IS_ACCELERATED = False


class CallableBase:
    """The base class of a decorated function. The accelerator's serves common calls itself."""

    __slots__ = ("_cache",)
    _cache: "BaseCache"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._cache.call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


Counters, Entry, Table = _base.Counters, _base.Entry, _base.Table
if IS_ACCELERATED and not TYPE_CHECKING:
    Counters, Entry, Table = _speedups.Counters, _speedups.Entry, _speedups.Table
    CallableBase = _speedups.Callable


def adopt(cls: type) -> None:
    """Make a subclass's instances as quick to call as those of the C class."""
    if IS_ACCELERATED:
        _speedups.adopt(cls)


def attach(function: CallableBase, cache: Any) -> None:
    """Give a function its cache. The accelerator serves a plain LRU that is keyed on arguments."""
    function._cache = cache
    options = cache.options
    is_plain = options.store is Store and not (options.key or options.depends_on)
    if not (IS_ACCELERATED and cache.is_accelerable and is_plain and options.maxsize != 0):
        return
    ignored = cache.arguments.ignored_positions
    if max(ignored, default=0) < _MASK_BITS:
        _speedups.attach(
            function,
            function=cache.function,
            counters=cache.metrics.counters,
            ignored_names=tuple(cache.arguments.ignored_names),
            ignored_positions=sum(1 << position for position in ignored),
            maxsize=-1 if options.maxsize is None else min(options.maxsize, sys.maxsize),
            long_text=_keys.LONG_TEXT if options.hasher else -1,
            typed=options.typed,
            can_evict=options.on_evict is None,
        )


def _plan_for(cls: type) -> "_speedups.Plan":
    """A class's rule, in the form that the accelerator reads."""
    rule = _keys.rule_for(cls)
    has_own_equality = rule.kind is _keys.Kind.OWN_EQUALITY
    # The accelerator reads attributes only from a plain `__dict__`.
    needs_attributes = has_own_equality or rule.kind is _keys.Kind.WRAPPER
    is_for_python = needs_attributes and (rule.is_container or not rule.has_plain_dict)
    is_for_python |= bool(rule.lazy_names) and (rule.is_mutable or rule.kind is _keys.Kind.WRAPPER)
    return _speedups.Plan(
        kind=_keys.Kind.UNKEYABLE if is_for_python else rule.kind,
        role=rule.role or 0,
        tag=rule.typed_tag or rule,
        untyped_tag=rule.untyped_tag,
        parts=rule.parts,
        hash=functools.partial(_keys.own_hash, rule) if has_own_equality else rule.hash,
        equal=functools.partial(_keys.own_equal, rule) if has_own_equality else rule.equal,
        context_of=rule.context_of,
        stored_context=rule.stored_context,
        is_special=rule.is_container or rule.is_mutable or rule.is_one_shot,
        is_searched=rule.is_searched,
        has_slots=rule.has_slots,
    )


def _wrappers() -> _mlir.Wrappers:
    if not IS_ACCELERATED:
        wrap_exit = functools.partial(_mlir.wrap_exit, on_leave=_scopes.left)
        return _mlir.Wrappers(_mlir.wrap_enter, wrap_exit, _mlir.wrap_creator)
    _speedups.connect(
        epoch=_base.epoch,
        local=_base.local,
        listeners=_observe.listeners,
        insertion_points=_scopes.insertion_points,
        left=_scopes.left,
        visit=_mlir.visit,
        here=_mlir.HERE,
        anywhere=_mlir.ANYWHERE,
        keyword_tag=_keys.KEYWORD,
        state_tag=_keys.STATE,
        plan_for=_plan_for,
    )
    _keys.on_forget.append(_speedups.forget_class)
    return _mlir.Wrappers(
        lambda original, b, is_ip: _speedups.wrap_enter(original, b, b.Context, is_ip),
        lambda original, b, is_ip: _speedups.wrap_exit(original, b, b.Context, is_ip),
        lambda original, b: _speedups.wrap_creator(
            original, b, b.InsertionPoint, _mlir.is_constructor(original)
        ),
    )


_scopes.install(_wrappers())
