"""The base class of a decorated function, which serves the common hits itself.

It follows the rules in `_rules`, and leaves all else to `Cache.call`. The twin in `_c/` does the
same, for more arguments and for misses too.
"""

import sys
from collections.abc import Iterable
from threading import get_ident
from types import MethodType
from typing import TYPE_CHECKING, Any

from .._base import epoch, speedups
from .._keys import (
    ATOM,
    FLOAT,
    HANDLE,
    IDENTITY,
    KEYWORD,
    LONG_TEXT,
    SHAPE,
    STATE,
    WRAPPER,
    Rule,
    float_token,
    is_shape,
    rule_for,
    rules,
)
from .._observe import listeners
from .._stores import Store
from .base import BaseCache
from .cache import Cache

_MASK_BITS = 64
_MAX_TOKENS = 100  # Which also keeps a key well inside the limit on depth.
_NONE, _BOOL, _INT, _STR, _TUPLE = map(rule_for, (type(None), bool, int, str, tuple))


class CallableBase:
    __slots__ = ("_cache", "_is_quick")
    _cache: BaseCache
    _is_quick: bool

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        cache: Any = self._cache
        if not self._is_quick:
            return cache.call(args, kwargs)
        when, thread, site = cache.last_site
        if self._is_quick and site and when is epoch[0] and thread == get_ident() and not listeners:
            tokens: list[Any] = []
            objects: list[Any] = []
            if _add(args, tokens, objects) and (not kwargs or _add_named(kwargs, tokens, objects)):
                store = site.store  # As `Store.get`, without its calls.
                for entry in store.by_tokens.get(tuple(tokens), ()):
                    index = 0
                    for new in objects:
                        old = entry.objects[index]
                        if new is not old and rule_for(type(new)).equal(old, new) is not True:
                            break
                        index += 1  # noqa: SIM113 (quicker than enumerate)
                    else:
                        try:
                            store.order.move_to_end(entry)
                        except KeyError:  # It has just left.
                            break
                        entry.hits += 1
                        cache.counters.hits += 1
                        return entry.result
        return cache.call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def _add(items: Iterable[Any], tokens: list[Any], objects: list[Any]) -> bool:
    """Add the tokens that `Key.add` would, or give up. Two appends beat one `+=`."""
    for item in items:
        cls = type(item)
        if cls is int:
            tokens.append(_INT)
            tokens.append(item)
        elif cls is str:
            tokens.append(_STR)
            tokens.append(item)
        elif cls is tuple and is_shape(item):
            tokens.append(SHAPE)
            tokens.append(item)
        elif cls is tuple:
            tokens += (_TUPLE, len(item))
            if len(tokens) > _MAX_TOKENS or not _add(item, tokens, objects):
                return False
        elif (rule := rules.get(id(cls))) is None:
            return False
        elif (kind := rule.kind) is HANDLE or kind is WRAPPER:
            try:
                number = rule.hash(item)
            except RuntimeError:  # A handle that the binding has disowned.
                return False
            tokens.append(rule.typed_tag or rule)
            tokens.append(number)
            objects.append(item)
            if kind is WRAPPER:
                state = item.__dict__
                tokens.append(STATE)
                tokens.append(2 * len(state))
                if len(tokens) > _MAX_TOKENS or not _add_named(state, tokens, objects, _STR):
                    return False
        elif kind is IDENTITY and not rule.role:  # A Context may choose the scope.
            tokens.append(rule)
            tokens.append(id(item))
            objects.append(item)
        elif kind is ATOM:
            tokens += (rule, item)
        elif kind is FLOAT:
            tokens += (rule, float_token(item))
        else:
            return False
    return True


def _add_named(
    items: dict[str, Any], tokens: list[Any], objects: list[Any], tag: Rule = KEYWORD
) -> bool:
    """Add keywords, or a wrapper's attributes. Most are None or flags."""
    for name in items:
        if type(name) is not str:
            return False
        item = items[name]
        tokens.append(tag)
        tokens.append(name)
        if item is None:
            tokens.append(_NONE)
            tokens.append(None)
        elif item is True or item is False:
            tokens.append(_BOOL)
            tokens.append(item)
        elif not _add((item,), tokens, objects):
            return False
    return True


if speedups and not TYPE_CHECKING:
    CallableBase = speedups.Callable


def adopt(cls: type) -> None:
    """Make a subclass's instances as quick to call as those of the C class."""
    if speedups:
        speedups.adopt(cls)


def attach(function: CallableBase, cache: Any) -> None:
    """Turn the quick path on, if `cache` is a plain LRU keyed on its arguments."""
    function._cache = cache
    if not speedups:
        function._is_quick = False
    if not isinstance(cache, Cache):
        return
    options, ignored = cache.options, cache.arguments.ignored_positions
    is_plain = type(cache) is Cache and options.store is Store and options.key is None
    if not speedups:
        function._is_quick = is_plain and options.typed and not (options.hasher or options.ignore)
    elif is_plain and options.maxsize != 0 and max(ignored, default=0) < _MASK_BITS:
        speedups.attach(
            function,
            cache.function,
            cache.counters,
            cache.stores,
            cache.terms,
            tuple(cache.arguments.ignored_names),
            sum(1 << position for position in ignored),
            -1 if options.maxsize is None else min(options.maxsize, sys.maxsize),
            LONG_TEXT if options.hasher else -1,
            options.typed,
            options.on_evict is None,
            options.scope == "insertion_point" and options.binding is None,
        )
