"""The files and folders that a body reads, and those that it leaves."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..key.origins import STANDARD, Origin
from . import history
from .digests import stamp
from .manifest import Changed, Read
from .observer import ABSENT, UNREADABLE, Observer
from .places import Place, is_below

_DEVICES = ("/proc", "/sys", "/dev")
_LONGEST_PATH = 4096
_MOST_IN_A_FOLDER = 1000


class _Seen(NamedTuple):
    """The first sight of one aspect of a path: its "content", "kind", "link" or "listing"."""

    digest: str
    # It is "." if the path was relative, and otherwise empty.
    anchor: str
    # This is None if the path was only named, so that native code may have read or written it.
    reader: Origin | None


class FileLog:
    """Tells a body's inputs from its outputs and its scratch files.

    Attributes:
        anchors: The anchors that the body has shown to be in use, such as a variable that it read.
    """

    def __init__(self, observer: Observer, ignored: Sequence[str]) -> None:
        self.anchors: list[str] = []
        self._observer, self._ignored = observer, (*_DEVICES, *ignored)
        self._start, self._started_ns = os.getcwd(), time.time_ns()
        self._seen: dict[tuple[str, str], _Seen] = {}
        self._carried: dict[tuple[str, str], _Seen] = {}
        # These have each path's anchor, and for a written one whether the user's code wrote it.
        self._written: dict[str, tuple[str, bool]] = {}
        self._named: dict[str, str] = {}
        self._arguments: set[str] = set()
        self._scratch: set[str] = set()
        self._logs: set[str] = set()
        self._folders: dict[str, dict[str, tuple[int, ...]]] = {}

    def __len__(self) -> int:
        return len(self._seen) + len(self._written)

    def _resolve(self, path: Any, dir_fd: int | None = None) -> tuple[str, str]:
        """The absolute path, and its anchor if it was given from the working folder."""
        if isinstance(path, int):
            return os.readlink(f"/proc/self/fd/{path}"), ""
        text = os.fsdecode(path)
        if dir_fd is not None:
            text = os.path.join(self._resolve(dir_fd)[0], text)
        is_relative = not os.path.isabs(text) and is_below(os.getcwd(), self._start)
        # Removing `link/..` would lead elsewhere than the system goes.
        absolute = os.path.realpath(text) if ".." in text.split(os.sep) else os.path.abspath(text)
        return absolute.replace("//", "/"), "." if is_relative else ""

    def _is_own(self, path: str) -> bool:
        return any(each in self._written for each in _with_parents(path))

    def _is_ignored(self, path: str) -> bool:
        return any(is_below(path, folder) for folder in self._ignored) and not is_below(
            path, "/dev/shm"
        )

    def read(
        self, aspect: str, given: Any, reader: Origin | None, dir_fd: int | None = None
    ) -> None:
        path, anchor = self._resolve(given, dir_fd)
        known = self._seen.get((aspect, path))
        if known and known.reader is None:
            self._seen[aspect, path] = known._replace(reader=reader)
        elif not (known or self._is_own(path) or self._is_ignored(path)):
            self._seen[aspect, path] = _Seen(self._digest(aspect, path), anchor, reader)

    def _digest(self, aspect: str, path: str) -> str:
        try:
            return self._observer.aspect_at(aspect, path)
        except OSError:
            return UNREADABLE

    def write(
        self, given: Any, writer: Origin | None, dir_fd: int | None = None, is_scratch: bool = False
    ) -> None:
        """`writer` is None for the standard library's own files."""
        path, anchor = self._resolve(given, dir_fd)
        self._written[path] = anchor, writer is not None and not writer.is_library
        if is_scratch:
            self._scratch.add(path)

    def append(self, given: Any, dir_fd: int | None = None) -> None:
        self._logs.add(self._resolve(given, dir_fd)[0])

    def may_name(self, given: Any, is_argument: bool = False, folder: str = "") -> None:
        """Note a text that may be the path of a file which native code reads or writes."""
        text = os.fsdecode(given)
        if not _may_be_path(text):
            return
        path, anchor = self._resolve(os.path.join(folder, text))
        if is_argument:
            self._arguments.add(path)
        if path not in self._named and not self._is_ignored(path):
            self._named[path] = anchor
            if os.path.isfile(path):
                self.read("content", os.path.join(folder, text), None)
            elif os.path.isdir(path):
                # Others may write in a folder such as /tmp, or the working folder, at any time.
                is_inside = path != self._start and is_below(path, self._start)
                if is_inside or (is_argument and not is_below(self._start, path)):
                    self._folders[path] = _stamps_in(path)
                else:
                    del self._named[path]

    def made_path(self, text: str | bytes) -> None:
        """Note a path that the user's code has built, and may hand to native code."""
        path = self._resolve(text)[0]
        if not (self._is_own(path) or path in self._arguments):
            self.may_name(text, is_argument=True)
            self._arguments.discard(path)

    def carry(self, package: str) -> None:
        """Count what a package has read in earlier recordings, as it was then."""
        for key, (digest, anchor) in history.of_package[package].paths.copy().items():
            self._carried[key] = _Seen(digest, anchor, STANDARD)

    def finish(self, results: Iterable[Any]) -> dict[Read, str]:
        """The digest of each input and output. `results` are the texts and paths in the result.

        Raises:
            Changed: An input has changed since it was read.
        """
        outputs = self.outputs(results)
        found: dict[Read, str] = {}
        for (aspect, path), (digest, anchor, reader) in self._seen.items():
            writer = self._written.get(path)
            if reader is None and (path in outputs or path in self._logs or writer):
                continue
            if self._digest(aspect, path) != digest:
                is_librarys = (
                    reader is not None and reader.is_library and not (writer and writer[1])
                )
                is_own = writer or path in outputs or path in self._logs
                if reader is None or (
                    is_own and is_librarys and (aspect != "content" or path not in self._named)
                ):
                    continue  # It is a library's own cache file.
                if aspect == "listing":
                    is_own = any(
                        os.path.dirname(p) == path for p in (*self._written, *outputs, *self._logs)
                    )
                    if is_own and is_librarys:
                        continue
                if not is_own or (aspect == "content" and digest != ABSENT):
                    raise Changed(f"file {path}", f"Path({path!r})")
            found[aspect, self._place(path, anchor)] = digest
            if reader is not None and not self._arguments.intersection(_with_parents(path)):
                history.of_package[reader.package].paths[aspect, path] = digest, anchor
        for (aspect, path), (digest, anchor, _) in self._carried.items():
            if (
                (aspect, path) not in self._seen
                and path not in self._written
                and not self._is_ignored(path)
            ):
                found[aspect, self._place(path, anchor)] = digest
        for path, anchor in outputs.items():
            found["output", self._place(path, anchor)] = self._digest("content", path)
        return found

    def outputs(self, results: Iterable[Any]) -> dict[str, str]:
        """The files that are left, and that the user's code wrote or that are named."""
        texts = (text for text in map(os.fsdecode, results) if _may_be_path(text))
        returned = dict(map(self._resolve, texts))
        found = {
            path: anchor
            for path, (anchor, is_users) in self._written.items()
            if is_users and os.path.isfile(path) and self._scratch.isdisjoint(_with_parents(path))
        }
        for path, anchor in (self._named | returned).items():
            is_scratch = not self._scratch.isdisjoint(_with_parents(path))
            if is_scratch and path not in returned and path not in self._arguments:
                continue
            is_new = path not in self._folders and os.path.exists(path) and self._is_new(path)
            if is_new and (path in returned or os.path.isfile(path)):
                found[path] = anchor
            if path in self._folders or (is_new and os.path.isdir(path)):
                before = self._folders.get(path, {})
                changed = (p for p, state in _stamps_in(path).items() if state != before.get(p))
                is_given = path in returned or path in self._arguments
                found |= {p: anchor for p in changed if is_given or not self._is_cached(p)}
        logs = self._logs - self._written.keys() - returned.keys()
        return {p: anchor for p, anchor in found.items() if not (p in logs or self._is_ignored(p))}

    def _is_cached(self, path: str) -> bool:
        """Whether a library has looked for a file, and then written it."""
        sights = (self._seen.get((aspect, path)) for aspect in ("kind", "content"))
        return path in self._written and any(s and s.reader and s.reader.is_library for s in sights)

    def _is_new(self, path: str) -> bool:
        """Whether a file or folder that is named has been written since the body started."""
        if seen := self._seen.get(("content", path)):
            return self._is_own(path) or self._digest("content", path) != seen.digest
        if os.path.isdir(path):
            return self._is_own(path) or path in self._named
        # The kernel's clock for files is a few milliseconds behind.
        return path in self._named or os.stat(path).st_ctime_ns > self._started_ns - 20_000_000

    def _place(self, path: str, anchor: str) -> Place:
        if anchor:
            return Place(anchor, os.path.relpath(path, self._start))
        return self._observer.places.place(path, self.anchors)


def _may_be_path(text: str) -> bool:
    return 0 < len(text) < _LONGEST_PATH and text.isprintable()


def _with_parents(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield path
        path = parent


def _stamps_in(folder: str) -> dict[str, tuple[int, ...]]:
    """The stamps of a folder's files. There are none if it has too many to be for outputs."""
    paths = (os.path.join(inner, name) for inner, _, names in os.walk(folder) for name in names)
    found = list(itertools.islice(paths, _MOST_IN_A_FOLDER + 1))
    files = filter(os.path.isfile, found if len(found) <= _MOST_IN_A_FOLDER else ())
    return {path: stamp(os.stat(path)) for path in files}
