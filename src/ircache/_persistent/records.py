"""Taking apart the records, enums and arrays in a result, and putting them together again.

An entry names a class, but can neither import its module nor run its constructor. The class must
already exist, and be of the kind and shape that the entry says.
"""

import contextlib
import enum
import itertools
import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._core.classes import shape_of
from .._core.contents import defines, has_native_state, parts_of, rebuild, state_of
from .._core.traversal import OverBudget, walk
from .classes import registered
from .key.bytecode import instructions_of
from .key.definitions import base_names, innermost, usual_name
from .key.origins import namespace_of
from .storage.entry import Damaged


class Unstorable(Exception):
    """A result holds something that cannot be stored. The message says what."""


class Classes:
    """Names the classes in one function's results, and finds them again."""

    def __init__(self, function: object, arguments: Sequence[object]) -> None:
        self._roots = function, *arguments
        self._home: dict[str, Any] = getattr(innermost(function), "__globals__", {})

    def name(self, cls: type) -> tuple[str, str]:
        """The function's own module has no name here, since a script's depends on how it is run."""
        module = "" if cls.__module__ == self._home.get("__name__") else usual_name(cls.__module__)
        return str(module), cls.__qualname__

    def find(self, module: str, name: str) -> Any:
        """Raises `Damaged`."""
        found: Any = namespace_of(module) if module else self._home
        for part in name.split("."):
            found = (
                vars(found) if isinstance(found, type) else found if type(found) is dict else {}
            ).get(part)
        if isinstance(found, type) and self.name(found) == (module, name):
            return found
        # A class that was defined in a function may be registered, or be held by the call.
        for cls in itertools.chain(list(registered), self._held()):
            if self.name(cls) == (module, name):
                return cls
        raise Damaged(f"has a result of the class {name}, which is not loaded")

    def _held(self) -> Iterator[type]:
        with contextlib.suppress(OverBudget):
            for obj, _, _ in walk(self._roots, shape_of, 1, follows_functions=True):
                yield obj if isinstance(obj, type) else type(obj)


def take_apart(value: Any, classes: Classes) -> tuple[Any, ...]:
    """The name of a value's class, the class's form, and the value's parts. Raises `Unstorable`."""
    cls = type(value)
    try:
        kind = _kind_of(cls)
        if kind is None or classes.find(*classes.name(cls)) is not cls:
            raise Unstorable
        return *classes.name(cls), kind.form(cls), kind.parts(value)
    except MemoryError:
        raise
    except Exception as error:
        name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
        cause = f" ({error})" if str(error) else ""
        raise Unstorable(
            f"the result holds an object of type '{name}', which cannot be stored{cause}. Say how "
            f"with `ircache.register_result({cls.__qualname__}, dump, load)`."
        ) from None


def put_together(taken: Any, classes: Classes) -> Any:
    """Undo `take_apart`. Raises `Damaged`."""
    try:
        module, name, form, parts = taken
        cls = classes.find(module, name)
        if (kind := _kind_of(cls)) and kind.form(cls) == form:
            return kind.build(cls, parts)
    except (Damaged, MemoryError):
        raise
    except Exception as error:
        raise Damaged(f"has a result that cannot be built: {error!r}") from None
    raise Damaged(f"has a result of the class {name}, which has changed since")


class _Kind(NamedTuple):
    # It gives what must be the same about a class when a result is built as when it was stored.
    form: Callable[[Any], object]
    parts: Callable[[Any], object]
    build: Callable[[Any, Any], Any]


def _kind_of(cls: type) -> _Kind | None:
    bases = base_names(cls)
    if known := registered.get(cls):
        code = [getattr(function, "__code__", None) for function in known]
        digests = [each and instructions_of(each)[0] for each in code]
        return _Kind(
            lambda _: ["registered", digests], known.dump, lambda _, parts: known.load(parts)
        )
    if issubclass(cls, enum.Enum):
        return _ENUM
    if bases[0].startswith("pathlib.") and issubclass(cls, os.PathLike):
        return _Kind(lambda _: "path", os.fspath, operator.call)
    if bases[0] == "numpy.ndarray" or "numpy.generic" in bases:
        return _Kind(lambda _: "array", _array_parts, _build_array)
    if issubclass(cls, tuple) and defines(cls, "_fields"):
        return _RECORD
    is_plain = not (has_native_state(cls) or defines(cls, "__del__"))
    return _RECORD if is_plain and defines(cls, "__dataclass_fields__") else None


def _record_parts(record: Any) -> object:
    lazy_names = shape_of(type(record)).lazy_names
    return parts_of(record), {k: v for k, v in state_of(record).items() if k not in lazy_names}


_RECORD = _Kind(
    lambda cls: [
        "record",
        *(getattr(cls, "__dataclass_fields__", None) or getattr(cls, "_fields", ())),
    ],
    _record_parts,
    lambda cls, parts: rebuild(cls, *parts),
)
# A combination of flags has no name of its own.
_ENUM = _Kind(
    lambda _: "enum",
    lambda member: member._value_ if isinstance(member, enum.Flag) else member._name_,
    lambda cls, part: cls(part) if issubclass(cls, enum.Flag) else cls[part],
)


def _array_parts(value: Any) -> object:
    numpy = sys.modules["numpy"]
    array, dtype = numpy.asarray(value), value.dtype
    if dtype.hasobject or dtype.metadata:
        raise Unstorable("its items are objects")
    # The dtypes of other packages, such as bfloat16, have only a name.
    is_named = not dtype.type.__module__.startswith("numpy")
    description = dtype.name if is_named else numpy.lib.format.dtype_to_descr(dtype)
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    return description, array.shape, order, array.flags.writeable, array.tobytes(order)


def _build_array(cls: Any, parts: Any) -> Any:
    numpy, (description, shape, order, is_writeable, data) = sys.modules["numpy"], parts
    dtype = numpy.lib.format.descr_to_dtype(description)
    if dtype.hasobject:
        raise Damaged("has an array of objects")
    array = numpy.ndarray(shape, dtype, bytearray(data) if is_writeable else data, order=order)
    return array if cls is numpy.ndarray else array[()]
