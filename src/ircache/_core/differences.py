"""Saying how two results differ, for check mode, and two keys, for `cache_explain()`."""

import itertools
import struct
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any, TypeAlias, TypeVar

from . import public
from .classes import shape_of
from .contents import PLAIN, layout_of, length_of, state_of
from .traversal import MAX_PARTS

K = TypeVar("K")
V = TypeVar("V")

# The place of a part in both results, the cached part, and the new one.
Pair: TypeAlias = tuple[str, Any, Any]
# It takes a pair, and returns the pairs inside it. None leaves the pair to the usual rules.
Special: TypeAlias = Callable[[str, Any, Any], Iterable[Pair] | None]

RESULT = "the result"
_EXCERPT = 24
_LONGEST_INT = 128  # In bits. Python refuses to print a very long int.


class Difference(Exception):
    """Its message says what is now, and what was."""


@public
class CacheMismatch(AssertionError):
    """In check mode, a body gave another result than the one that was cached.

    The message names the cache, the arguments, where the entry was made and the first difference.

    Example:
        >>> issubclass(ircache.CacheMismatch, AssertionError)
        True
    """


def mismatch(cache: str, arguments: str, origin: str, difference: str) -> CacheMismatch:
    """The error for a hit on `arguments`, whose entry was made at `origin`."""
    return CacheMismatch(
        f"{cache}{arguments} gives another result than its entry, which was made at {origin}: "
        f"{difference}. The body reads something that is not in its key; pass it as an "
        f"argument, or name it with depends_on=."
    )


def compare(cached: object, fresh: object, special: Special, limit: int = MAX_PARTS) -> None:
    """Raise `Difference` at the first one that is found in `limit` parts."""
    queue: deque[Pair] = deque([(RESULT, cached, fresh)])
    # It holds the parts, so that no `id` is reused.
    seen: dict[tuple[int, int], Pair] = {}
    while queue and len(seen) < limit:
        path, old, new = pair = queue.popleft()
        if old is not new and seen.setdefault((id(old), id(new)), pair) is pair:
            inside = special(path, old, new)
            queue += _compare(path, old, new, limit) if inside is None else inside


def _compare(path: str, old: Any, new: Any, limit: int) -> Iterable[Pair]:
    """Each run of a body makes new objects, so they are compared by what they hold."""
    cls = type(new)
    # A body that defines a class makes a new one each time.
    names = [
        f"{each.__module__}.{each.__name__}".removeprefix("builtins.") for each in (cls, type(old))
    ]
    if names[0] != names[1]:
        raise Difference(f"{path} is now a {names[0]}, and was a {names[1]}")
    if shape_of(cls).is_atom:
        _compare_atoms(path, old, new)
        return ()
    if issubclass(cls, type):
        before, after = ({k: v for k, v in vars(c).items() if k[0] != "_"} for c in (old, new))
        return [(f"the name of {path}", old.__qualname__, new.__qualname__), (path, before, after)]
    if cls is FunctionType and old.__code__ is not new.__code__:
        raise Difference(f"{path} is now {new.__qualname__}, and was {old.__qualname__}")
    attributes = attribute_pairs(path, old, new)
    if issubclass(cls, set | frozenset) or max(length_of(old), length_of(new)) >= limit:
        return [(f"the length of {path}", length_of(old), length_of(new)), *attributes]
    if (layout := layout_of(cls)) is not PLAIN:
        fields = zip(layout.field_names, layout.fields(old), layout.fields(new), strict=True)
        items = tuple(layout.items(old)), tuple(layout.items(new))
        return [
            *[(f"{path}.{name}", before, after) for name, before, after in fields],
            *item_pairs(path, *items, is_named=issubclass(cls, dict)),
            *attributes,
        ]
    try:
        buffers = [(v.format, v.shape, v.tobytes()) for v in (memoryview(old), memoryview(new))]
    except (TypeError, ValueError):
        return attributes
    if memoryview(new).format == "O":  # The bytes of an array of objects are their addresses.
        return [(path, old.tolist(), new.tolist())]
    return [(f"the data of {path}", buffers[0], buffers[1])]


def _compare_atoms(path: str, old: Any, new: Any) -> None:
    # The bits of a float tell the two zeros apart, and let a NaN match itself.
    if struct.pack("d", old) == struct.pack("d", new) if type(new) is float else old == new:
        return
    if type(new) in (str, bytes) and max(len(old), len(new)) > _EXCERPT:
        both = enumerate(itertools.zip_longest(old, new))
        start = max(next(index for index, pair in both if pair[0] != pair[1]) - 4, 0)
        old, new = old[start : start + _EXCERPT], new[start : start + _EXCERPT]
        path += f"[{start}:{start + _EXCERPT}]"
    raise Difference(f"{path} is now {show(new)}, and was {show(old)}")


def show(value: Any) -> str:
    """A short text for an atom. Other objects are named by their class, and never printed."""
    if not shape_of(type(value)).is_atom:
        return f"<{type(value).__name__}>"
    if type(value) is int and value.bit_length() > _LONGEST_INT:
        return f"<{value.bit_length():,}-bit int>"
    if type(value) in (str, bytes) and len(value) > _EXCERPT:
        return f"{value[:_EXCERPT]!r}<{len(value):,} long>"
    return repr(value)


def attribute_pairs(path: str, old: Any, new: Any) -> list[Pair]:
    """Pair the attributes, but for those that the old object may have filled lazily."""
    before, after = state_of(old, MAX_PARTS), state_of(new, MAX_PARTS)
    return [
        (f"{path}.{name}", before[name], value)
        for name, value in after.items()
        if name in before and not (name.startswith("_") and value is None)
    ]


def item_pairs(path: str, old: Sequence[Any], new: Sequence[Any], is_named: bool) -> list[Pair]:
    """Pair the items. If they are named, they are keys and values in turn."""
    step = 2 if is_named else 1
    if len(old) != len(new):
        raise Difference(f"{path} now has {len(new) // step} items, and had {len(old) // step}")

    def place(index: int) -> str:
        if is_named and index % 2 == 0:
            return f"a key of {path}"
        is_text = is_named and type(new[index - 1]) is str
        return f"{path}[{new[index - 1]!r}]" if is_text else f"{path}[{index // step}]"

    return [(place(index), *pair) for index, pair in enumerate(zip(old, new, strict=True))]


def nearest(
    mine: Mapping[K, V], stored: Iterable[Mapping[K, V]]
) -> list[tuple[K, V | None, V | None]] | None:
    """Each part in which the nearest stored key differs, with both values. None with no keys."""

    def differing(theirs: Mapping[K, V]) -> list[tuple[K, V | None, V | None]]:
        parts = [(name, mine.get(name), theirs.get(name)) for name in {**mine, **theirs}]
        # The parts that both keys have come first.
        return sorted((p for p in parts if p[1] != p[2]), key=lambda part: None in part[1:])

    return min(map(differing, stored), key=len, default=None)
