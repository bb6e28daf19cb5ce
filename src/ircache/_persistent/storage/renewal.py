"""Renewing a lease from a small child process.

MLIR's bindings keep the GIL while passes run, so a thread could not renew a lease during the very
compile that it is for. This file is also the child's script, so it imports nothing of ircache.
"""

import contextlib
import os
import select
import sys
from collections.abc import Iterator
from typing import Any

LEASE_SECONDS = 15
_RENEW_SECONDS = 3


def connect(url: str, timeout: float) -> Any:
    """Return a client that never retries. It connects at its first request."""
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    return redis.Redis.from_url(
        url,
        socket_timeout=timeout,
        socket_connect_timeout=timeout,
        retry=Retry(NoBackoff(), 0),
        protocol=2,
    )


@contextlib.contextmanager
def renewing(url: str, key: str, token: str) -> Iterator[None]:
    """Keep a lease for as long as the block runs.

    If no child can be started, the lease runs out, and another machine may run the body as well.
    """
    import json
    import subprocess

    with contextlib.ExitStack() as stack:
        # In a frozen or embedded Python, `sys.executable` is the application itself.
        if "python" in os.path.basename(sys.executable or "").lower():
            with contextlib.suppress(OSError):
                child = subprocess.Popen(
                    [sys.executable, "-S", "-P", __file__, str(os.getpid())],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                stack.enter_context(child)
                stack.callback(child.kill)
                assert child.stdin
                # The URL goes through the pipe, since any user can read a command line.
                job = [[path for path in sys.path if isinstance(path, str)], url, key, token]
                child.stdin.write(f"{json.dumps(job)}\n".encode())
        yield


def _renew(parent: int) -> None:
    job = sys.stdin.readline()
    # The pipe closes when the parent dies, unless a child that it forked is still alive.
    while not select.select([sys.stdin], [], [], _RENEW_SECONDS)[0] and os.getppid() == parent:
        import json

        sys.path[:], url, key, token = json.loads(job)
        if not _is_suspended(parent):
            with contextlib.suppress(Exception), connect(url, _RENEW_SECONDS) as client:
                lock = client.lock(key, timeout=LEASE_SECONDS)
                lock.local.token = token
                lock.reacquire()


def _is_suspended(process: int) -> bool:
    """A cluster must not wait for a process that Ctrl-Z or a debugger has stopped."""
    try:
        with open(f"/proc/{process}/stat", "rb") as status:
            return status.read().rpartition(b")")[2].split()[0] in b"Tt"
    except OSError:
        return False


if __name__ == "__main__":
    _renew(int(sys.argv[1]))
