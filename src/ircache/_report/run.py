"""The report of all processes under one `ircache run`.

Besides their shared counts, the processes append what is text to one log, as lines of JSON.
"""

import _io
import atexit
import contextlib
import json
from collections.abc import Iterator
from typing import Any

from .._core import counts
from .._core.imports import after_import
from .._core.metrics import WRAPPERS, Cause, Metrics, mirror_to, totals
from .._core.switches import is_checking
from .advice import CHECK_MODE, STOCK_CUTE, uses_stock_cute
from .report import Report
from .shared import SharedCounts, sums_in


class RunCounts(SharedCounts):
    """Tells `ircache run` of this process."""

    def start(self) -> None:
        mirror_to(self)
        atexit.register(self._note_end)
        after_import("cutlass".__eq__, self._note_cute)
        if is_checking():
            self.log("note", CHECK_MODE)

    def note_detail(self, name: str, kind: str, detail: str) -> None:
        self.log("detail", name, kind, detail)

    def note_cause(self, name: str, cause: Cause) -> None:
        self.log("cause", name, cause.kind, str(cause.detail), cause.place)

    def log(self, *words: object) -> None:
        # The run may have ended before this process, and taken its folder along.
        with contextlib.suppress(OSError), _io.FileIO(f"{self.folder}/log", "a") as file:
            file.write(f"{json.dumps(words)}\n".encode())

    def _note_cute(self, _: object) -> None:
        if uses_stock_cute():
            self.log("note", STOCK_CUTE)

    def _note_end(self) -> None:
        for total in totals():
            if (stats := total.stats).calls:
                self.log("size", stats.name, stats.size, stats.scopes)
            for kind, detail in total.details.items():
                self.note_detail(stats.name, kind, detail)


def report_of(folder: str) -> Report:
    """Add up the processes that have counted in a folder."""
    try:
        sums, notes = sums_in(folder), dict[str, None]()
    except OSError as error:
        return Report([], 0.0, [f"The counts are lost: {error}"])
    wrappers = sums.pop(WRAPPERS, Metrics(WRAPPERS))
    sizes: dict[str, list[list[int]]] = {name: [[0, 0]] for name in sums}
    for kind, name, *values in _lines(f"{folder}/log"):
        if kind == "note":
            notes[name] = None
        elif name not in sums:
            continue
        elif kind == "detail":
            sums[name].note_detail(*values)
        elif kind == "cause":
            sums[name].note_cause(Cause(*values))
        else:
            sizes[name].append(values)
    rows = []
    for name, metrics in sorted(sums.items()):
        # Every process sees the same stored entries.
        combine = max if metrics.cell[0][counts.PERSISTENT_CACHES] else sum
        rows.append(metrics.total(*map(combine, zip(*sizes[name], strict=True))))
    return Report(rows, wrappers.cell[0][counts.OVERHEAD_SECONDS], list(notes))


def _lines(path: str) -> Iterator[Any]:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):  # A full disk cuts a line short.
                yield json.loads(line)
