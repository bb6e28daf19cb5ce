"""One table of every cache, with advice, as text, HTML or JSON."""

import shutil
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._observe import BypassReason, CacheStats, Total, totals

JSON_VERSION = 1

_HEADINGS = ("cache", "calls", "hit rate", "bypassed", "saved", "evictions")
_BAR_WIDTH = 8
_MIN_NAME_WIDTH = 16
_ENOUGH_CALLS = 20  # Below this, a rate says little.

_REMEDIES = {
    BypassReason.UNKEYABLE: "Teach it with register_key(), or leave it out with ignore= or key=.",
    BypassReason.SCOPE_TOO_WIDE: "It can be cached only inside the `with` of that IR.",
    BypassReason.EDITING: "Keep edits and passes out of cached calls, and the reverse.",
    BypassReason.MUTABLE_ARGUMENT: "Have the body work on a copy.",
    BypassReason.ONE_SHOT: "Return something that can be used twice, such as a tuple.",
    BypassReason.TOO_LARGE: "Give the policy a larger maxsize.",
}


class Report:
    """The counts at one moment, summed by cache name. Print it, or show it in a notebook."""

    def __init__(self, totals: Sequence[Total]) -> None:
        used = [total for total in totals if total.stats.calls]
        self._totals = sorted(used, key=lambda total: -total.stats.calls)
        self._unused = len(totals) - len(used)

    def __str__(self) -> str:
        if not self._totals:
            return "No cache has been called."
        width = shutil.get_terminal_size().columns
        notes = [textwrap.fill(note, width, subsequent_indent="  ") for note in self._notes()]
        table = "\n".join(_table([_cells(total.stats) for total in self._totals], width))
        return "\n\n".join([table, "\n".join(notes)]) if notes else table

    __repr__ = __str__

    def _repr_html_(self) -> str:
        import html  # Importing it earlier would run a user's own html.py.

        if not self._totals:
            return f"<p>{self}</p>"
        rows = ["".join(f"<th>{heading}</th>" for heading in _HEADINGS)]
        for stats, _ in self._totals:
            cells = [html.escape(cell) for cell in _cells(stats)]
            cells[2] = f'<meter value="{_hit_rate(stats):.3f}"></meter> {_hit_rate(stats):.0%}'
            rows.append("".join(f"<td>{cell}</td>" for cell in cells))
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{notes}"

    def to_dict(self) -> dict[str, Any]:
        """What `ircache run --json` writes."""
        caches = [
            {
                "name": stats.name,
                "calls": stats.calls,
                "hits": stats.hits,
                "misses": stats.misses,
                "bypasses": dict(stats.bypasses),
                "evictions": dict(stats.evictions),
                "size": stats.size,
                "scopes": stats.scopes,
                "body_seconds": stats.body_seconds,
                "saved_seconds": _saved(stats),
                "advice": list(_advice(stats, details)),
            }
            for stats, details in self._totals
        ]
        return {"version": JSON_VERSION, "caches": caches}

    def _notes(self) -> Iterator[str]:
        for stats, details in self._totals:
            yield from (_printable(f"{stats.name}: {text}") for text in _advice(stats, details))
        if self._unused:
            yield f"Never called, and not shown: {self._unused:,}."


def report() -> Report:
    """Take the counts of every cache, also of functions that have since been collected."""
    return Report(totals())


def _hit_rate(stats: CacheStats) -> float:
    return stats.hits / stats.calls


def _saved(stats: CacheStats) -> float:
    """What the hits would have cost, at the body's mean time."""
    return stats.hits * stats.body_seconds / max(stats.calls - stats.hits, 1)


def _advice(stats: CacheStats, details: Mapping[str, str]) -> Iterator[str]:
    for reason, remedy in _REMEDIES.items():
        if count := stats.bypasses[reason]:
            yield (
                f"{count:,} of {stats.calls:,} calls skipped the cache; "
                f"in the last, {details[reason]}. {remedy}"
            )
    if stats.misses < _ENOUGH_CALLS or _hit_rate(stats) >= 0.5:
        return
    if (count := stats.evictions["size"]) > stats.misses / 2:
        yield f"{count:,} entries were evicted for room. If calls repeat, maxsize is too small."
    elif (count := stats.evictions["expired"]) > stats.misses / 2:
        yield f"{count:,} entries expired. If calls repeat, ttl is too short."
    elif (count := stats.evictions["invalidated"]) > stats.misses / 2:
        yield f"{count:,} entries were ended by edits. For types, use scope='context'."
    elif not stats.hits:
        yield "no call has hit. cache_explain() shows which argument differs."


def _cells(stats: CacheStats) -> list[str]:
    filled = round(_hit_rate(stats) * _BAR_WIDTH)
    return [
        _printable(stats.name),
        f"{stats.calls:,}",
        f"{'#' * filled:.<{_BAR_WIDTH}} {_hit_rate(stats):4.0%}",
        f"{sum(stats.bypasses.values()):,}",
        _duration(_saved(stats)),
        ", ".join(f"{cause} {count:,}" for cause, count in sorted(stats.evictions.items())),
    ]


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"


def _printable(text: str) -> str:
    """Escape what would move a terminal's cursor, or take other than one column."""
    return "".join(char if _is_narrow(char) else ascii(char)[1:-1] for char in text)


def _is_narrow(char: str) -> bool:
    is_wide = unicodedata.east_asian_width(char) in "WF"
    return char.isprintable() and not is_wide and not unicodedata.combining(char)


def _table(rows: list[list[str]], width: int) -> Iterator[str]:
    """Names are cut from the left to fit, and each cause of eviction gets its own line."""
    rows = [list(_HEADINGS), *rows]
    causes = [row.pop().split(", ") for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    others = sum(widths[1:]) + 2 * len(widths) + max(len(c) for row in causes for c in row)
    widths[0] = min(widths[0], max(width - others, _MIN_NAME_WIDTH))
    for (name, *numbers), row_causes in zip(rows, causes, strict=True):
        if len(name) > widths[0]:
            name = f"...{name[3 - widths[0] :]}"
        cells = [name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])]
        start = "  ".join(cells)
        for cause in row_causes:
            yield f"{start}  {cause}".rstrip()
            start = " " * len(start)
