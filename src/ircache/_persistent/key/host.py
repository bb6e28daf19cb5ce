"""The parts of a key that describe the interpreter and the machine."""

import functools
import os
import sys

# x86, Arm, RISC-V, POWER and IBM Z each have their own names. Clock speeds are left out.
_CPU_FIELDS = (
    *("vendor_id", "cpu family", "model", "flags"),
    *("CPU implementer", "CPU part", "Features"),
    *("isa", "cpu", "features"),
)


def python() -> tuple[object, ...]:
    """What stands for the standard library, and for the meaning of bytecode."""
    build = getattr(sys, "abiflags", "")
    return sys.implementation.name, *sys.version_info, build, sys.flags.optimize


@functools.cache
def system() -> tuple[object, ...]:
    return sys.platform, os.uname().machine, sys.maxsize, sys.byteorder


@functools.cache
def cpu() -> tuple[str, ...]:
    """The CPU's model and features, which decide what `-mcpu=host` compiles to."""
    if not os.path.exists("/proc/cpuinfo"):
        # Where the features cannot be read, no other machine is taken to have the same.
        return (os.uname().nodename,)
    found = []
    with open("/proc/cpuinfo") as file:
        for line in file:
            if not line.strip():  # The first processor's block ends here.
                break
            field, _, value = line.partition(":")
            if field.strip() in _CPU_FIELDS:
                found.append(f"{field.strip()}: {' '.join(sorted(value.split()))}")
    return tuple(found)
