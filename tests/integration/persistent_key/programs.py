"""Runs each program of `key_programs.py` and `read_programs.py`, and prints what came of it.

In a program, `<a|b>` is one thing before and after an edit, and `# file: NAME` starts another
file. This script calls `build`, or `call` if there is one, in a process and a folder of its own.
"""

import importlib
import json
import os
import re
import sys
import traceback
import warnings
from pathlib import Path

import key_programs
import read_programs

FOLLOWED = key_programs.FOLLOWED | read_programs.FOLLOWED
UNAFFECTED = key_programs.UNAFFECTED | read_programs.UNAFFECTED
REFUSED = key_programs.REFUSED | read_programs.REFUSED
HEADER = """
import abc, argparse, ast, contextlib, contextvars, ctypes, dataclasses, enum, functools, inspect
import io, logging, operator, os, pathlib, random, re, shutil, string, subprocess, sys, tempfile
import threading, typing, ircache
from ircache import persistent_cache_ir as cache
"""


def run(program, folder, is_edited):
    text = re.sub(r"<([^<|\n]*)\|([^>\n]*)>", r"\2" if is_edited else r"\1", program)
    pieces = re.split(r"# file: (.*)\n?", f"# file: program.py{HEADER}{text}")
    for name, source in zip(pieces[1::2], pieces[2::2], strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # Each checkout has its code on other lines.
        is_padded = name.endswith(".py") and "site-packages" not in name and name != "tiles.py"
        (folder / name).write_text("\n" * len(str(folder)) * is_padded + source)
        (folder / name).chmod(0o755)
    os.chdir(folder)
    sys.path[:0] = str(folder), str(folder / "site-packages")
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.simplefilter("ignore", ResourceWarning)
        module = importlib.import_module("program")
        result = getattr(module, "call", module.build)()
    stats = module.build.cache_stats()
    outcome = "miss" if stats.misses else "bypass" if stats.bypasses else "hit"
    return outcome, repr(result), [str(warning.message) for warning in caught]


if __name__ == "__main__":
    # These are imported once, for all the programs.
    exec(f"{HEADER}import ircache._persistent.fetch, ircache._persistent.reads.recording")
    store = os.environ["IRCACHE_DIR"]
    for number, (name, program) in enumerate((FOLLOWED | UNAFFECTED | REFUSED).items()):
        if os.fork() == 0:
            os.environ["IRCACHE_DIR"] = f"{store}/{number}"
            try:
                outcome = run(program, Path.cwd() / str(number), "--edited" in sys.argv)
            except Exception:
                outcome = traceback.format_exc(), "", []
            print(json.dumps([name, outcome]), flush=True)
            os._exit(0)
        os.wait()
