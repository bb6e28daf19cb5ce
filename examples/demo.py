"""Runs stencil.py in three processes: with an empty store, warm, and after one input changes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STENCIL = Path(__file__).with_name("stencil.py")
# This many copies of the stencil take IREE several seconds to compile.
COPIES = sys.argv[1] if sys.argv[1:] else "120"


def run(label, *python_arguments, **variables):
    print(f"{label + ':':<16}", end="", flush=True)
    start = time.perf_counter()
    command = [sys.executable, *python_arguments, STENCIL, COPIES]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    print(f"{time.perf_counter() - start:.1f} s in all. {done.stdout}", end="")
    return done.stderr


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"IRCACHE_DIR": folder, "OPTIMIZE": "1"}
        run("First process")
        report = run("Second process", "-m", "ircache", "run")
        print(f"\nWhat `ircache run` says of the second process:\n\n{report}")
        print("The cached function reads $OPTIMIZE. Now with OPTIMIZE=0 IRCACHE_ON_MISS=explain:\n")
        print(run("Third process", OPTIMIZE="0", IRCACHE_ON_MISS="explain"), end="")


if __name__ == "__main__":
    main()
