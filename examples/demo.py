"""Runs stencil.py in three processes: with no cache, with an empty one, and then warm."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STENCIL = Path(__file__).with_name("stencil.py")


def run(label, *python_arguments, **variables):
    start = time.perf_counter()
    command = [sys.executable, *python_arguments, STENCIL]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    print(f"{label + ':':<15} {time.perf_counter() - start:.2f} s in all. {done.stdout}", end="")
    return done


def main():
    with tempfile.TemporaryDirectory() as folder:
        run("Caching off", IRCACHE_DISABLE="1")
        run("First process", IRCACHE_DIR=folder)
        warm = run("Second process", "-m", "ircache", "run", IRCACHE_DIR=folder)
    print(f"\nWhat `ircache run` says of the second process:\n\n{warm.stderr}", end="")


if __name__ == "__main__":
    main()
