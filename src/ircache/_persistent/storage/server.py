"""The store on a Valkey or Redis server.

ircache:<name>         An entry, or a note that it is too large to share.
ircache:<name>:lease   A random token of the caller that is making it.
"""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import parse_qs, unquote, urlsplit

from .entry import Damaged, TooLarge
from .renewal import LEASE_SECONDS, connect, renewing
from .stores import Lease, Store

T = TypeVar("T")

MAX_SHARED = 2**29  # The largest value that a server takes by default.
EXPIRY_SECONDS = 7 * 24 * 3600
TIMEOUT_SECONDS = 2.0
REST_SECONDS = 30.0

_SLOWEST_RATE = 8 * 2**20  # A transfer gets one more second for each of this many bytes.
_SMALLEST_LIMIT = 2**20 - 1024  # No server can be set to refuse a value of this size.
_SHORTEST_POLL = 0.02
_LONGEST_POLL = 0.5
_TICK = 0.1
# These bound the search for a function's entries on a server that holds much else.
_MOST_SCANS = 100
_KEYS_PER_SCAN = 1000
_TOO_LARGE = b"too large to share"
_TOO_LARGE_SECONDS = 3600


class ServerError(OSError):
    """A request failed. The message holds no password."""


class Server(Store):
    """After a failure it is not available for a while."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.url = url
        self.location = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        # In `redis://word@host`, the word may be a password that lacks its colon.
        passwords = [parts.password or parts.username or ""]
        for name, values in parse_qs(parts.query).items():
            passwords += values if "password" in name else []
        self._passwords = {form for text in passwords if text for form in (text, unquote(text))}
        self._rests_until = 0.0
        self._is_silent = False
        self._connection: tuple[int, Any] | None = None

    def is_available(self) -> bool:
        return time.monotonic() >= self._rests_until

    def ping(self) -> None:
        self.ask(lambda client: client.ping())

    def get(self, name: str) -> bytes | None:
        """Return the entry or None, or raise `TooLarge` if its maker could not share it."""
        # The size comes first, since it bounds both the memory and the time of the transfer.
        size = self.ask(lambda client: client.strlen(_key(name)))
        if size > MAX_SHARED:
            raise Damaged("has the wrong length")
        data = self.ask(lambda client: client.get(_key(name)), size) if size else None
        if data == _TOO_LARGE:
            raise TooLarge("the server takes no value so large")
        return data

    def names(self, group: str) -> Iterator[str]:
        cursor, pattern = 0, _key(f"{group}/{'?' * 64}")
        for _ in range(_MOST_SCANS):
            cursor, keys = self.ask(functools.partial(_scan, cursor, pattern))
            yield from (os.fsdecode(key).removeprefix(_key("")) for key in keys)
            if not cursor:
                return

    def touch(self, name: str) -> None:
        self.ask(lambda client: client.expire(_key(name), EXPIRY_SECONDS))

    def lease(self, name: str) -> "_Lease | None":
        lease = _Lease(self, name)
        return lease if lease.acquire() else None

    def wait(self, name: str) -> bytes | None:
        key, pause = _lease_key(name), _SHORTEST_POLL
        token: bytes | None = self.ask(lambda client: client.get(key))
        # A lease that never expires is not ircache's, and nobody would release it.
        if self.ask(lambda client: client.ttl(key)) == -1:
            self.ask(lambda client: client.expire(key, LEASE_SECONDS))
        while token is not None:
            # The random part spreads out the machines that started together.
            time.sleep(pause * (1 - os.urandom(1)[0] / 1024))
            if self.ask(lambda client: client.get(key)) != token:
                break
            pause = min(pause * 1.5, _LONGEST_POLL)
        return token

    def put(self, name: str, data: bytes) -> None:
        """Store the entry. If it is too large, raise `TooLarge`, and leave a note in its place.

        The note lets the other machines run the body at once, instead of in turn under the lease.
        """

        def store(client: Any) -> bool:
            import redis

            if len(data) <= MAX_SHARED:
                try:
                    return bool(client.set(_key(name), data, ex=EXPIRY_SECONDS))
                except (redis.ConnectionError, redis.ResponseError) as error:
                    # A server hangs up on a value that is over its `proto-max-bulk-len`.
                    hung_up = isinstance(error, redis.ConnectionError) or "Protocol" in str(error)
                    if not hung_up or len(data) < _SMALLEST_LIMIT:
                        raise
                    client.connection_pool.disconnect(inuse_connections=False)
            client.set(_key(name), _TOO_LARGE, ex=_TOO_LARGE_SECONDS)
            return False

        if not self.ask(store, min(len(data), MAX_SHARED)):
            raise TooLarge("the server takes no value so large")

    def ask(self, request: Callable[[Any], T], size: int = 0) -> T:
        """Make a request of about `size` bytes, within a time limit, or raise `ServerError`."""
        # The holder of a lease may go on using a server that refuses, but not a silent one.
        if self._is_silent and not self.is_available():
            raise ServerError("it did not answer the last request")
        try:
            run = functools.partial(request, self._client())
            return _within(TIMEOUT_SECONDS + size / _SLOWEST_RATE, run)
        except Exception as error:  # Bad options in the URL raise much else besides `RedisError`.
            self._rests_until = time.monotonic() + REST_SECONDS
            message = str(error) or type(error).__name__
            self._is_silent = isinstance(error, TimeoutError)
        for password in sorted(self._passwords, key=len, reverse=True):
            message = message.replace(password, "***")
        raise ServerError(message.rstrip("."))

    def _client(self) -> Any:
        # A forked child makes its own, since a thread of its parent may have held the pool's lock.
        if self._connection is None or self._connection[0] != os.getpid():
            longest = TIMEOUT_SECONDS + MAX_SHARED / _SLOWEST_RATE
            self._connection = os.getpid(), connect(self.url, longest)
        return self._connection[1]


class _Lease(Lease):
    def __init__(self, server: Server, name: str) -> None:
        self._server = server
        self._name = name
        self._token = os.urandom(16).hex()
        self._holder: int | None = None
        self._renewal = contextlib.ExitStack()
        self._lock: Any = None

    def acquire(self) -> bool:
        key = _lease_key(self._name)

        def acquire(client: Any) -> bool:
            self._lock = client.lock(key, timeout=LEASE_SECONDS, thread_local=False)
            return bool(self._lock.acquire(blocking=False, token=self._token))

        if not self._server.ask(acquire):
            return False
        self._holder = os.getpid()
        self._renewal.enter_context(renewing(self._server.url, key, self._token))
        return True

    def release(self) -> None:
        if self._holder != os.getpid():  # It is released, or this is a child that the body forked.
            return
        self._holder = None
        self._renewal.close()
        with contextlib.suppress(ServerError):  # The lease will expire.
            self._server.ask(self._release)

    def _release(self, client: Any) -> None:
        from redis.exceptions import LockNotOwnedError

        with contextlib.suppress(LockNotOwnedError):  # It ran out, and may be another's by now.
            self._lock.release()


def _key(name: str) -> str:
    return f"ircache:{name}"


def _scan(cursor: int, pattern: str, client: Any) -> Any:
    from redis.exceptions import ResponseError

    with contextlib.suppress(ResponseError):  # A server that forbids SCAN has not failed.
        return client.scan(cursor, pattern, _KEYS_PER_SCAN)
    return 0, []


def _lease_key(name: str) -> str:
    return f"ircache:{name}:lease"


def _within(seconds: float, request: Callable[[], T]) -> T:
    """Run a request on another thread, and stop waiting for it after a time.

    A socket's timeout would bound neither the lookup of a name nor an answer that trickles in.
    """
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(request())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, name="ircache-server", daemon=True)
    thread.start()
    # Counting ticks leaves out the time for which a compile on a third thread keeps the GIL.
    for _ in range(round(seconds / _TICK)):
        thread.join(_TICK)
        if results:
            return results.pop()
        if errors:
            raise errors.pop()
    raise TimeoutError(f"no answer in {seconds:.0f} s")
