"""A persistent function that needs no binding, and processes that call it."""

import contextlib
import os
import random
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import ircache

# A shell starts a background job with SIGINT ignored, and its children inherit that.
_PRELUDE = """
import os, signal, sys, threading, time, ircache
from builder import *
signal.signal(signal.SIGINT, signal.default_int_handler)
"""
# A body that forks is stored only if it has `depends_on`.
OPTIONS = {"ignore": ["during"], "depends_on": lambda: None}


def expected(key, size=100):
    return random.Random(key).randbytes(size)


@ircache.persistent_cache_ir(**OPTIONS)
def build(key, size=100, during=None):
    """Call `during` in the body, and return `expected(key, size)`."""
    if during:
        during()
    return expected(key, size)


def fresh(**options):
    """`build` with counts of its own, as another process would have it."""
    return ircache.persistent_cache_ir(build.__wrapped__, **OPTIONS | options)


def storage(cached):
    return cached.cache_stats().storage


def entry_files(store):
    return sorted(Path(store).glob("*/*.ircache"))


def own_files(store):
    """The names of the locks and temporary files."""
    return sorted(path.name for path in Path(store).glob(".ircache/*") if path.suffix != ".memo")


def hold():
    """As `during`: say that the body is running, and stay in it until the test says `go`."""
    print("running", flush=True)
    if sys.stdin.readline().strip() == "raise":
        raise RuntimeError("the body failed")


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Process(subprocess.Popen):
    """Runs source that can use all of this module's names. It ends with its `with` block."""

    def __init__(self, source, prefix=(), **variables):
        path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        super().__init__(
            [*prefix, sys.executable, "-c", _PRELUDE + textwrap.dedent(source)],
            env=os.environ | {"PYTHONPATH": path} | {k: str(v) for k, v in variables.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def line(self):
        return self.stdout.readline().strip()

    def say(self, word="go"):
        print(word, file=self.stdin, flush=True)

    def finish(self):
        """Wait for it to succeed, and return the rest of its output."""
        output, self.errors = self.communicate(timeout=300)
        assert self.returncode == 0, self.errors
        return output.strip()

    def __exit__(self, *exc_info):
        self.kill()
        super().__exit__(*exc_info)


def run(source, **options):
    with Process(source, **options) as process:
        return process.finish()


def together(source, environments):
    """Run the source in one process for each environment, all at once, and return their output."""
    source = f"print(flush=True); input()\n{textwrap.dedent(source)}"
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(Process(source, **env)) for env in environments]
        for process in processes:
            process.line()
        for process in processes:
            process.say()
        return [process.finish() for process in processes]
