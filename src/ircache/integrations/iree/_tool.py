"""Stores what `iree-compile` makes for `compile_str` and `compile_file`."""

import contextlib
import functools
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.arguments import Args, Kwargs
from ..._core.function import decorate
from ..._core.records import Bypass, BypassReason
from ..._persistent.cache import PersistentCache, Run, Step
from ..._persistent.key.parts import Part, Unkeyable
from ..._persistent.reads import tracing
from ..._persistent.storage.memo import DiskMemo
from . import _inputs

_BINARIES = "iree.compiler.tools.binaries"
_OUTPUT = "-o="


def patch(core: Any, is_late: bool) -> None:
    """Both functions look up `invoke_immediate` when called, so their copies are covered too."""
    stock = core.invoke_immediate
    compile = decorate(_Binaries, _inputs.options("iree.compiler.compile"), _compile)

    @functools.wraps(stock)
    def invoke_immediate(command_line: Sequence[Any], **kwargs: Any) -> Any:
        run_stock = functools.partial(stock, command_line, **kwargs)
        if len(command_line) <= 2:  # This only asks for the list of targets.
            return run_stock()
        return compile(_Command(command_line, kwargs.get("immediate_input"), run_stock))

    core.invoke_immediate = invoke_immediate


class _Command:
    """One command line, with the file for the result set apart."""

    def __init__(self, line: Sequence[Any], stdin: Any, run_stock: Callable[[], bytes]) -> None:
        self.line, self.stdin, self.run_stock = list(map(os.fsdecode, line)), stdin, run_stock
        self.tool, self.source, *self.flags = self.line
        outputs = [flag for flag in self.flags if flag.startswith(_OUTPUT)]
        self.output = outputs[0].removeprefix(_OUTPUT) if len(outputs) == 1 else ""
        self.has_file = self.output not in ("", "-")
        if self.output:
            self.flags.remove(outputs[0])

    def bypass(self) -> Bypass | None:
        if not self.tool.startswith(_inputs.package_folder() + os.sep):
            return Bypass(BypassReason.UNKEYABLE, f"{self.tool} is not from IREE's package.")
        try:
            return _inputs.Flags(_inputs.expand(self.flags)).bypass()
        except (OSError, ValueError) as error:
            return Bypass(BypassReason.UNKEYABLE, f"{error}.")

    def read_source(self) -> bytes:
        if self.stdin is not None:
            return bytes(self.stdin)
        if self.source == "-" or not os.path.isfile(self.source):
            raise ValueError(f"the input {self.source} is no regular file")
        with open(self.source, "rb") as file:
            return file.read()


def _compile(command: _Command) -> tuple[bytes, bytes]:
    """Return the result and what the compiler wrote to stderr, and leave no file."""
    line = [command.tool, command.source, *command.flags]
    with tempfile.TemporaryDirectory() as folder:
        output = os.path.join(folder, "output")
        line += [_OUTPUT + output] if command.has_file else []
        process = subprocess.run(line, input=command.stdin, capture_output=True)
        if process.returncode:
            process.args = command.line
            raise sys.modules[_BINARIES].CompilerToolError(process)
        if not os.path.exists(output):
            return process.stdout, process.stderr
        with open(output, "rb") as file:
            return file.read(), process.stderr


class _Binaries(PersistentCache):
    def call(self, args: Args, kwargs: Kwargs) -> Any:
        (command,) = args
        if bypass := command.bypass():
            return _inputs.skip(self, bypass, command.run_stock)
        binaries, has_file = sys.modules[_BINARIES], command.has_file
        for recording in tracing.thread.recordings if has_file else ():
            recording.files.may_name(command.output, is_argument=True)
        try:
            result, errors = super().call(args, kwargs)
        except binaries.CompilerToolError:
            if has_file and os.path.isfile(command.output):
                with contextlib.suppress(OSError):
                    os.remove(command.output)  # The compiler leaves no earlier result either.
            raise
        if has_file:
            try:
                with open(command.output, "wb") as file:
                    file.write(result)
            except OSError:
                return command.run_stock()  # It fails at once, with the error that callers expect.
        binaries._write_binary_stderr(sys.stderr, errors)
        return b"" if has_file else result

    def step(self, args: Args, kwargs: Kwargs) -> Step[Any]:
        (command,) = args

        def parts() -> list[Part]:
            try:
                flags, source = _inputs.Flags(_inputs.expand(command.flags)), command.read_source()
                others = flags.parts(_inputs.texts_of(source), DiskMemo(self.options.settings()))
            except (OSError, ValueError) as error:
                raise Unkeyable(f"{error}.") from None
            return [
                Part("the IR", hashlib.sha256(source).hexdigest()),
                Part("the path of the IR", command.source),  # The binary's locations have it.
                Part("whether the result goes to a file", command.has_file),
                *others,
            ]

        def make(run: Run) -> tuple[Any, list[bytes] | Bypass]:
            result, errors = run(lambda: _compile(command))
            return (result, errors), [len(errors).to_bytes(8), errors, result]

        def load(payload: Sequence[bytes | memoryview]) -> tuple[bytes, bytes]:
            (data,) = payload
            end = 8 + int.from_bytes(data[:8])
            return bytes(data[end:]), bytes(data[8:end])

        return Step(parts, make, load)
