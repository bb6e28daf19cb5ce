"""What is known of each class: what its instances hold, and any key that a user has given it."""

import dataclasses
import enum
import functools
import weakref
from collections import deque
from collections.abc import Callable
from types import EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any, Generic, Self, TypeVar

from . import public
from .contents import defines, hides_dict, layout_of, slots_of

T = TypeVar("T")

# These are the methods of iterators, coroutines, and what `contextlib.contextmanager` makes.
_ONE_SHOT_METHODS = ("__next__", "__anext__", "cr_frame", "_recreate_cm")
_NEVER_SEARCHED = (type, ModuleType, FunctionType, enum.Enum)
ATOMS = (NoneType, EllipsisType, bool, int, float, str, bytes)
_FIXED_KEYS = (
    *(object, *ATOMS, bytearray, complex, range, slice),
    *(tuple, list, set, frozenset, dict),
)


class ClassTable(Generic[T]):
    """Makes a value for each class once, and keeps it until the class is freed or given a key."""

    def __init__(self, make: Callable[[type], T]) -> None:
        # It is keyed by the `id` of the class, since a DSL's metaclass may overload `==`.
        self.by_id: dict[int, T] = {}
        # Each is called with that `id` when the value no longer holds.
        self.on_forget: list[Callable[[int], None]] = []
        self._classes: dict[int, weakref.ref[type]] = {}
        self._make = make
        _tables.append(self)

    def get(self, cls: type) -> T:
        value = self.by_id.get(id(cls))
        if value is None:
            key = id(cls)
            value = self.by_id.setdefault(key, self._make(cls))
            self._classes[key] = weakref.ref(cls, lambda _: self._forget(key))
        return value

    def forget_subclasses(self, cls: type) -> None:
        for key, reference in self._classes.copy().items():
            if any(base is cls for base in getattr(reference(), "__mro__", ())):
                self._forget(key)

    def _forget(self, key: int) -> None:
        self.by_id.pop(key, None)
        self._classes.pop(key, None)
        for listener in self.on_forget:
            listener(key)


_tables: list[ClassTable[Any]] = []


@dataclasses.dataclass(eq=False, slots=True, kw_only=True)
class Shape:
    """How to look inside the instances of a class. It does not keep the class alive."""

    is_atom: bool = False
    # Whether instances are built-in containers or dataclasses.
    is_container: bool = False
    # Whether instances are lists, dicts, sets or deques.
    is_growable: bool = False
    # Whether instances are used up by being read, as iterators are.
    is_one_shot: bool = False
    # Whether a search looks at the attributes of instances.
    is_searched: bool = False
    # Whether instances have a `__dict__` that holds all their attributes and is safe to read.
    has_plain_dict: bool = False
    has_slots: bool = False
    # The attributes that `functools.cached_property` fills.
    lazy_names: frozenset[str] = frozenset()

    def read_class(self, cls: type) -> Self:
        self.is_atom = any(cls is atom for atom in ATOMS)
        self.is_container = layout_of(cls).is_container or defines(cls, "__dataclass_fields__")
        self.is_growable = issubclass(cls, (list, dict, set, deque))
        self.is_one_shot = any(defines(cls, name) for name in _ONE_SHOT_METHODS)
        is_ours = str(vars(cls).get("__module__")).partition(".")[0] == "ircache"
        self.is_searched = not (is_ours or issubclass(cls, _NEVER_SEARCHED))
        self.has_slots = bool(slots_of(cls))
        self.has_plain_dict = defines(cls, "__dict__") and not (self.has_slots or hides_dict(cls))
        self.lazy_names = lazy_names_of(cls)
        return self


shape_of = ClassTable(lambda cls: Shape().read_class(cls)).get


def lazy_names_of(cls: type) -> frozenset[str]:
    return frozenset(
        name
        for base in cls.__mro__
        for name, member in list(vars(base).items())
        if type(member) is functools.cached_property
    )


_registered: weakref.WeakKeyDictionary[type, Callable[[Any], object]] = weakref.WeakKeyDictionary()


@public
def register_key(cls: type[T], fn: Callable[[T], object]) -> None:
    """Key the instances of a class and of its subclasses by their class and `fn(instance)`.

    Args:
        cls: The class. A later registration replaces an earlier one.
        fn: Returns what tells two instances apart. That is keyed by the usual rules, so it may
            hold Values, floats and lists. If it raises, the call skips the cache.

    Raises:
        TypeError: `cls` is no class, or `fn` is not callable.
        ValueError: `cls` is a built-in class such as `float`, whose key is fixed.

    Example:
        >>> class Tile:
        ...     def __init__(self, rows):
        ...         self.rows = rows
        >>> ircache.register_key(Tile, lambda tile: tile.rows)
        >>> describe = ircache.lru_cache_ir(lambda tile: f"{tile.rows} rows")
        >>> describe(Tile(8)) is describe(Tile(8))
        True
    """
    if not isinstance(cls, type):
        raise TypeError(f"cls must be a class, not {type(cls).__name__}")
    if not callable(fn):
        raise TypeError(f"fn must be callable, not {type(fn).__name__}")
    if any(cls is fixed for fixed in _FIXED_KEYS):
        raise ValueError(f"the key of {cls.__name__} is fixed; register a subclass, or use key=")
    _registered[cls] = fn
    for table in _tables:
        table.forget_subclasses(cls)


def registered_key(cls: type) -> Callable[[Any], object] | None:
    """The function that `register_key` was given for `cls` or its nearest base."""
    items = list(_registered.items())
    return next((fn for base in cls.__mro__ for other, fn in items if other is base), None)
