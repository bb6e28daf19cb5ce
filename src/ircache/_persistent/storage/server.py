"""The store on a Valkey or Redis server.

ircache:<name>         An entry, or a note that it is too large to share.
ircache:<name>:lease   A random token of the caller that is making it.

It needs no scripts and no transactions, which a server may forbid. So a lease is checked and then
changed in two steps. If it runs out between them, the worst is that a body runs twice.
"""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import parse_qs, unquote, urlsplit

from . import renewal
from .entry import Damaged, TooLarge
from .network import LONGEST_REQUEST, THREAD_NAME, Answer, NetworkStore
from .stores import Lease, Outcome, WriteRefused

T = TypeVar("T")

MAX_SHARED = 2**29  # The largest value that a server takes by default.
EXPIRY_SECONDS = 7 * 24 * 3600

# A server holds a second copy of a value while it sends it, and evicts others to make room.
_MEMORY_SHARE = 1 / 3
_SMALLEST_LIMIT = 2**19  # A server is not asked whether it takes a value smaller than this.
_STALE_SECONDS = 60.0  # A load balancer may drop a connection that is idle for longer.
_SHORTEST_POLL = 0.02
_LONGEST_POLL = 0.5
# These bound the search for a function's entries on a server that holds much else.
_MOST_SCANS = 100
_KEYS_PER_SCAN = 1000
_TOO_LARGE = b"too large to share"
_TOO_LARGE_SECONDS = 3600


class Server(NetworkStore):
    kind = "server"
    timeout = 2.0

    def __init__(self, url: str) -> None:
        super().__init__()
        self._parts = parts = urlsplit(url)
        self.url = url.replace("valkey", "redis", 1) if url.startswith("valkey") else url
        self.location = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._connection: tuple[int, Any] | None = None
        self._last_use = 0.0

    def secrets(self) -> Iterator[str]:
        # In `redis://word@host`, the word may be a password that lacks its colon.
        password = self._parts.password or self._parts.username or ""
        yield from (password, unquote(password))
        for name, values in parse_qs(self._parts.query).items():
            yield from values if "password" in name else ()

    def ping(self) -> None:
        self.read(lambda client: client.ping())

    def get(self, name: str) -> bytes | None:
        """Return the entry or None, or raise `TooLarge` if its maker could not share it."""
        # The size comes first, since it bounds both the memory and the time of the transfer.
        size = self.read(lambda client: client.strlen(_key(name)))
        if size > MAX_SHARED:
            raise Damaged("has the wrong length")
        data = self.read(lambda client: client.get(_key(name)), size) if size else None
        if data == _TOO_LARGE:
            raise TooLarge("the server takes no value so large")
        return data

    def names(self, group: str) -> Iterator[str]:
        cursor, pattern = 0, _key(f"{group}/{'?' * 64}")
        for _ in range(_MOST_SCANS):
            cursor, keys = self.read(functools.partial(_scan, cursor, pattern))
            yield from (os.fsdecode(key).removeprefix(_key("")) for key in keys)
            if not cursor:
                return

    def touch(self, name: str) -> None:
        with contextlib.suppress(WriteRefused):  # A hit on a replica is no failure.
            self.write(lambda client: client.expire(_key(name), EXPIRY_SECONDS))

    def lease(self, name: str) -> Lease:
        return _Lease(self, f"{_key(name)}:lease")

    def put(self, name: str, data: bytes) -> None:
        """Store the entry. If it is too large, raise `TooLarge`, and leave a note in its place.

        The note lets the other machines run the body at once, instead of in turn under the lease.
        """
        key, size = _key(name), len(data)
        if size >= _SMALLEST_LIMIT and not self.write(lambda client: _takes(client, key, size)):
            self.write(lambda client: client.set(key, _TOO_LARGE, ex=_TOO_LARGE_SECONDS))
            raise TooLarge("the server takes no value so large")
        self.write(lambda client: client.set(key, data, ex=EXPIRY_SECONDS), size)

    def read(self, request: Callable[[Any], T], size: int = 0) -> T:
        return self.ask(lambda answer: self._start(request, answer), size, is_write=False)

    def write(self, request: Callable[[Any], T], size: int = 0) -> T:
        return self.ask(lambda answer: self._start(request, answer), size, is_write=True)

    def _start(self, request: Callable[[Any], T], answer: Answer[T]) -> None:
        client = self._client()

        def run() -> None:
            with answer.giving() as give:
                give(request(client))

        threading.Thread(target=run, name=THREAD_NAME, daemon=True).start()

    def _client(self) -> Any:
        # A forked child makes its own, since a thread of its parent may have held the pool's lock.
        if self._connection is None or self._connection[0] != os.getpid():
            client = renewal.connect(self.url, LONGEST_REQUEST)
            self._connection = os.getpid(), client
        client = self._connection[1]
        if time.monotonic() - self._last_use > _STALE_SECONDS:
            client.connection_pool.disconnect(inuse_connections=False)
        self._last_use = time.monotonic()
        return client


class _Lease(Lease):
    def __init__(self, server: Server, key: str) -> None:
        self._server, self._key = server, key
        self._token = os.urandom(16).hex()
        # This is the id of the process that may hold it.
        self._holder: int | None = None
        # After an interrupt, the request that takes it may still be under way.
        self._taking = threading.Lock()

    def acquire(self) -> bool:
        self._holder = os.getpid()
        if is_held := self._server.write(self._take):
            renewal.helper.renew(self._token, self._server.url, self._key)
        return is_held

    def _take(self, client: Any) -> bool:
        with self._taking:
            if self._holder and not client.set(self._key, self._token, nx=True, px=_lease_time()):
                self._holder = None
            return self._holder is not None

    def wait(self, deadline: float) -> Outcome:
        token, expiry, pause = self._read_token(), 0.0, _SHORTEST_POLL
        if token is None:
            return Outcome.NOT_HELD
        while (now := time.monotonic()) < deadline:
            if now + 2 * _LONGEST_POLL > expiry:
                expiry = now + self._seconds_left()
            # The random part spreads out the machines that started together.
            time.sleep(min(pause * (1 - os.urandom(1)[0] / 1024), deadline - now))
            if self._read_token() != token:
                return Outcome.EXPIRED if now < expiry <= time.monotonic() else Outcome.RELEASED
            pause = min(pause * 1.5, _LONGEST_POLL)
        return Outcome.TIMED_OUT

    def _read_token(self) -> object:
        return self._server.read(lambda client: client.get(self._key))

    def _seconds_left(self) -> float:
        left: int = self._server.read(lambda client: client.pttl(self._key))
        if left == -1:  # A lease that never expires is not ircache's, and nobody would release it.
            self._server.write(lambda client: client.pexpire(self._key, _lease_time()))
        return left / 1000

    def release(self) -> None:
        if self._holder == os.getpid():  # This is no child that the body forked.
            renewal.helper.forget(self._token)
            with contextlib.suppress(OSError):  # The lease will expire.
                self._server.write(self._drop)
            self._holder = None

    def _drop(self, client: Any) -> None:
        with self._taking:
            self._holder = None
        if client.get(self._key) == self._token.encode():  # It may have run out.
            client.delete(self._key)


def _key(name: str) -> str:
    return f"ircache:{name}"


def _scan(cursor: int, pattern: str, client: Any) -> Any:
    from redis.exceptions import ResponseError

    with contextlib.suppress(ResponseError):  # A server that forbids SCAN has not failed.
        return client.scan(cursor, pattern, _KEYS_PER_SCAN)
    return 0, []


def _lease_time() -> int:
    return round(1000 * renewal.LEASE_SECONDS)


def _takes(client: Any, key: str, size: int) -> bool:
    """Whether the server has room for a value of this size, as far as this user may ask."""
    import redis

    # A server hangs up on a value over its `proto-max-bulk-len`, just as a broken link does.
    # `CONFIG` is often forbidden, but `GETBIT` refuses an offset past the same limit.
    try:
        client.getbit(key, 8 * size - 1)
    except redis.ResponseError as error:
        if "out of range" in str(error):
            return False
    with contextlib.suppress(redis.ResponseError):
        if memory := client.info("memory").get("maxmemory"):
            return bool(size <= min(memory * _MEMORY_SHARE, MAX_SHARED))
    return size <= MAX_SHARED
