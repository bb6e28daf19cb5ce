"""What compressing entries would save, and what it would add to a hit.

Give the folders of stores that hold real kernels. With none, it compiles some with IREE.
"""

import statistics
import sys
import tempfile
import zlib
from pathlib import Path

from bench_persistent import compile_with_iree, network
from harness import QUICK, race, table

import ircache
from ircache._persistent.storage.disk import Disk
from ircache._persistent.storage.entry import unpack

CODECS = {"zlib": zlib}
if sys.version_info >= (3, 14):
    from compression import zstd

    CODECS["zstd"] = zstd


def rows(folder):
    """The means over a store's entries. A codec saves time only on a link below the last figure."""
    disk = Disk(folder, max_size=0)
    entries = {entry.name: disk.get(entry.name) for entry in disk.entries()}
    size = statistics.mean(map(len, entries.values()))
    jobs = {"read": lambda: [unpack(name, disk.get(name), None) for name in entries]}
    sizes = {}
    for label, codec in CODECS.items():
        packed = [codec.compress(data) for data in entries.values()]
        sizes[label] = statistics.mean(map(len, packed))
        jobs[label] = lambda codec=codec, packed=packed: [*map(codec.decompress, packed)]
    times = race("job()", {label: {"job": job} for label, job in jobs.items()})
    ms = {label: nanoseconds / 1e6 / len(entries) for label, nanoseconds in times.items()}
    for label, small in sizes.items():
        yield [
            f"{Path(folder).name}, {len(entries)} entries, {label}",
            *(f"{count / 1000:,.0f} kB" for count in (size, small)),
            *(f"{ms[job]:.2f} ms" for job in ("read", label)),
            f"{(size - small) * 8 / ms[label] / 1e6:.1f} Gbit/s",
        ]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        if not (folders := sys.argv[1:]):
            folders = [f"{scratch}/IREE"]
            build = ircache.persistent_cache_ir(compile_with_iree, directory=folders[0])
            for layers in (1,) if QUICK else (1, 6, 12):
                build(network(layers))
        headings = ["", "entry", "compressed", "read and verify", "decompress", "pays below"]
        table("Compression", headings, [row for folder in folders for row in rows(folder)])


if __name__ == "__main__":
    main()
