"""`ircache run`: run a program, and report on its caches."""

import argparse
import atexit
import importlib.util
import json
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Sequence

from .. import __version__
from .._api import report
from .._base import speedups


def _parser() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    parser = argparse.ArgumentParser(prog="ircache", description="Caches for MLIR DSLs.")
    implementation = "C accelerator" if speedups else "pure Python"
    parser.add_argument(
        "--version", action="version", version=f"ircache {__version__} ({implementation})"
    )
    run = parser.add_subparsers(dest="command", required=True).add_parser(
        "run",
        usage="ircache run [-h] [--json FILE] (script | -m module) [args ...]",
        help="run a program and report on its caches",
        description="Run a program, print a report of its caches to standard error, "
        "and exit with its status.",
    )
    run.add_argument("--json", metavar="FILE", help="also write the report to FILE, as JSON")
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m")
    run.add_argument(
        "program", nargs=argparse.REMAINDER, help="the script or module, and its arguments"
    )
    return parser, run


def main(argv: Sequence[str] | None = None) -> int:
    parser, run = _parser()
    options = parser.parse_args(argv)
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        run.error("give a script, or -m and a module")
    if problem := _prepare(program[0], options.is_module):
        run.error(problem)
    # Absolute, since the program may change directory.
    json_path = None if options.json is None else os.path.abspath(options.json)
    if json_path and (problem := _check_output(json_path, program[0])):
        run.error(f"cannot write --json {options.json}: {problem}")

    # At exit, since Python first waits for the program's threads, whose calls belong in it.
    atexit.register(_report, json_path, os.getpid())
    return _run(program, options.is_module)


def _prepare(target: str, is_module: bool) -> str | None:
    """Set `sys.path` as Python would for this target. Say what is wrong if it cannot run."""
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    if not is_module:
        if os.path.isdir(target) and not os.path.exists(os.path.join(target, "__main__.py")):
            return f"cannot run {target}: it is a directory with no __main__.py"
        return None if os.access(target, os.R_OK) else f"cannot read the script {target}"
    package = target.partition(".")[0]  # Looking any further would run it.
    is_found = package and (package in sys.modules or importlib.util.find_spec(package))
    return None if is_found else f"cannot find the module {target}"


def _check_output(path: str, script: str) -> str | None:
    """Try the path without changing a file that is already there."""
    existed = os.path.lexists(path)
    try:
        with open(path, "a"):
            pass
    except OSError as error:
        return error.strerror
    if not existed:
        os.remove(path)
    elif os.path.exists(script) and os.path.samefile(path, script):
        return "it is the script"
    return None


def _run(program: list[str], is_module: bool) -> int:
    sys.argv = program.copy()
    try:
        if is_module:
            runpy.run_module(program[0], run_name="__main__", alter_sys=True)
        elif pkgutil.get_importer(program[0]):  # A directory or a zip file.
            runpy.run_path(program[0], run_name="__main__")
        else:
            _run_script(os.path.abspath(program[0]))
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _run_script(path: str) -> None:
    """Unlike `runpy`, leave `__main__` in place for the program's threads and exit handlers."""
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec")
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = path
    exec(code, vars(module))


def _report(json_path: str | None, process: int) -> None:
    if os.getpid() != process:  # A child that the program forked.
        return
    result = report()
    if sys.stdout and not sys.stdout.closed:
        sys.stdout.flush()
    print(result, file=sys.__stderr__)
    if json_path:
        try:
            with open(json_path, "w", encoding="utf-8") as file:
                json.dump(result.to_dict(), file, indent=2)
                file.write("\n")
        except OSError as error:  # The program's own status still stands.
            print(f"ircache: cannot write {json_path}: {error.strerror}", file=sys.__stderr__)
