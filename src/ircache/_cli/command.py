"""Running a command as a child that signals reach as if it had been started alone."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

# These stop this process itself, or tell of its own faults.
_NOT_PASSED = "KILL STOP TSTP TTIN TTOU SEGV BUS FPE ILL"
_SIGNALS = signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _NOT_PASSED.split()}

# A signal to the whole process group, such as Ctrl-C, must not reach the command twice. Nothing in
# a signal says where it was sent, so a third process of the group is asked whether it has it too.
# That process also ends the command if this one is killed.
_WITNESS = """
import os, signal, sys, time
command, folder = int(input()), os.fsdecode(bytes.fromhex(input()))
for number in map(int, sys.stdin):
    time.sleep(0.02)
    print(number in signal.sigpending() and signal.sigwait([number]) > 0, flush=True)
try:
    os.kill(command, signal.SIGKILL)
finally:
    __import__("shutil").rmtree(folder)
"""


def run_command(argv: Sequence[str], variables: Mapping[str, str], folder: str) -> int:
    """Run a command to its end, and return its status, or minus the signal that ended it.

    Signals stay blocked afterwards. If this process is killed, the command and `folder` go too.

    Raises:
        OSError: The command cannot be started.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the status is lost.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    # Its command line does not have "ircache", so a kill by that name does not look like a group's.
    python = [os.path.realpath(sys.executable), "-I", "-S", "-c", _WITNESS]
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(python, bufsize=0, stdin=pipe, stdout=pipe, stderr=nowhere) as witness:
        try:
            command = subprocess.Popen(
                argv,
                env=variables,
                close_fds=False,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
            )
            _tell(witness, f"{command.pid}\n{os.fsencode(folder).hex()}")
            while command.poll() is None:
                number = signal.sigwait(_SIGNALS)
                if number != signal.SIGCHLD and not _has_reached(command, number, witness):
                    with contextlib.suppress(PermissionError):
                        command.send_signal(number)
            return command.returncode
        finally:
            witness.kill()


def _tell(witness: "subprocess.Popen[bytes]", text: str) -> None:
    assert witness.stdin
    if witness.poll() is None:
        with contextlib.suppress(OSError):
            witness.stdin.write(f"{text}\n".encode())


def _has_reached(
    command: "subprocess.Popen[bytes]", number: int, witness: "subprocess.Popen[bytes]"
) -> bool:
    assert witness.stdout
    _tell(witness, str(int(number)))
    return witness.stdout.readline() == b"True\n" and os.getpgid(command.pid) == os.getpgrp()


def die_of(number: int) -> NoReturn:
    """End as the command did, so that a shell stops its loop at Ctrl-C."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # It would replace the command's core file.
    with contextlib.suppress(OSError):  # SIGKILL has no other action.
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    sys.exit(128 + number)
