"""Whether a handle that may be dead refers to IR in the blocks around an insertion point.

Only its address is compared with those of the live IR. Reading a whole function on each call would
make tracing quadratic, so what was found in a block is kept until the next edit.
"""

from collections.abc import Callable
from itertools import chain, islice, takewhile
from typing import Any

from ..._ir.binding import (
    MODULE_OPS,
    Binding,
    Handle,
    Role,
    address,
    ancestors,
    classify,
    owner_of,
    symbol_name,
)
from ..._ir.blocks import enclosing_blocks
from ..._ir.uses import addresses_of, handle_address
from ..hooks.building import seen_blocks
from ..hooks.threads import local
from .scopes import watched_modules

# New ops are looked for this far from the end of a block before all of it is read again.
_NEAR_END = 16


class _Block:
    """The addresses of a block's operations, and of their results and its arguments."""

    def __init__(self, is_module_body: bool = False) -> None:
        self.is_module_body = is_module_body
        self.ops: set[int] = set()
        self.values: set[int] = set()
        self.symbols: set[int] = set()

    def catch_up(self, ir: Any, block: Handle) -> None:
        self.values |= addresses_of(ir, block.arguments)
        ops = block.operations
        total = len(ops)
        backwards = (ops[index] for index in reversed(range(total)))
        nearest = islice(backwards, total - len(self.ops) + _NEAR_END if self.ops else 0)
        for op in chain(nearest, ops):
            if len(self.ops) == total:
                break
            if address(op) not in self.ops:
                self.values |= addresses_of(ir, op.operation.results)
                self.ops.add(address(op))
                if self.is_module_body and symbol_name(op) is not None:
                    self.symbols.add(address(op))


def _known_blocks(root: Handle) -> dict[int, _Block]:
    # ircache is not told when a detached op is freed, or an op that a check has made.
    return seen_blocks if address(root) in watched_modules and not local.thread.recordings else {}


def symbols_in(binding: Any, module: Handle) -> set[int]:
    """The addresses of a module's symbols."""
    # They are listed under the module's address, apart from what `visible_at` finds in its block.
    found = _known_blocks(ancestors(module)[-1]).setdefault(address(module), _Block(True))
    found.catch_up(binding.ir, module.regions[0].blocks[0])
    return found.symbols


def visible_at(binding: Binding, ip: Handle) -> Callable[[Handle], bool] | None:
    """A test of whether a Value or an op is in the function around `ip`, and may be used there.

    None if the binding has disowned one of the ops around `ip`.
    """
    if not (around := ancestors(owner_of(ip))):
        return None
    depth = len(list(takewhile(lambda op: op.name not in MODULE_OPS, around))) or 1
    known = _known_blocks(around[-1])
    found: list[_Block] = []
    unfinished: set[int] = set()
    try:
        for op in around[:depth]:
            unfinished.update([address(op)], addresses_of(binding.ir, op.results))
        for enclosing in islice(enclosing_blocks(binding, ip), depth):
            for block in enclosing.region.blocks:
                found.append(known.setdefault(hash(block), _Block()))
                found[-1].catch_up(binding.ir, block)
    except RuntimeError:
        return None

    def is_visible(handle: Handle) -> bool:
        at, kind = handle_address(handle), classify(type(handle))
        is_value = kind is not None and kind.role is Role.VALUE
        return at not in unfinished and any(at in (b.values if is_value else b.ops) for b in found)

    return is_visible
