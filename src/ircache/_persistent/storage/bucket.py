"""The store in a bucket of S3, Google Cloud Storage or Azure, through fsspec.

Its objects are named like the files of a folder, so either can be copied to the other.
"""

import asyncio
import concurrent.futures
import contextlib
import os
import re
import selectors
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from .disk import SUFFIX, name_of_file
from .entry import MAX_ENTRY, Damaged
from .network import THREAD_NAME, Answer, NetworkStore

T = TypeVar("T")

_FIRST_READ = 2**20  # An entry that is smaller than this takes one request.
_LONGEST_LISTING = 3.0  # In seconds.
_SECRET_NAME = re.compile("(AWS|AZURE|GOOGLE|FSSPEC)_.*(SECRET|KEY|TOKEN|STRING)")


class Bucket(NetworkStore):
    kind = "bucket"
    # The first request also fetches credentials, which may take a program or a service of its own.
    timeout = 5.0

    def __init__(self, url: str) -> None:
        super().__init__()
        self.location = url.rstrip("/")
        self._protocol, _, self._root = self.location.partition("://")

    def secrets(self) -> Iterator[str]:
        for name, value in os.environ.copy().items():
            if _SECRET_NAME.match(name):
                # A connection string has several settings, and only some are secret.
                yield from re.findall(r"(?:Key|Signature)=([^;]+)", value) or value.split()

    def get(self, name: str) -> bytes | None:
        path = self._path(name)
        data = self._ask(lambda files: _read(files, path, _FIRST_READ))
        if data is None or len(data) < _FIRST_READ:
            return data
        # The size bounds both the memory and the time of the transfer.
        size = self._ask(lambda files: files._size(path))
        if size > MAX_ENTRY:
            raise Damaged("has the wrong length")
        return self._ask(lambda files: _read(files, path, size), size)

    def names(self, group: str) -> Iterator[str]:
        for path in self._ask(lambda files: _list(files, f"{self._root}/{group}")):
            if name := name_of_file(f"{group}/{path.rpartition('/')[2]}"):
                yield name

    def put(self, name: str, data: bytes) -> None:
        self._ask(lambda files: files._pipe_file(self._path(name), data), len(data), is_write=True)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}{SUFFIX}"

    def _ask(
        self, request: Callable[[Any], Awaitable[T]], size: int = 0, is_write: bool = False
    ) -> T:
        with contextlib.ExitStack() as at_end:

            def start(answer: Answer[T]) -> None:
                # A request that is given up would otherwise go on retrying, and log its failures.
                at_end.callback(_clients().start(self._protocol, request, answer).cancel)

            return self.ask(start, size, is_write)


async def _read(files: Any, path: str, size: int) -> bytes | None:
    """The first bytes of an object, or None if there is none."""
    try:
        return bytes(await files._cat_file(path, start=0, end=size))
    except OSError as error:
        # S3 denies access to a missing object, unless the caller may list the bucket.
        response = getattr(error.__cause__, "response", None)
        code = response["Error"].get("Code") if isinstance(response, dict) else None
        if code in ("AccessDenied", "InvalidRange"):
            return None
        if isinstance(error, FileNotFoundError) and code != "NoSuchBucket":
            return None
        raise


async def _list(files: Any, folder: str) -> list[str]:
    with contextlib.suppress(OSError):  # A bucket that forbids listing has not failed.
        async with asyncio.timeout(_LONGEST_LISTING):
            return list(await files._ls(folder, detail=False))
    return []


class _Clients:
    """One process's clients, and the thread that runs them.

    They do not share fsspec's own thread, to which a body that uses fsspec hands its work.
    """

    def __init__(self) -> None:
        self.by_protocol: dict[str, Any] = {}
        # A forked child would share an epoll selector, and could close its parent's connections.
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(None, THREAD_NAME))
        self._loop.set_exception_handler(lambda loop, context: None)
        threading.Thread(target=self._loop.run_forever, name=THREAD_NAME, daemon=True).start()

    def start(
        self, protocol: str, request: Callable[[Any], Awaitable[T]], answer: Answer[T]
    ) -> concurrent.futures.Future[None]:
        import fsspec

        # On the other thread, this import could wait for one that the caller is in the middle of.
        file_system = fsspec.get_filesystem_class(protocol)

        async def run() -> None:
            with answer.giving() as give:
                if protocol not in self.by_protocol:
                    self.by_protocol[protocol] = self._connect(protocol, file_system)
                give(await request(self.by_protocol[protocol]))

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def _connect(self, protocol: str, file_system: Any) -> Any:
        files = file_system(loop=self._loop, skip_instance_cache=True, use_listings_cache=False)
        if protocol == "s3":  # By default, s3fs and botocore try 25 times between them.
            files.retries = 1
            files.config_kwargs = {"retries": {"total_max_attempts": 2}, **files.config_kwargs}
        return files


_lock = threading.RLock()
# A forked child keeps its parent's clients, since freeing them would close their connections.
_by_process: dict[int, _Clients] = {}


def _clients() -> _Clients:
    with _lock:
        if os.getpid() not in _by_process:
            _by_process[os.getpid()] = _Clients()
        return _by_process[os.getpid()]


def _after_fork() -> None:
    """At exit, a client's finalizer would wait for a thread that the child does not have."""
    global _lock
    _lock = threading.RLock()
    for clients in _by_process.values():
        for files in clients.by_protocol.values():
            for reference in weakref.getweakrefs(files):
                if isinstance(reference.__callback__, weakref.finalize):
                    reference.__callback__.detach()


os.register_at_fork(after_in_child=_after_fork)
