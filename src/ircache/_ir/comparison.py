"""Comparing the IR of a cached result with what its body has just made, by structure."""

import re
from collections import deque
from collections.abc import Callable
from typing import Any

from .._core.differences import Difference
from .binding import Handle, address, ancestors, parent_of, symbol_name
from .uses import blocks_of, handle_address, items, nested_ops, uncast, users_of

_WIDTH = 80


class IRComparison:
    """Compares pairs of handles, and remembers which ones it has found to correspond.

    `new` has the addresses of what the body has made. `served` has those of the results of its own
    cached calls, which may have been made again since. All other IR is compared by identity, and
    is not touched. Neither is a cached handle that fails `is_alive`.
    """

    def __init__(
        self,
        ir: Any,
        new: set[int],
        served: set[int],
        is_alive: Callable[[Handle], bool] | None = None,
    ) -> None:
        self._is_alive = is_alive
        self._ir, self._new, self._served = ir, new, served
        self._seen: set[tuple[int | None, int | None]] = set()
        self._queue: deque[tuple[Handle, Handle, bool]] = deque()
        # The cached handle for the address of each op and Value that the body has made.
        self._olds: dict[int | None, Handle] = {}
        # These hold the addresses of blocks: those that correspond, and those that must.
        self._same_blocks: set[tuple[int, int]] = set()
        self._needed_blocks: dict[tuple[int, int], str] = {}

    def compare(self, old: Handle, new: Handle) -> None:
        """Raise `Difference` unless two Values, or two operations, are made in the same way."""
        if (
            self._is_alive
            and handle_address(old) != handle_address(new)
            and not self._is_alive(old)
        ):
            raise Difference("the cached result now holds IR that is not in the module")
        self._pair(old, new, False, "it")
        while self._queue:
            self._compare_ops(*self._queue.popleft())
        for pair, problem in self._needed_blocks.items():
            if pair[0] != pair[1] and pair not in self._same_blocks:
                raise Difference(problem)

    def compare_with_same_symbol(self, op: Handle) -> None:
        """A body that returns a symbol's name has now defined that symbol a second time."""
        if (name := symbol_name(op)) and parent_of(op) is not None:
            for other in self._ir.InsertionPoint(op).block.operations:
                if address(other) not in self._new and symbol_name(other) == name:
                    return self.compare(other, op)

    def compare_with_other_users(self, root: Handle) -> None:
        """An op that uses part of the result, such as a store, must have a like one that did.

        The user may be inside `root`, as in a loop. All of `root` is then compared.
        """
        if address(root) in self._olds:
            return
        for op in nested_ops(self._ir, root):
            for value in uncast(op.operands):
                if (old := self._olds.get(handle_address(value))) is not None:
                    return self._compare_with_users_of(old, op, root)

    def _compare_with_users_of(self, old_value: Handle, op: Handle, root: Handle) -> None:
        depth = len(ancestors(op)) - len(ancestors(root))
        difference = Difference(f"the body now uses its result in a '{op.name}'")
        for user in users_of(self._ir, old_value):
            around = ancestors(user)[depth:]
            if user.name == op.name and around and address(user) not in self._new:
                trial = IRComparison(self._ir, self._new, self._served)
                trial._seen, trial._same_blocks = set(self._seen), set(self._same_blocks)
                try:
                    return trial.compare(around[0], root)
                except Difference as found:
                    difference = found
        raise difference

    def _pair(self, old: Any, new: Any, is_served: bool, what: str) -> None:
        ir = self._ir
        pair = handle_address(old), handle_address(new)
        if pair[0] == pair[1] or pair in self._seen:
            return
        self._seen.add(pair)
        is_served = is_served or pair[1] in self._served
        if not is_served and pair[1] not in self._new:
            raise Difference(f"{what} is now other IR from outside the body")
        if issubclass(type(new), ir._OperationBase):
            self._olds[pair[1]] = old
            self._queue.append((old.operation, new.operation, is_served))
            return
        if not is_served:
            self._olds[pair[1]] = old
        (old_op, old_place), (new_op, new_place) = self._definition(old), self._definition(new)
        _require_same(what, old_place, new_place)
        self._pair(old_op, new_op, is_served, what)

    def _definition(self, value: Handle) -> tuple[Handle, str]:
        ir = self._ir
        owner = ir.Value.owner.fget(value)
        if isinstance(owner, ir.Block):
            return owner.owner.operation, f"block argument {ir.BlockArgument(value).arg_number}"
        return owner.operation, f"result {ir.OpResult(value).result_number}"

    def _compare_ops(self, old: Handle, new: Handle, is_served: bool) -> None:
        _require_same("an operation", old.name, new.name)
        name = f"'{new.name}'"
        before, after = _attributes(old), _attributes(new)
        for key in before | after:
            if before.get(key) != after.get(key):
                texts = (without_ids(str(each.get(key, "absent"))) for each in (before, after))
                _require_same(f"attribute '{key}' of {name}", *texts)
        _require_same(f"the result types of {name}", *(self._types(o.results) for o in (old, new)))
        for what in ("operands", "successors", "regions"):
            counts = (len(getattr(op, what)) for op in (old, new))
            _require_same(f"the number of {what} of {name}", *counts)
        for index, pair in enumerate(zip(uncast(old.operands), uncast(new.operands), strict=True)):
            self._pair(*pair, is_served, f"operand {index} of {name}")
        for first, second in zip(items(old.successors), items(new.successors), strict=True):
            self._needed_blocks[hash(first), hash(second)] = f"{name} now goes to another block"
        blocks = self._block_of(old), self._block_of(new)
        self._needed_blocks.setdefault(blocks, f"{name} is now built in another block")
        self._compare_blocks(name, blocks_of(old), blocks_of(new), is_served)

    def _compare_blocks(self, name: str, old: list[Any], new: list[Any], is_served: bool) -> None:
        _require_same(f"the number of blocks in {name}", len(old), len(new))
        for blocks in zip(old, new, strict=True):
            self._same_blocks.add((hash(blocks[0]), hash(blocks[1])))
            types = (self._types(block.arguments) for block in blocks)
            _require_same(f"the argument types of a block in {name}", *types)
            before, after = (list(block.operations) for block in blocks)
            _require_same(f"the number of operations in {name}", len(before), len(after))
            for pair in zip(before, after, strict=True):
                self._pair(*pair, is_served, f"an operation in {name}")

    def _block_of(self, op: Handle) -> int:
        return 0 if parent_of(op) is None else hash(self._ir.InsertionPoint(op).block)

    def _types(self, values: Any) -> list[Handle]:
        return [value.type for value in uncast(values)]


def _attributes(op: Handle) -> dict[str, Handle]:
    return {named.name: named.attr for named in items(op.attributes)}


def without_ids(text: str) -> str:
    """Each run of a body makes its own `distinct` attributes, and renumbers its resources."""
    text = re.sub(r"distinct\[\d+\]", "distinct[]", text)
    return re.sub(r"(dense_resource<\w+?)(?:_\d+)?>", r"\1>", text)


def _require_same(what: str, old: object, new: object) -> None:
    if old != new:
        raise Difference(f"{what} is now {_show(new)}, and was {_show(old)}")


def _show(value: object) -> str:
    text = f"({', '.join(map(str, value))})" if isinstance(value, list) else str(value)
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH - 3]}..."
