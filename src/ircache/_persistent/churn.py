"""Noticing a part of a key that is different in every process, such as a start time."""

import hashlib
import json
import os
from collections.abc import Mapping

from .._core.names import as_bytes
from .reads.manifest import Read
from .reads.observer import Observer
from .reads.packages import process_start
from .storage.memo import DiskMemo

PROCESSES = 4


def note_first_call(
    memo: DiskMemo, function_id: str, values: Mapping[str, str] | None
) -> str | None:
    """Remember the digests of a process's first call if it missed, and forget all if it hit.

    Return the label of a part that has had another digest in each of the last processes.
    """
    name = hashlib.sha256(as_bytes(f"first calls of {function_id}")).hexdigest()
    saved = memo.load(name)
    if values is None:
        if saved:
            memo.save(name, b"")
        return None
    by_process = json.loads(saved or "{}") | {f"{os.getpid()} {process_start():.0f}": values}
    by_process = dict([*by_process.items()][-PROCESSES:])
    memo.save(name, json.dumps(by_process).encode())
    calls = by_process.values()
    distinct = (label for label in values if len({call.get(label) for call in calls}) == PROCESSES)
    return next(distinct, None)


def is_value(read: Read, observer: Observer) -> bool:
    """Whether a read is of data. Code and files differ in each process while being edited."""
    if read[0] == "global":
        return observer.namespace(read[1]) is not None and not callable(observer.value(*read[1:]))
    return read[0] in ("variable", "setting")
