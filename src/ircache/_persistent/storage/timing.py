"""Timing the steps of a call."""

import contextlib
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any


@contextlib.contextmanager
def timed(add: Callable[[dict[str, Any]], None], name: str) -> Iterator[None]:
    """Pass the block's seconds to `add`, under the name of a field of `StorageStats`."""
    start = perf_counter()
    try:
        yield
    finally:
        add({name: perf_counter() - start})
