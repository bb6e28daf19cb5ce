"""Renewing this process's leases on servers, from a small helper process.

MLIR's bindings keep the GIL while passes run, so a thread could not renew a lease during the very
compile that it is for. The helper starts with the first lease, and ends with its holder. It is not
the holder's child, since a body may wait for all of those.
"""

import atexit
import contextlib
import functools
import json
import os
import select
import socket
import sys
import threading
import time
from typing import Any

from . import activity

LEASE_SECONDS = 15.0
_RENEWALS = 5  # In the time that one lease lasts.
_LONGEST_MESSAGE = 2**16
_SCRIPT = f"""import os, sys
if not os.fork():
    holder, lease, idle, *sys.path = sys.argv[1:]
    import {__name__} as renewal
    renewal.LEASE_SECONDS, renewal.activity.IDLE_SECONDS = float(lease), float(idle)
    renewal.serve(int(holder))
os._exit(0)
"""


def connect(url: str, timeout: float) -> Any:
    """Return a client that never retries. It connects at its first request."""
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    return redis.Redis.from_url(
        url,
        socket_timeout=timeout,
        socket_connect_timeout=timeout,
        max_connections=2**31,
        retry=Retry(NoBackoff(), 0),
        protocol=2,
    )


class _Helper:
    """The holder's side. If no helper can be told, a lease runs out, and a body may run twice."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._socket: socket.socket | None = None

    def renew(self, token: str, url: str, key: str) -> None:
        """Keep a lease for as long as this process works."""
        # In a frozen or embedded Python, `sys.executable` is the application itself.
        if "python" in os.path.basename(sys.executable or "").lower():
            with self._lock, contextlib.suppress(OSError):
                # The URL goes through the socket, since any user can read a command line.
                if not self._send(token, url, key):
                    self._start()
                    self._send(token, url, key)

    def forget(self, token: str) -> None:
        with contextlib.suppress(OSError):
            self._send(token)

    def close(self) -> None:
        self._lock = threading.RLock()  # In a forked child, another thread may have held it.
        if self._socket:
            self._socket.close()
        self._socket = None

    def _send(self, *message: str) -> bool:
        """Return whether there is a helper."""
        if self._socket:
            with contextlib.suppress(ConnectionError):
                flags = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL
                return bool(self._socket.send(json.dumps(message).encode(), flags))
        return False

    def _start(self) -> None:
        import subprocess

        if self._socket:
            self._socket.close()
        self._socket, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        root = __file__.rsplit(os.sep, __name__.count(".") + 1)[0]
        arguments = [os.getpid(), LEASE_SECONDS, activity.IDLE_SECONDS, *sys.path, root]
        with far:
            subprocess.run(
                [sys.executable, "-S", "-P", "-c", _SCRIPT, *map(str, arguments)],
                stdin=far.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )


helper = _Helper()
atexit.register(helper.close)
os.register_at_fork(after_in_child=helper.close)


def serve(holder: int) -> None:
    """Be the helper, until the holder has gone."""
    os.set_blocking(0, True)
    leases: dict[str, tuple[str, str, float]] = {}
    watched, interval = activity.Activity(holder), LEASE_SECONDS / _RENEWALS
    due = time.monotonic() + interval
    while True:
        if (pause := due - time.monotonic()) > 0 and select.select([0], [], [], pause)[0]:
            if not (message := os.read(0, _LONGEST_MESSAGE)):
                return
            token, *place = json.loads(message)
            if place:
                leases[token] = place[0], place[1], time.monotonic()
            else:
                leases.pop(token, None)
            continue
        # The socket stays open after the holder's death, if a child that native code forked has it.
        if (state := activity.state(holder)) in "XZ" or _is_waited_for(holder):
            return
        if leases and state not in "Tt":  # It is not stopped by Ctrl-Z or a debugger.
            _renew(leases, watched.last_work())
        due = time.monotonic() + interval


def _renew(leases: dict[str, tuple[str, str, float]], last_work: float) -> None:
    """Extend each lease, though not past the time at which its holder would count as idle."""
    failed = set()
    for token, (url, key, taken) in leases.copy().items():
        left = max(taken, last_work) + activity.IDLE_SECONDS - time.monotonic()
        try:
            if url in failed:
                continue
            if left <= 0 or _client(url).get(key) != token.encode():
                del leases[token]
            else:
                _client(url).pexpire(key, round(1000 * min(left, LEASE_SECONDS)))
        except Exception:
            failed.add(url)


@functools.cache
def _client(url: str) -> Any:
    return connect(url, LEASE_SECONDS / _RENEWALS)


def _is_waited_for(holder: int) -> bool:
    """A container's first process adopts the helper, and may wait for it as its last child."""
    return (
        os.getppid() == holder
        and activity.children(holder) == [os.getpid()]
        and any(call == b"do_wait" for _, call in activity.thread_files(holder, "wchan"))
    )
