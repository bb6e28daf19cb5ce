"""The strings in serialised IR, found without parsing it."""

import os
import re

from .serialize import ATTRIBUTE_SECTION, MAGIC, read_number, section

_STRING_SECTION = 0
_LONGEST = 4096
# A comment may hold a lone quote, so comments are matched too.
_QUOTED = re.compile(rb'//[^\n]*|"([^"\\\n]*+(?:\\.[^"\\\n]*+)*+)"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
# Bytecode has the text of each attribute or type that has no other form, and then a zero.
_PRINTED = re.compile(rb"[#!][A-Za-z_]\w*[.<][ -~]*\0")


def texts_in(data: bytes) -> list[bytes]:
    """The parts of some IR that are written as text. Raises `ValueError` for damaged bytecode."""
    return _PRINTED.findall(_section(data, ATTRIBUTE_SECTION)) if data[:4] == MAGIC else [data]


def strings_in(data: bytes) -> set[str]:
    """The strings that are short enough to be paths. Raises `ValueError` for damaged bytecode."""
    quoted = {string for text in texts_in(data) for string in _QUOTED.findall(text)}
    strings = {_ESCAPE.sub(_unescape, string) for string in quoted if len(string) < _LONGEST}
    if data[:4] == MAGIC:
        # The section has a count, a size for each string, and then the strings.
        table = _section(data, _STRING_SECTION) or b"\1"
        count, at = read_number(table, 0)
        for _ in range(min(count, len(table) // 2)):
            _, at = read_number(table, min(at, len(table) - 1))
        strings.update(table[at:].split(b"\0"))
    return {os.fsdecode(string) for string in strings if 0 < len(string) < _LONGEST}


def _section(data: bytes, wanted: int) -> bytes:
    try:
        return section(data, wanted)
    except (IndexError, ZeroDivisionError):
        raise ValueError("the bytecode is damaged") from None


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 16)]) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)
