"""Reads a compiled kernel's binaries without asking CuTe DSL for a dump, which forces a compile."""

from cutlass._mlir import ir

ELF, FATBIN = b"\x7fELF", (0xBA55ED50).to_bytes(4, "little")


def embedded_cubins(module):
    found = []
    for op in module.body.operations:
        value = op.attributes["value"] if "value" in op.attributes else None  # noqa: SIM401
        if isinstance(value, ir.StringAttr) and value.value_bytes.startswith((ELF, FATBIN)):
            found.append(value.value_bytes)
    return found
