"""32 processes with separate folders need the same 20 results, with and without a Valkey server."""

import hashlib
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from harness import table

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from builder import fresh, together
from servers import Valkey

PROCESSES, KEYS, SIZE = 32, 20, 100_000
WORKER = """
import hashlib
start = time.monotonic()
for key in range({keys}):
    result = build(key, {size}, lambda: hashlib.pbkdf2_hmac("sha256", b"", b"", {rounds}))
    assert result == expected(key, {size})
stats = build.cache_stats()
print([start, time.monotonic(), stats.misses, stats.storage.server_errors])
"""
TRAFFIC = ("total_commands_processed", "total_net_input_bytes", "total_net_output_bytes")


def rounds_for(seconds):
    """The body stands for a compile. It uses a core for a fixed amount of work."""
    start = perf_counter()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 200_000)
    return round(200_000 * seconds / (perf_counter() - start))


def cluster(source, server, url):
    before = server.client.info()
    with tempfile.TemporaryDirectory() as folder:
        machines = [
            {"IRCACHE_DIR": f"{folder}/{n}", "IRCACHE_REMOTE": url} for n in range(PROCESSES)
        ]
        starts, ends, bodies, errors = zip(
            *map(json.loads, together(source, machines)), strict=True
        )
    assert not any(errors)
    after = server.client.info()
    commands, received, sent = (after[name] - before[name] for name in TRAFFIC)
    cpu = sum(after[name] - before[name] for name in ("used_cpu_sys", "used_cpu_user"))
    traffic = [f"{commands:,}", f"{received / 1e6:.1f} MB", f"{sent / 1e6:.1f} MB", f"{cpu:.2f} s"]
    return [sum(bodies), f"{max(ends) - min(starts):.1f} s", *(traffic if url else "----")]


def hit_times(url):
    """The median times of a hit on the server, which also writes the file, and then on disk."""
    with tempfile.TemporaryDirectory() as folder:
        cached = fresh(directory=folder, remote=url)
        for _ in range(2):
            times = []
            for key in range(KEYS):
                start = perf_counter()
                cached(key, SIZE)
                times.append(perf_counter() - start)
            yield f"{statistics.median(times) * 1e3:.2f} ms"
        assert cached.cache_stats().storage.server_hits == KEYS


def main():
    for name in [name for name in os.environ if name.startswith("IRCACHE_")]:
        del os.environ[name]
    source = WORKER.format(keys=KEYS, size=SIZE, rounds=rounds_for(0.1))
    with Valkey() as server:
        runs = {"no sharing": "", "an empty server": server.url, "a warm server": server.url}
        rows = [[name, *cluster(source, server, url)] for name, url in runs.items()]
        headings = ["with", "bodies run", "time", "commands", "received", "sent", "server's CPU"]
        table(f"{PROCESSES} processes, {KEYS} results of 100 kB, 0.1 s each", headings, rows)
        key = server.client.randomkey()
        row = [*hit_times(server.url), f"{server.client.memory_usage(key) / 1e3:.0f} kB"]
        table("One result", ["hit on the server", "hit on disk", "server's memory"], [row])


if __name__ == "__main__":
    main()
