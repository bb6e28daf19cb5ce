"""Results as bytes. Each value is a tag byte, and then what its type needs.

No entry can import a module or call what it likes, which is why `pickle` will not do.
"""

import dataclasses
import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core.differences import Difference, Pair
from .._ir.binding import Handle, ir_of, is_module
from .._ir.fingerprint import fingerprint
from .._ir.resources import Link, link_resources, unlink_resources
from .._ir.serialize import has_resources, module_from_bytes, module_to_bytes, private_copy
from .records import Classes, Unstorable, put_together, take_apart
from .storage.entry import MAX_ENTRY, Damaged, TooLarge

_MAX_DEPTH = 100
MAX_VALUES = 2**22
_LINE_WIDTH = 200


@dataclasses.dataclass
class Surroundings:
    """What the results of one call are written and read with."""

    # It gives the context that the named binding's modules are parsed into.
    context_of: Callable[[str], Handle]
    # It gives the Modules among the arguments. A result refers to their resources.
    modules: Callable[[], Sequence[Handle]] = tuple
    classes: Classes = dataclasses.field(default_factory=lambda: Classes(None, ()))
    # This has each Module that has been written, by the `id` of its bytes.
    made: dict[int, Handle] = dataclasses.field(default_factory=dict)


_COLLECTIONS = {id(tuple): b"t", id(list): b"l", id(set): b"e", id(frozenset): b"z"}
_LENGTH = struct.Struct("<I")
_FLOAT = struct.Struct("<d")
_COMPLEX = struct.Struct("<dd")


def encode(result: object, around: Surroundings) -> list[bytes]:
    """Return the payload in pieces, so that large bytes are not copied.

    Raises:
        Unstorable: The result holds a type that cannot be stored.
        TooLarge: It is over a limit.
    """
    writer = _Writer(around)
    writer.write(result, 0)
    return writer.pieces


def decode(payload: Sequence[bytes | memoryview], around: Surroundings) -> Any:
    """Return the result of a payload, which is whole or in the pieces that `encode` gave.

    Raises:
        Damaged: The bytes are no result. A module may also raise what its parser does.
    """
    reader = _Reader(payload, around)
    result = reader.read(0)
    if reader.left:
        raise Damaged("has bytes after its result")
    return result


def compare_modules(path: str, stored: Any, fresh: Any) -> Iterable[Pair] | None:
    """Raise `Difference` with the first line in which two Modules differ."""
    if not (is_module(stored) and is_module(fresh)):
        return None
    if fingerprint(stored) == fingerprint(fresh):
        return ()
    texts = [module.operation.get_asm(print_generic_op_form=True) for module in (stored, fresh)]
    for old, new in itertools.zip_longest(*map(str.splitlines, texts), fillvalue=""):
        if old != new:
            old, new = old.strip()[:_LINE_WIDTH], new.strip()[:_LINE_WIDTH]
            raise Difference(f"{path} had the line `{old}`, and now has `{new}`")
    raise Difference(f"{path} is a module with another fingerprint")


class _Writer:
    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self.pieces: list[bytes] = []
        self._size = 0
        self._values = 0

    def write(self, value: Any, depth: int) -> None:
        self._values += 1
        if depth > _MAX_DEPTH:
            raise TooLarge(f"the result is nested more than {_MAX_DEPTH} deep")
        if self._values > MAX_VALUES:
            raise TooLarge(f"the result has more than {MAX_VALUES:,} values")
        cls = type(value)
        if value is None:
            self.pieces.append(b"N")
        elif cls is bool:
            self.pieces.append(b"T" if value else b"F")
        elif cls is float:
            self.pieces.append(b"f" + _FLOAT.pack(value))
        elif cls is complex:
            self.pieces.append(b"c" + _COMPLEX.pack(value.real, value.imag))
        elif cls is int:
            self._sized(b"i", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
        elif cls is bytes:
            self._sized(b"b", value)
        elif cls is str:
            self._sized(b"s", value.encode(errors="surrogatepass"))
        elif cls is bytearray:
            self._sized(b"B", bytes(value))
        elif tag := _COLLECTIONS.get(id(cls)):
            self.pieces.append(tag + _LENGTH.pack(len(value)))
            for item in value:
                self.write(item, depth + 1)
        elif cls is dict:
            self.pieces.append(b"d" + _LENGTH.pack(len(value)))
            for key, item in value.items():
                self.write(key, depth + 1)
                self.write(item, depth + 1)
        elif is_module(value):
            self._module(value, depth)
        else:
            self.pieces.append(b"o")
            self.write(take_apart(value, self._around.classes), depth + 1)

    def _module(self, module: Handle, depth: int) -> None:
        links: list[Link] = []
        try:
            data = module_to_bytes(module)
            if has_resources(data):
                bare, links = unlink_resources(module, self._around.modules())
                data = module_to_bytes(bare) if links else data
        except ValueError as error:
            raise Unstorable(f"the result holds a Module that cannot be stored: {error}") from None
        self.pieces.append(b"R" if links else b"M")
        if links:
            self.write(links, depth + 1)
        self._sized(b"", ir_of(module).__name__.encode())
        self._sized(b"", data)
        self._around.made[id(data)] = module

    def _sized(self, tag: bytes, data: bytes) -> None:
        self._size += len(data)
        if self._size > MAX_ENTRY:
            raise TooLarge("the result is larger than 1 GiB")
        self.pieces += (tag + _LENGTH.pack(len(data)), data)


class _Reader:
    """It allocates only for bytes that it has read, so a false length costs no memory."""

    def __init__(self, payload: Sequence[bytes | memoryview], around: Surroundings) -> None:
        self.left = sum(map(len, payload))
        self._pieces = iter(payload)
        self._piece: bytes | memoryview = b""
        self._around = around
        self._values = 0

    def read(self, depth: int) -> Any:
        self._values += 1
        if depth > _MAX_DEPTH or self._values > MAX_VALUES:
            raise Damaged("has a result that is over the limits")
        match bytes(self._take(1)):
            case b"N":
                return None
            case b"T":
                return True
            case b"F":
                return False
            case b"f":
                return self._unpack(_FLOAT)[0]
            case b"c":
                return complex(*self._unpack(_COMPLEX))
            case b"i":
                return int.from_bytes(self._sized(), "little", signed=True)
            case b"b":
                return bytes(self._sized())
            case b"s":
                return self._text()
            case b"t":
                return tuple(self._items(self._length(), depth))
            case b"l":
                return self._items(self._length(), depth)
            case b"B":
                return bytearray(self._sized())
            case b"d" | b"e" | b"z" as tag:
                items = self._items((2 if tag == b"d" else 1) * self._length(), depth)
                try:
                    if tag == b"d":
                        return dict(zip(items[::2], items[1::2], strict=True))
                    return set(items) if tag == b"e" else frozenset(items)
                except TypeError:
                    raise Damaged("has an unhashable key") from None
            case b"o":
                return put_together(self.read(depth + 1), self._around.classes)
            case b"M":
                return self._module([])
            case b"R":
                return self._module(self.read(depth + 1))
        raise Damaged("has a value of an unknown type")

    def _module(self, links: Any) -> Handle:
        context, data = self._around.context_of(self._text()), self._sized()
        original = self._around.made.get(id(data))
        # Parsing would give the context each of the module's resources a second time.
        if original and original.context is context and (links or has_resources(bytes(data))):
            return private_copy(original)
        module = module_from_bytes(bytes(data), context)
        if links:
            link_resources(module, self._around.modules(), links)
        return module

    def _items(self, count: int, depth: int) -> list[Any]:
        self._require(count)
        return [self.read(depth + 1) for _ in range(count)]

    def _text(self) -> str:
        try:
            return str(self._sized(), errors="surrogatepass")
        except UnicodeDecodeError:
            raise Damaged("has text that is not UTF-8") from None

    def _sized(self) -> bytes | memoryview:
        return self._take(self._length())

    def _length(self) -> int:
        return int(self._unpack(_LENGTH)[0])

    def _unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self._take(layout.size))

    def _take(self, count: int) -> bytes | memoryview:
        """No value is split between pieces, and bytes that are a whole piece are not copied."""
        self._require(count)
        self.left -= count
        while count and not self._piece:
            self._piece = next(self._pieces)
        taken, self._piece = self._piece[:count], self._piece[count:]
        return taken

    def _require(self, count: int) -> None:
        if count > self.left:
            raise Damaged("has a result that is cut short")
