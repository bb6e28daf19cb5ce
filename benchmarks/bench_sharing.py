"""32 processes with separate folders need the same 20 results: alone, with Valkey or MinIO."""

import hashlib
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from time import process_time

from harness import QUICK, table

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from builder import run, together
from servers import Minio, Valkey

PROCESSES, KEYS, SIZE, LARGE = 8 if QUICK else 32, 20, 100_000, 10**8
WORKER = """
import hashlib, random
keys = list(range({keys}))
if seed := os.environ["SEED"]:
    random.Random(seed).shuffle(keys)
start, used = time.monotonic(), time.process_time()
for key in keys:
    result = build(key, {size}, lambda: hashlib.pbkdf2_hmac("sha256", b"", b"", {rounds}))
    assert result == expected(key, {size})
stats = build.cache_stats()
used = time.process_time() - used
print([start, time.monotonic(), used, stats.misses, stats.storage.server_errors])
"""
# The first call also imports the client and connects, and the second does neither.
HITS = """
def memory(field):
    status = open("/proc/self/status").read()
    return 1024 * int(status.partition(f"{{field}}:")[2].split()[0])
def timed(*args):
    start = time.perf_counter()
    build(*args)
    return time.perf_counter() - start
first, *later = (timed(key, {size}) for key in range({keys}))
before, large = memory("VmRSS"), timed(0, {large})
peak = memory("VmHWM") - before
print([build.cache_info().misses, first, sorted(later)[len(later) // 2], large, peak])
"""
TRAFFIC = ("total_commands_processed", "total_net_input_bytes", "total_net_output_bytes")


def rounds_for(seconds):
    """The body stands for a compile. It uses a core for a fixed amount of work."""
    start = process_time()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 200_000)
    return round(200_000 * seconds / (process_time() - start))


def fleet(source, url, is_shuffled=False):
    """The bodies that all processes run, the time until the last one ends, and their CPU time."""
    with tempfile.TemporaryDirectory() as folder:
        machines = [
            {
                "IRCACHE_DIR": f"{folder}/{n}",
                "IRCACHE_REMOTE": url,
                "SEED": n if is_shuffled else "",
            }
            for n in range(PROCESSES)
        ]
        starts, ends, used, bodies, errors = zip(
            *map(json.loads, together(source, machines)), strict=True
        )
    assert not any(errors)
    return [sum(bodies), f"{max(ends) - min(starts):.1f} s", f"{sum(used):.1f} s"]


def fleets(server, minio):
    source = WORKER.format(keys=KEYS, size=SIZE, rounds=rounds_for(0.1))
    rows, loads = [["no sharing", *fleet(source, "off")]], []
    for state in ("empty", "warm"):
        before = server.client.info()
        rows.append([f"Valkey, {state}", *fleet(source, server.url)])
        loads.append([state, *load(before, server.client.info())])
    rows += [[f"bucket, {state}", *fleet(source, f"{minio.url}/a")] for state in ("empty", "warm")]
    for name, url in {"Valkey": f"{server.url}/1", "bucket": f"{minio.url}/b"}.items():
        rows.append([f"{name}, empty, each in its own order", *fleet(source, url, True)])
    title = f"{PROCESSES} processes, {KEYS} results of 100 kB, 0.1 s each"
    table(title, ["with", "bodies run", "time", "their CPU time"], rows)
    table("Valkey's load", ["server", "commands", "received", "sent", "CPU time"], loads)
    print(f"\nAn entry takes {server.client.memory_usage(server.client.randomkey()):,} bytes.")


def load(before, after):
    commands, received, sent = (after[name] - before[name] for name in TRAFFIC)
    cpu = sum(after[name] - before[name] for name in ("used_cpu_sys", "used_cpu_user"))
    return [f"{commands:,}", f"{received / 1e6:.1f} MB", f"{sent / 1e6:.1f} MB", f"{cpu:.2f} s"]


def hits(server, minio):
    """Medians over new processes, which take turns. A remote hit also writes the local file."""
    source = HITS.format(keys=KEYS, size=SIZE, large=LARGE)
    with tempfile.TemporaryDirectory() as warm:
        remotes = {
            "file://": Path(warm).as_uri(),
            "Valkey": f"{server.url}/2",
            "bucket": f"{minio.url}/c",
        }
        run(source, IRCACHE_DIR=warm, IRCACHE_REMOTE=f"{remotes['Valkey']} {remotes['bucket']}")
        samples = {name: [] for name in ("disk", *remotes)}
        for _ in range(1 if QUICK else 7):
            for name, results in samples.items():
                with tempfile.TemporaryDirectory() as empty:
                    place = {"IRCACHE_DIR": empty if name in remotes else warm}
                    output = run(source, **place, IRCACHE_REMOTE=remotes.get(name, "off"))
                misses, *figures = json.loads(output)
                assert not misses
                results.append(figures)
    rows = []
    for name, results in samples.items():
        *times, memory = map(statistics.median, zip(*results, strict=True))
        rows.append([name, *(f"{time * 1e3:.1f} ms" for time in times), f"{memory / 1e6:.0f} MB"])
    table("One hit", ["through", "first, 100 kB", "later, 100 kB", "100 MB", "its memory"], rows)


def main():
    for name in [name for name in os.environ if name.startswith("IRCACHE_")]:
        del os.environ[name]
    with Valkey() as server, Minio() as minio:
        os.environ.update(minio.environment)
        fleets(server, minio)
        hits(server, minio)


if __name__ == "__main__":
    main()
