"""`ircache run`: run a program, and report on the caches of all its processes."""

import argparse
import contextlib
import importlib.machinery
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile

from .._report.report import Report
from .._report.run import report_of
from .command import die_of, run_command
from .worker import install

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_FLAGS = {
    "--check": "run the body on every hit too, and fail if the results differ",
    "--cute": "put ircache in place of CuTe DSL's own cache",
    "--persistent": "with --cute, also keep compiled kernels for later processes",
    "--skip-tracing": "as --cute --persistent, and a stored kernel is not traced again",
    "--iree": "keep what IREE compiles for later processes",
}
# The flags travel in the environment, so the program's Python must not ignore that.
_HEEDING_VARIABLES = {"-E": [], "-S": [], "-I": ["-s", "-P"]}


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """Add `run` to the commands of `ircache`."""
    parser = commands.add_parser(
        "run",
        usage="ircache run [flags] (script | -m module | -- command) [args ...]",
        allow_abbrev=False,  # A program's own `--c` would be refused as ambiguous.
        help="run a program and report on its caches",
        description="Run a program, print a report of its caches to standard error, and exit with "
        "its status. The flags reach every Python process that it starts.",
    )
    parser.add_argument("--json", metavar="FILE", help="also write the report to FILE, as JSON")
    for flag, text in _FLAGS.items():
        parser.add_argument(flag, action="append_const", const=flag, dest="flags", help=text)
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, help="the script, module or command, and its arguments"
    )
    parser.set_defaults(handler=lambda options: _run(parser, options))


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    has_dashes = options.program[:1] == ["--"]
    argv, flags = options.program[has_dashes:], set(options.flags or ())
    if not argv:
        parser.error("give a script, -m and a module, or -- and a command")
    if "--skip-tracing" in flags:
        flags |= {"--cute", "--persistent"}
    if "--persistent" in flags and not flags & {"--cute", "--iree"}:
        parser.error("--persistent needs --cute")
    json_path = None if options.json is None else os.path.abspath(os.path.expanduser(options.json))
    if json_path and (problem := _check_output(json_path, argv[0])):
        parser.error(f"cannot write --json {options.json}: {problem}")
    is_script = argv[0].endswith(".py") and not shutil.which(argv[0])
    if options.is_module or is_script or not has_dashes:
        if problem := _check_program(argv[0], options.is_module, flags):
            parser.error(problem)
        argv = [*_python(), "-m" if options.is_module else "--", *argv]

    try:
        scratch = tempfile.TemporaryDirectory(prefix="ircache-run-", ignore_cleanup_errors=True)
    except OSError as error:
        parser.error(f"cannot make a temporary folder for the counts: {error}")
    with scratch as folder:
        try:
            status = run_command(argv, _variables(flags, os.path.abspath(folder)), folder)
        except OSError as error:
            print(f"ircache run: cannot run {argv[0]}: {error.strerror}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126
        _show(report_of(folder), json_path)
    return die_of(-status) if status < 0 else status


def _python() -> list[str]:
    """This Python, with the options that it was started with."""
    options = vars(subprocess)["_args_from_interpreter_flags"]()
    return [sys.executable, *(new for old in options for new in _HEEDING_VARIABLES.get(old, [old]))]


def _variables(flags: set[str], folder: str) -> dict[str, str]:
    outer = os.getenv("IRCACHE_RUN_FLAGS", "").split()
    return {
        **os.environ,
        **({"IRCACHE_CHECK": "1"} if "--check" in flags else {}),
        "IRCACHE_RUN_FLAGS": " ".join(sorted({*flags, *outer})),
        "IRCACHE_RUN_COUNTS": folder,
        "IRCACHE_RUN_STARTUP": _STARTUP,
        "PYTHONPATH": os.pathsep.join(filter(None, [_STARTUP, os.getenv("PYTHONPATH")])),
    }


def _check_program(target: str, is_module: bool, flags: set[str]) -> str | None:
    """Say why this Python cannot run a script or a module, if that is known beforehand."""
    for flag in sorted(flags & {"--cute", "--iree"}):
        try:
            install(flag, flags)
        except (ImportError, RuntimeError, ValueError) as error:
            return str(error)
    find_in = importlib.machinery.PathFinder.find_spec
    if is_module:
        name = target.partition(".")[0]
        is_found = name and (find_in(name, [os.getcwd()]) or importlib.util.find_spec(name))
        return None if is_found else f"cannot find the module {target}"
    if os.path.isdir(target) and not find_in("__main__", [target]):
        return f"cannot run {target}: it has no __main__.py"
    if not os.access(target, os.R_OK) and not find_in("__main__", [target]):
        hint = f". To run a command, write: ircache run -- {target}" if shutil.which(target) else ""
        return f"cannot read the script {target}{hint}"
    return None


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


def _show(report: Report, json_path: str | None) -> None:
    text = f"{report}\n"
    if json_path:
        try:
            # /dev/stdout may lead to a file that holds the program's output.
            mode = "a" if os.path.dirname(json_path) in ("/dev", "/dev/fd") else "w"
            with open(json_path, mode, encoding="utf-8") as file:
                file.write(f"{json.dumps(report.to_dict(), indent=2)}\n")
        except OSError as error:  # The program's own status still stands.
            text += f"ircache: cannot write {json_path}: {error.strerror}\n"
    if sys.stderr is not None:
        with (
            contextlib.suppress(OSError),
            open(2, "w", errors="backslashreplace", closefd=False) as stderr,
        ):
            stderr.write(text)
