"""`ircache run`: run a program, and report on its caches."""

import argparse
import atexit
import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterator

from .._core.switches import check_all_threads
from .._report.report import report
from .program import Program


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """Add `run` to the commands of `ircache`."""
    parser = commands.add_parser(
        "run",
        usage="ircache run [-h] [--json FILE] [--check] [--cute [--persistent]] "
        "(script | -m module) [args ...]",
        allow_abbrev=False,  # A program's own `--c` would be refused as ambiguous.
        help="run a program and report on its caches",
        description="Run a program as python would, print a report of its caches to standard "
        "error, and exit with its status.",
    )
    parser.add_argument("--json", metavar="FILE", help="also write the report to FILE, as JSON")
    for flag, text in (
        ("--check", "run the body on every hit too, and fail if the results differ"),
        ("--cute", "put ircache in place of CuTe DSL's own cache"),
        ("--persistent", "with --cute, also keep compiled kernels for later processes"),
    ):
        parser.add_argument(flag, action="store_true", help=text)
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, help="the script or module, and its arguments"
    )
    parser.set_defaults(handler=lambda options: _run(parser, options))


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    argv = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not argv:
        parser.error("give a script, or -m and a module")
    if options.persistent and not options.cute:
        parser.error("--persistent needs --cute")
    # The path is made absolute, since the program may change directory.
    json_path = None if options.json is None else os.path.abspath(os.path.expanduser(options.json))
    if json_path and (problem := _check_output(json_path, argv[0])):
        parser.error(f"cannot write --json {options.json}: {problem}")
    if options.check:
        check_all_threads()
        os.environ["IRCACHE_CHECK"] = "1"  # This reaches the program's child processes.
    if options.cute:
        from ..integrations import cute

        try:
            cute.install(**({"persistent": True} if options.persistent else {}))
        except (ImportError, RuntimeError, ValueError) as error:
            parser.error(str(error))

    program = Program(argv, is_module=options.is_module)
    program.enter_search_path()
    if problem := program.problem():
        parser.error(problem)
    # Exit handlers run after the program's threads have ended, and the first one runs last.
    atexit.register(_report, json_path, os.getpid())
    program.run()
    return 0


def _check_output(path: str, script: str) -> str | None:
    """Say why `path` cannot be written, without changing a file that is already there."""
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
    elif path.endswith(".py"):  # The script was probably taken for the flag's value.
        return "it is a Python file"
    return None


def _report(json_path: str | None, process: int) -> None:
    if os.getpid() != process:  # This is a child that the program forked.
        return
    result = report()
    text = f"{result}\n"
    with _surviving_closed_pipes():
        # The program's output comes first. Its streams may be closed, or be any object at all.
        for name in ("stdout", "__stdout__", "stderr", "__stderr__"):
            with contextlib.suppress(Exception):
                getattr(sys, name).flush()
        if json_path:
            try:
                # /dev/stdout may lead to a file that holds the program's output.
                mode = "a" if os.path.dirname(json_path) in ("/dev", "/dev/fd") else "w"
                with open(json_path, mode, encoding="utf-8") as file:
                    file.write(f"{json.dumps(result.to_dict(), indent=2)}\n")
            except OSError as error:  # The program's own status still stands.
                text += f"ircache: cannot write {json_path}: {error.strerror}\n"
        if sys.__stderr__ is not None:
            with (
                contextlib.suppress(OSError),
                open(2, "w", errors="backslashreplace", closefd=False) as stderr,
            ):
                stderr.write(text)


@contextlib.contextmanager
def _surviving_closed_pipes() -> Iterator[None]:
    """Make a write to a closed pipe an error, even if the program has made it fatal."""
    if not hasattr(signal, "SIGPIPE"):
        yield
        return
    previous = signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGPIPE, previous or signal.SIG_DFL)
