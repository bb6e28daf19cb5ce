"""Removing the locations from a copy of IR."""

from typing import Any

from .binding import Binding, Handle
from .passes import pass_manager
from .uses import uncast

# CIRCT's modules keep the locations of their ports in these arrays.
_PORT_LOCATIONS = (
    *("arg_locs", "argument_locs", "field_locs", "input_locs", "port_locs", "result_locs"),
    *("argLocs", "resultLocs", "portLocations"),
)


def strip_locations(binding: Binding, root: Handle) -> None:
    """Make every location in `root` unknown. Its context must be the current one."""
    ir = binding.ir
    try:
        passes = pass_manager(binding).parse("any(strip-debuginfo)")
    except ValueError:  # A newer jaxlib lacks the pass, but has setters.
        _set_unknown(ir, root)
    else:
        passes.enable_verifier(False)
        passes.run(root)
    if "circt" in ir.__name__.split("."):
        _strip_ports(ir, root)


def _set_unknown(ir: Any, root: Handle) -> None:
    unknown = ir.Location.unknown()

    def visit(op: Handle) -> Any:
        op.location = unknown
        for region in op.regions:
            for block in region.blocks:
                for argument in uncast(block.arguments):
                    argument.set_location(unknown)
        return ir.WalkResult.ADVANCE

    root.walk(visit)


def _strip_ports(ir: Any, root: Handle) -> None:
    unknown = ir.Location.unknown().attr

    def visit(op: Handle) -> Any:
        attributes = op.attributes
        for name in _PORT_LOCATIONS:
            if name in attributes and str(attributes[name]).startswith("[loc("):
                attributes[name] = ir.ArrayAttr.get([unknown] * len(attributes[name]))
        return ir.WalkResult.ADVANCE

    root.walk(visit)
