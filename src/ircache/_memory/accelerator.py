"""The only door to the C accelerator, and what stands in for it where it is not in use."""

import functools
import sys
import threading
from typing import TYPE_CHECKING, Any

from .._core.events import listeners
from .._core.function import CachedFunction, CallWithSignature, PythonFunction
from .._core.lock import IS_FREE_THREADED, epoch
from .._core.switches import used_blocks
from .._core.variables import env_flag
from . import table
from .hooks.building import is_constructor, note_place
from .hooks.effects import note_op
from .hooks.threads import local
from .hooks.wrappers import Wrappers
from .keys.equality import own_equal, own_hash
from .keys.hashers import LONG_TEXT
from .keys.key import DEPENDS_ON, Weak
from .keys.rules import KEYWORD, STATE, Kind, rule_for, rule_table, state_parts
from .reads import UNSET
from .scopes.lifetimes import left
from .scopes.scopes import insertion_points

# The accelerator has one bit for each position that may be ignored.
_MASK_BITS = 64

IS_ACCELERATED = not (IS_FREE_THREADED or env_flag("IRCACHE_PURE_PYTHON"))
if IS_ACCELERATED:
    try:
        from . import _speedups
    except ImportError:
        IS_ACCELERATED = False

if TYPE_CHECKING or not IS_ACCELERATED:
    Entry, Table = table.Entry, table.Table

    class MemoryFunction(PythonFunction[..., Any]):
        """A function with an in-memory cache."""

        __slots__ = ()

else:
    Entry, Table = _speedups.Entry, _speedups.Table

    class MemoryFunction(CachedFunction[..., Any], _speedups.Callable):
        """A function with an in-memory cache, whose common calls the accelerator serves."""

        __slots__ = ()
        __call__ = CallWithSignature(_speedups.Callable.__call__)

        def __init__(self, cache: Any) -> None:
            super().__init__(cache)
            _attach(self, cache)

    _speedups.adopt(MemoryFunction)


def _attach(function: MemoryFunction, cache: Any) -> None:
    """The accelerator serves the hits of every store but a cachetools policy's."""
    options, arguments = cache.options, cache.arguments
    ignored, positional = arguments.ignored_positions, arguments.positional
    can_mask = max(ignored, default=0) < _MASK_BITS
    if cache.is_accelerable:
        _speedups.attach(
            function,
            function=cache.function,
            counts=cache.metrics.cell,
            footprint_class=cache.footprint_class,
            variables=cache.variables.all,
            key=options.key,
            depends_on=options.depends_on,
            ignored_names=tuple(arguments.ignored_keywords),
            ignored_positions=sum(1 << position for position in ignored) if can_mask else 0,
            ip_position=positional.index("ip") if "ip" in positional else -1,
            maxsize=-1 if options.maxsize is None else min(options.maxsize, sys.maxsize),
            long_text=LONG_TEXT if options.hasher else -1,
            ttl=options.ttl or 0.0,
            typed=options.typed,
            can_look_up=can_mask and not options.policy and options.maxsize != 0,
            can_store=not any(
                (options.on_evict, options.weak, options.ttl, options.key, options.depends_on)
            ),
        )


def _plan_for(cls: type) -> "_speedups.Plan":
    """A class's rule, in the form that the accelerator reads."""
    rule = rule_for(cls)
    has_own_equality = rule.kind is Kind.OWN_EQUALITY
    # The accelerator reads attributes only from a plain `__dict__`.
    needs_attributes = has_own_equality or rule.kind is Kind.WRAPPER
    is_for_python = needs_attributes and (rule.is_container or not rule.has_plain_dict)
    is_for_python |= bool(rule.lazy_names) and (rule.is_mutable or rule.kind is Kind.WRAPPER)
    return _speedups.Plan(
        kind=Kind.UNKEYABLE if is_for_python else rule.kind,
        role=rule.role or 0,
        tag=rule.typed_tag or rule,
        untyped_tag=rule.untyped_tag,
        parts=rule.parts,
        hash=functools.partial(own_hash, rule) if has_own_equality else rule.hash,
        equal=functools.partial(own_equal, rule) if has_own_equality else rule.equal,
        context_of=rule.context_of,
        stored_context=rule.stored_context,
        slot_names=rule.slot_names,
        is_record=rule.parts is state_parts and rule.has_plain_dict,
        is_special=rule.is_container or rule.is_mutable or rule.is_one_shot or rule.is_tracer,
        is_searched=rule.is_searched,
        has_slots=rule.has_slots,
    )


def connect_accelerator() -> Wrappers:
    """Hand the accelerator what it shares with Python, and return its wrappers."""
    _speedups.connect(
        epoch=epoch,
        local=local,
        listeners=listeners,
        insertion_points=insertion_points,
        left=left,
        note_place=note_place,
        note_op=note_op,
        unset=UNSET,
        weak_class=Weak,
        ambient_name=DEPENDS_ON,
        keyword_tag=KEYWORD,
        state_tag=STATE,
        thread_local_class=threading.local,
        plan_for=_plan_for,
        used_blocks=used_blocks,
    )
    rule_table.on_forget.append(_speedups.forget_class)
    return Wrappers(
        lambda original, b, is_ip: _speedups.wrap_enter(original, b, b.Context, is_ip),
        lambda original, b, is_ip: _speedups.wrap_exit(original, b, b.Context, is_ip),
        lambda original, b: _speedups.wrap_creator(
            original, b, b.InsertionPoint, is_constructor(original)
        ),
    )
