"""Running a script or a module in this process, as `python` would run it."""

import builtins
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import sys
from types import ModuleType, TracebackType


class Program:
    """A script, a folder or zip file with a `__main__.py`, or a module, and its arguments."""

    def __init__(self, argv: list[str], *, is_module: bool) -> None:
        self._target, *self._arguments = argv
        self._is_module = is_module
        self._path = os.path.join(os.getcwd(), self._target)
        self._is_archive = not is_module and pkgutil.get_importer(self._path) is not None

    def enter_search_path(self) -> None:
        """Put the program's folder first on `sys.path`, in place of the command's own."""
        if not sys.flags.safe_path:
            del sys.path[0]
        if self._is_archive:
            folder = self._path
        elif sys.flags.safe_path:
            return
        else:
            folder = (
                os.getcwd() if self._is_module else os.path.dirname(os.path.realpath(self._path))
            )
        sys.path.insert(0, folder)
        _forget_modules_shadowed_by(folder)

    def problem(self) -> str | None:
        """Say why the program cannot run, if that can be known without running any of it."""
        if self._is_module:
            package = self._target.partition(".")[0]
            is_found = package and (package in sys.modules or importlib.util.find_spec(package))
            return None if is_found else f"cannot find the module {self._target}"
        if self._is_archive and not importlib.machinery.PathFinder.find_spec(
            "__main__", [self._path]
        ):
            return f"cannot run {self._target}: it has no __main__.py"
        is_readable = self._is_archive or os.access(self._path, os.R_OK)
        return None if is_readable else f"cannot read the script {self._target}"

    def run(self) -> None:
        """Run the program as `__main__`, which it stays for its threads and exit handlers."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        if sys.version_info < (3, 14):
            main.__annotations__ = {}
        sys.argv = ["-m" if self._is_module else self._target, *self._arguments]
        try:
            if self._is_module or self._is_archive:
                # The interpreter calls this too. The public functions restore `__main__`.
                name = self._target if self._is_module else "__main__"
                vars(runpy)["_run_module_as_main"](name, alter_argv=self._is_module)
            else:
                self._run_script(main)
        except SystemExit:
            raise
        except BaseException:
            _hide_own_frames()
            raise

    def _run_script(self, main: ModuleType) -> None:
        loader: importlib.machinery.SourceFileLoader | importlib.machinery.SourcelessFileLoader
        if self._path.endswith(".pyc"):
            loader = importlib.machinery.SourcelessFileLoader("__main__", self._path)
            code = loader.get_code("__main__")
        else:
            loader = importlib.machinery.SourceFileLoader("__main__", self._path)
            code = compile(loader.get_data(self._path), self._path, "exec")
        assert code is not None
        vars(main).update(__file__=self._path, __cached__=None, __loader__=loader)
        exec(code, vars(main))


def _forget_modules_shadowed_by(folder: str) -> None:
    """Let the program import its own `json.py`, though the command has loaded the library's."""
    for package in {name.partition(".")[0] for name in sys.modules} - {"__main__", "ircache"}:
        loaded = getattr(sys.modules.get(package), "__spec__", None)
        # Built-in and frozen modules have no location, and win under `python` too.
        if loaded is None or not loaded.has_location or package == "encodings":
            continue
        own = importlib.machinery.PathFinder.find_spec(package, [folder])
        if own and own.has_location and own.origin != loaded.origin:
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]


def _hide_own_frames() -> None:
    """Have the interpreter report the exception in flight as if the program had raised it alone."""
    program_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        sys.excepthook = program_hook
        while frames and frames.tb_frame.f_globals is not globals():
            frames = frames.tb_next
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        program_hook(kind, error.with_traceback(frames), frames)

    sys.excepthook = hook
