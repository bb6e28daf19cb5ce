"""Laying out the report's text for a terminal."""

import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

_MIN_NAME_WIDTH = 16
_GAP = "  "


def duration(seconds: float) -> str:
    if abs(seconds) >= 1:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1e3:.1f} ms" if abs(seconds) >= 1e-3 else f"{round(seconds * 1e6)} us"


def plural(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def printable(text: str) -> str:
    """Escape what would move a terminal's cursor, or take other than one column."""
    return "".join(char if _is_narrow(char) else ascii(char)[1:-1] for char in text)


def _is_narrow(char: str) -> bool:
    is_wide = unicodedata.east_asian_width(char) in "WF"
    return char.isprintable() and not is_wide and not unicodedata.combining(char)


def paragraph(text: str, width: int) -> str:
    """Wrap only at spaces, so that a name or a path can be copied."""
    return textwrap.fill(
        text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def fit_names(rows: Sequence[Sequence[str]], width: int) -> tuple[list[str], int]:
    """Return the first column, cut from the left to fit `width`, and the room that it has.

    Names that would look alike once cut stay whole.
    """
    names, *numbers, lists = zip(*rows, strict=True)
    others = sum(max(map(len, column)) + len(_GAP) for column in numbers)
    others += max(len(item) for cell in lists for item in cell.split(", ")) + len(_GAP)
    room = min(max(map(len, names)), max(width - others, _MIN_NAME_WIDTH))
    cut = [name if len(name) <= room else f"...{name[3 - room :]}" for name in names]
    uses = Counter(cut)
    return [new if uses[new] == 1 else old for old, new in zip(names, cut, strict=True)], room


def table(names: Sequence[str], room: int, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A name that has no room gets its own line, as does each item of a row's last cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][1:-1]
    for name, (_, *numbers, items) in zip(names, rows, strict=True):
        if len(name) > room:
            yield name
            name = ""
        start = _GAP.join([name.ljust(room), *map(str.rjust, numbers, widths)])
        for item in items.split(", "):
            yield f"{start}{_GAP}{item}".rstrip()
            start = " " * len(start)
