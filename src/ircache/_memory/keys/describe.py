"""Short descriptions of keys, made without printing or touching a handle."""

import dataclasses
import enum
import struct
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

from ..._core.differences import show
from .equality import Summary
from .key import Weak
from .rules import KEYWORD, SHARED, Kind, Rule

_KEY_WIDTH = 120
_BRACKETS = {"tuple": "()", "list": "[]", "dict": "{}", "set": "{}", "state": "{}"}


@dataclasses.dataclass
class Argument:
    """One argument in a key. Two are equal if their tokens are."""

    tokens: tuple[Any, ...]
    text: str = dataclasses.field(compare=False)


def describe(tokens: tuple[Any, ...], objects: Sequence[Any]) -> str:
    """The key as a call's arguments might be written."""
    texts = []
    for position, argument in arguments_in(tokens, objects):
        text = argument.text
        texts.append(f"{position}={text}" if isinstance(position, str) else text)
        if len(texts) > _KEY_WIDTH:
            break
    return _clip(f"({', '.join(texts)})")


def arguments_in(
    tokens: tuple[Any, ...], objects: Sequence[Any]
) -> Iterator[tuple[int | str, Argument]]:
    """Each argument in a key, with its index or keyword."""
    reader = _Reader(tokens, objects)
    index = 0
    while reader.at < len(tokens):
        tag, payload = tokens[reader.at : reader.at + 2]
        if tag is SHARED and type(payload) is tuple:  # The spelled-out spans come last.
            return
        if tag is KEYWORD:
            reader.at += 2
        start = reader.at
        text = reader.read()
        yield payload if tag is KEYWORD else index, Argument(tokens[start : reader.at], text)
        index += 1


def _clip(text: str) -> str:
    return text if len(text) <= _KEY_WIDTH else f"{text[: _KEY_WIDTH - 3]}..."


class _Reader:
    def __init__(self, tokens: tuple[Any, ...], objects: Sequence[Any]) -> None:
        self.at = 0
        self._tokens = tokens
        self._objects = (obj for obj in objects if type(obj) is not Summary)

    def read(self) -> str:
        tag, payload = self._tokens[self.at : self.at + 2]
        self.at += 2
        if tag is SHARED:
            return "<large container>"
        if tag.kind is Kind.TEXT:
            return _text(payload)
        if tag.kind in (Kind.ATOM, Kind.FLOAT):
            return _number(payload)
        if tag.kind in (Kind.TUPLE, Kind.PARTS):
            return _container(tag, [self.read() for _ in range(payload)])
        text = _name(next(self._objects, None)) or f"<{tag.name} {hash(payload) & 0xFFFFFFFF:08x}>"
        if tag.kind in (Kind.WRAPPER, Kind.UNIQUE_RECORD):
            text += self.read().replace("{}", "")
        return text


def _text(payload: Any) -> str:
    if type(payload) is tuple:
        return f"<{payload[0]:,} long, digest {payload[1].hex()[:8]}>"
    return show(payload)


def _number(payload: Any) -> str:
    return show(struct.unpack("d", payload)[0] if type(payload) is bytes else payload)


def _container(tag: Rule, parts: list[str]) -> str:
    if tag.is_named:
        parts = [f"{name}: {value}" for name, value in zip(parts[::2], parts[1::2], strict=True)]
    inside = ", ".join(parts) + ("," if tag.name == "tuple" and len(parts) == 1 else "")
    brackets = _BRACKETS.get(tag.name) or f"{tag.name}()"
    return _clip(f"{brackets[:-1]}{inside}{brackets[-1]}")


def _name(obj: Any) -> str | None:
    if type(obj) is Weak:
        obj = obj()
    if issubclass(type(obj), type | FunctionType):
        return str(obj.__name__)
    if issubclass(type(obj), enum.Enum):
        return f"{type(obj).__name__}.{obj._name_}"
    return None
