"""One table of every cache, with advice, as text, HTML or JSON."""

import dataclasses
import shutil
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._core import public
from .._core.metrics import Total, totals, wrapper_seconds
from .._core.records import EvictionCause
from .advice import STOCK_CUTE, advise, causes_of, caveats, savings
from .text import duration, fit_names, paragraph, printable, table

JSON_VERSION = 1

_HEADINGS = ("cache", "calls", "hit rate", "bypassed", "saved", "evictions")
_BAR_WIDTH = 8


class _Row(NamedTuple):
    name: str
    hits: int
    misses: int
    bypassed: int
    saved: float
    evictions: str = ""

    @property
    def calls(self) -> int:
        return self.hits + self.misses + self.bypassed

    @property
    def hit_rate(self) -> float:
        return self.hits / self.calls

    def cells(self) -> list[str]:
        bar = "#" * round(self.hit_rate * _BAR_WIDTH)
        return [
            printable(self.name),
            f"{self.calls:,}",
            f"{bar:.<{_BAR_WIDTH}} {self.hit_rate:4.0%}",
            f"{self.bypassed:,}",
            duration(self.saved),
            self.evictions,
        ]


@public
class Report:
    """The counts of every cache at one moment, as `report()` returns them.

    Print it for a table with advice, show it in a notebook, or call `to_dict()`.

    Example:
        >>> cached = ircache.lru_cache_ir(name="magnitude")(abs)
        >>> cached(-1), cached(-1)
        (1, 1)
        >>> rows = ircache.report().to_dict()["caches"]
        >>> [row["hits"] for row in rows if row["name"] == "magnitude"]
        [1]
    """

    def __init__(
        self, totals: Sequence[Total], wrapper_seconds: float, caveats: Sequence[str]
    ) -> None:
        used = [total for total in totals if total.stats.calls]
        self._totals = sorted(used, key=lambda total: -total.stats.calls)
        self._unused = len(totals) - len(used)
        self._wrapper_seconds = wrapper_seconds
        self._caveats = caveats

    def __str__(self) -> str:
        width = shutil.get_terminal_size().columns
        if not self._totals:
            return "\n".join(paragraph(note, width) for note in self._notes([]))
        rows = [_HEADINGS, *(row.cells() for row in self._rows())]
        names, room = fit_names(rows, width)
        notes = [paragraph(note, width) for note in self._notes(names[1:-1])]
        return "\n".join([*table(names, room, rows), "", *notes])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        import html  # Importing it earlier would run a user's own html.py.

        names = [printable(total.stats.name) for total in self._totals]
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes(names))
        if not self._totals:
            return notes
        lines = ["".join(f"<th>{heading}</th>" for heading in _HEADINGS)]
        for row in self._rows():
            cells = [html.escape(cell) for cell in row.cells()]
            cells[2] = f'<meter value="{row.hit_rate:.3f}"></meter> {row.hit_rate:.0%}'
            lines.append("".join(f"<td>{cell}</td>" for cell in cells))
        return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>{notes}"

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain data, which is what `ircache run --json` writes."""
        total = self._rows()[-1]
        return {
            "version": JSON_VERSION,
            "caches": [_to_dict(cache) for cache in self._totals],
            "total": {
                "calls": total.calls,
                "hits": total.hits,
                "misses": total.misses,
                "bypassed": total.bypassed,
                "wrapper_seconds": self._wrapper_seconds,
                "saved_seconds": total.saved,
            },
            "notes": list(self._caveats),
        }

    def _rows(self) -> list[_Row]:
        """A row for each cache, and then their total."""
        rows = [_row(total) for total in self._totals]
        total = _Row(
            "total",
            hits=sum(row.hits for row in rows),
            misses=sum(row.misses for row in rows),
            bypassed=sum(row.bypassed for row in rows),
            saved=sum(row.saved for row in rows) - self._wrapper_seconds,
        )
        return [*rows, total]

    def _notes(self, names: Sequence[str]) -> Iterator[str]:
        if not self._totals:
            if STOCK_CUTE not in self._caveats:
                yield "No cache has been called."
            yield from self._caveats
            return
        for name, total in zip(names, self._totals, strict=True):
            yield from (f"{name}: {printable(text)}" for text in advise(total))
        overhead = sum(savings(total).overhead for total in self._totals)
        yield (
            f"The time saved is an estimate, net of {duration(overhead)} in lookups and misses. "
            f"The total is also net of {duration(self._wrapper_seconds)} in wrapped methods."
        )
        yield from self._caveats
        if self._unused:
            yield f"Never called, and not shown: {self._unused:,}."


@public
def report() -> Report:
    """Take the counts of every cache in this process, summed by name.

    Functions that have since been collected still count.

    Example:
        >>> cached = ircache.lru_cache_ir(name="length")(len)
        >>> cached("ab"), cached("ab")
        (2, 2)
        >>> print(ircache.report())
        cache...calls...hit rate...
        length...2...50%...
    """
    return Report(totals(), wrapper_seconds(), list(caveats()))


def _row(total: Total) -> _Row:
    stats = total.stats
    # Every entry ends with its scope sooner or later, so that is no news.
    evictions = ", ".join(
        f"{cause} {count:,}"
        for cause, count in sorted(stats.evictions.items())
        if cause != EvictionCause.SCOPE_CLOSED
    )
    bypassed = sum(stats.bypasses.values())
    return _Row(stats.name, stats.hits, stats.misses, bypassed, savings(total).net, evictions)


def _to_dict(total: Total) -> dict[str, Any]:
    stats = total.stats
    return {
        "name": stats.name,
        "calls": stats.calls,
        "hits": stats.hits,
        "misses": stats.misses,
        "bypasses": dict(stats.bypasses),
        "evictions": dict(stats.evictions),
        "size": stats.size,
        "scopes": stats.scopes,
        "body_seconds": stats.body_seconds,
        "overhead_seconds": savings(total).overhead,
        "saved_seconds": savings(total).net,
        "storage": stats.storage and dataclasses.asdict(stats.storage),
        "advice": advise(total),
        "causes": [cause._asdict() for cause in causes_of(total)],
    }
