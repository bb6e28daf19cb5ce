"""Writing IR as bytes, reading it back and copying it, without losing any of it.

Bytecode is compact and quick, but it prints each attribute that has no bytecode form alone, as
text. Ids that two such attributes share are then lost, a resource may be dropped, and the
process's printer flags apply. IR that this can happen to is written as generic text instead.
"""

import io
import re
import types

from .binding import Handle, address, ir_of
from .scratch import private_edits
from .uses import defined_in, items, nested_ops

ATTRIBUTE_SECTION = 2
_RESOURCE_SECTION = 5
_PROPERTY_SECTION = 8
_MALLOC_ALIGNMENT = 16
MAGIC = b"ML\xefR"
_IS_ALIGNED = 0x80
# Printer flags elide and respell these constants. They leave a splat alone.
_CONSTANTS = (b"dense<[", b'dense<"', b"sparse<")
_LOSSY = (b"distinct[", b"dense_resource<", b"__elided__", *_CONSTANTS)
_NO_LIMIT = 2**62
# In generic text, an operation's properties follow its operands or its successors.
_PROPERTIES = re.compile(rb"[)\]] <")
# By default a constant is printed in hex if it has more than 100 elements.
_PROBE = f"""
module attributes {{
  ircache.decimal = dense<{list(range(100))}> : tensor<100xi8>,
  ircache.hex = dense<{list(range(101))}> : tensor<101xi8>
}} {{ %0 = builtin.unrealized_conversion_cast to i1 }} loc("probe")"""


def module_to_bytes(module: Handle) -> bytes:
    """All of a Module, locations included. Raises ValueError if it does not verify."""
    require_valid(module.operation)
    data = bytecode(module.operation)
    # MLIR aligns a resource by its address, and bytes from Python are aligned to only so much.
    is_overaligned = _section_header(data, _RESOURCE_SECTION)[2] > _MALLOC_ALIGNMENT
    return generic_text(module.operation) if is_overaligned or is_lossy(data) else data


def module_from_bytes(data: bytes, context: Handle) -> Handle:
    """Parse what `module_to_bytes` gave. Raises ValueError if `context` cannot read it.

    MLIR renames a resource whose name is already taken in `context`.
    """
    ir = ir_of(context)
    try:
        return ir.Module.parse(bytes(data), context)
    except ir.MLIRError as error:
        raise ValueError(f"the module cannot be parsed: {error}") from None


def private_copy(original: Handle) -> Handle:
    """A copy of a Module, or a detached copy of an operation, in the same context.

    Raises ValueError if the IR does not verify, or cannot be copied whole. The copy of an
    operation still uses the Values that the original takes from outside itself.
    """
    ir, op = ir_of(original), original.operation
    require_valid(op)
    with private_edits():
        copy = op.clone(False).operation
        if lost_properties(op, copy):
            return _parsed_copy(original)
        copy_use_order(op, copy)
        if not isinstance(original, ir.Module):
            return copy if isinstance(original, ir.Operation) else copy.opview
        # No binding can make a Module of an existing operation, so the contents move over.
        module = ir.Module.create(op.location)
        for index in range(len(copy.attributes)):
            named = copy.attributes[index]
            module.operation.attributes[named.name] = named.attr
        for child in list(copy.regions[0].blocks[0].operations):
            module.body.append(child)
        return module


def replace_contents(target: Handle, source: Handle) -> None:
    """Make one `builtin.module` a copy of another, as if passes had changed it in place."""
    ir, target, source = ir_of(target), target.operation, source.operation
    block = target.regions[0].blocks[0]
    for op in reversed(list(block.operations)):
        op.operation.erase()
    for op in source.regions[0].blocks[0].operations:
        op.operation.clone(ir.InsertionPoint(block))
    for name in [named.name for named in items(target.attributes)]:
        del target.attributes[name]
    for named in items(source.attributes):
        target.attributes[named.name] = named.attr


def copy_use_order(original: Handle, copy: Handle) -> None:
    """Give the uses of each Value in a clone the original's order, which passes can see."""
    # Bytecode has that order, and takes far less time than the walk below.
    if original.name == "builtin.module" and bytecode(original) == bytecode(copy):
        return
    ir = ir_of(original)
    clones = dict(zip(map(address, nested_ops(ir, original)), nested_ops(ir, copy), strict=True))
    for old, new in zip(defined_in(ir, original), defined_in(ir, copy), strict=True):
        uses = [(address(use.owner), use.operand_number) for use in ir.Value.uses.fget(old)]
        # Setting an operand makes it the first use of its Value.
        for user, index in reversed(uses) if len(uses) > 1 else ():
            if user in clones:
                clones[user].operands[index] = new


def require_valid(op: Handle) -> None:
    """Raise ValueError unless `op` verifies. Cloning or printing it could crash otherwise."""
    if problem := problem_with(op):
        raise ValueError(f"'{op.operation.name}' is not valid IR: {problem}")


def problem_with(op: Handle) -> str | None:
    """What the verifier says is wrong with `op`."""
    try:
        return None if op.operation.verify() else "verification failed"
    except ir_of(op).MLIRError as error:
        return str(error)


def bytecode(op: Handle) -> bytes:
    file = io.BytesIO()
    op.write_bytecode(file)
    return file.getvalue()


def bytecode_within(op: Handle, limit: float) -> bytes | None:
    """As `bytecode`, but None if that is longer than `limit`. No more than that is kept."""
    pieces, size = [], 0

    def write(piece: bytes) -> None:
        nonlocal size
        size += len(piece)
        if size <= limit:
            pieces.append(piece)

    op.write_bytecode(types.SimpleNamespace(write=write))
    return b"".join(pieces) if size <= limit else None


def is_lossy(data: bytes) -> bool:
    """Whether this bytecode may leave out part of its IR, or depend on the printer's flags."""
    attributes = section(data, ATTRIBUTE_SECTION)
    return any(marker in attributes for marker in _LOSSY)


def has_resources(data: bytes) -> bool:
    """Whether the bytes that `module_to_bytes` gave hold a resource's data."""
    if not data.startswith(MAGIC):
        return b"dialect_resources:" in data
    return _section_header(data, _RESOURCE_SECTION)[1] > 0


def generic_text(op: Handle, *, locations: bool = True) -> bytes:
    """The generic form of a valid operation, with nothing elided.

    Raises ValueError if a printer flag that no caller can override would leave something out.
    """
    probe = _print_probe(op)
    if b"unrealized_conversion_cast" not in probe:
        raise _flag_error("--mlir-print-skip-regions")
    if b"#loc" not in probe:
        raise _flag_error("--mlir-print-local-scope")
    return _print(op, locations)


def canonical_text(op: Handle) -> bytes:
    """As `generic_text`, but it also raises if a printer flag would only respell the text."""
    text, probe = generic_text(op), _print_probe(op)
    if b" // unused" in probe:
        raise _flag_error("--mlir-print-value-users")
    has_usual_limit = b"decimal = dense<[" in probe and b'hex = dense<"' in probe
    if not has_usual_limit and any(marker in text for marker in _CONSTANTS):
        raise _flag_error("--mlir-print-elementsattrs-with-hex-if-larger")
    return text


def _flag_error(flag: str) -> ValueError:
    return ValueError(f"this IR has no exact bytecode, and {flag} changes its text")


def _print_probe(like: Handle) -> bytes:
    """A known module's text, which shows the process's printer flags."""
    probe = ir_of(like).Module.parse(_PROBE, like.context)
    return _print(probe.operation, locations=True)


def _print(op: Handle, locations: bool) -> bytes:
    options = {"large_elements_limit": _NO_LIMIT}
    if "large_resource_limit" in op.get_asm.__doc__:
        options["large_resource_limit"] = _NO_LIMIT
    text: bytes = op.get_asm(
        binary=True, print_generic_op_form=True, enable_debug_info=locations, **options
    )
    return text


def lost_properties(original: Handle, copy: Handle) -> bool:
    """Whether cloning dropped the properties of an unregistered operation, as MLIR 19 does."""
    context = original.context
    if not context.allow_unregistered_dialects or not _clone_drops_properties(context):
        return False
    if original.name == "builtin.module":
        before, after = (section(bytecode(op), _PROPERTY_SECTION) for op in (original, copy))
        return len(before) != len(after)
    # Bytecode cannot be written for an operation that uses Values from outside itself.
    before, after = (
        op.get_asm(binary=True, print_generic_op_form=True, use_local_scope=True)
        for op in (original, copy)
    )
    return len(_PROPERTIES.findall(before)) != len(_PROPERTIES.findall(after))


_drops_properties: dict[type, bool] = {}


def _clone_drops_properties(context: Handle) -> bool:
    if type(context) not in _drops_properties:
        probe = ir_of(context).Operation.parse(
            '"ircache.probe"() <{kept}> : () -> ()', context=context
        )
        _drops_properties[type(context)] = "kept" not in str(probe.operation.clone(False))
    return _drops_properties[type(context)]


def _parsed_copy(original: Handle) -> Handle:
    ir, context = ir_of(original), original.context
    if isinstance(original, ir.Module):
        return module_from_bytes(module_to_bytes(original), context)
    op = original.operation
    text = op.get_asm(print_generic_op_form=True, enable_debug_info=True, use_local_scope=True)
    try:
        copy = ir.Operation.parse(text, context=context)
    except ir.MLIRError:
        raise ValueError(f"this binding cannot copy the properties in '{op.name}'") from None
    return copy.operation if isinstance(original, ir.Operation) else copy


def section(data: bytes, wanted: int) -> bytes:
    start, size, _ = _section_header(data, wanted)
    return data[start : start + size]


def _section_header(data: bytes, wanted: int) -> tuple[int, int, int]:
    """A section's start, size and alignment. See https://mlir.llvm.org/docs/BytecodeFormat."""
    _, at = read_number(data, len(MAGIC))
    at = data.index(b"\0", at) + 1  # The producer's name ends here.
    while at < len(data):
        header, alignment = data[at], 1
        size, at = read_number(data, at + 1)
        if header & _IS_ALIGNED:
            alignment, at = read_number(data, at)
            at += -at % alignment
        if header & ~_IS_ALIGNED == wanted:
            return at, size, alignment
        at += size
    return 0, 0, 1


def read_number(data: bytes, at: int) -> tuple[int, int]:
    """A variable-width integer, and where it ends. Its trailing zeros give its width."""
    if not data[at]:
        return int.from_bytes(data[at + 1 : at + 9], "little"), at + 9
    width = (data[at] & -data[at]).bit_length()
    return int.from_bytes(data[at : at + width], "little") >> width, at + width
