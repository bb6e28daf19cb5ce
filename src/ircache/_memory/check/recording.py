"""Noting the ops that a body makes, so that they can be compared and then erased."""

import contextlib
import gc
import graphlib
import sys
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

from ..._ir.binding import Handle, address, ancestors, parent_of, symbol_name
from ..._ir.blocks import ops_before
from ..._ir.scratch import is_private, private_edits
from ..._ir.uses import addresses_in, addresses_of, nested_ops
from ..hooks.building import makes_op
from ..hooks.threads import local


class Recording:
    """The ops that are made in one context while `active()` is open."""

    def __init__(self, ir: Any, context: Handle | None, ip: Handle | None) -> None:
        self.ops: dict[int, Handle] = {}
        # This is False once IR may have been freed. No op is touched after that.
        self.is_valid = True
        self._ir, self._context, self._ip = ir, context, ip

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        recordings = local.thread.recordings
        depth = len(recordings)
        try:
            recordings.append(self)
            yield
        finally:
            del recordings[depth:]

    def run(self, body: Callable[[], Any]) -> Any:
        interceptors = local.thread.interceptors
        depth, before = len(interceptors), self._ops_before_ip()
        last = None if before is None else next(map(address, before), 0)
        del before
        try:
            interceptors.append(self._intercept)
            result = body()
        finally:
            del interceptors[depth:]
        if self.is_valid and last is not None:
            for op in takewhile(lambda op: address(op) != last, self._ops_before_ip() or ()):
                self.ops.setdefault(address(op), op)
        return result

    def _intercept(self, creator: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = creator(*args, **kwargs)
        if self.is_valid and not is_private() and makes_op(creator, args, kwargs):
            op = (args[0] if result is None else result).operation
            if op.context is self._context:
                self.ops[address(op)] = op
        return result

    def _ops_before_ip(self) -> Iterator[Handle] | None:
        """Ops that native code makes are found there."""
        return None if self._ip is None else ops_before(self._ip)

    def give_up(self, context_id: int | None) -> None:
        if context_id in (None, id(self._context)):
            self.is_valid = False
            self.ops.clear()

    def outermost(self) -> list[Handle]:
        """The ops that are inside no other new one."""
        return [
            op
            for op in self.ops.values()
            if not any(address(outer) in self.ops for outer in ancestors(op)[1:])
        ]

    def addresses(self) -> set[int]:
        """Those of the ops, of all that is inside them, and of their Values."""
        return {at for root in self.outermost() for at in addresses_in(self._ir, root)}

    def _used_in(self, root: Handle) -> set[int]:
        ops = nested_ops(self._ir, root)
        return {at for op in ops for at in addresses_of(self._ir, op.operands)}

    def erase(self) -> None:
        """Erase the ops, unless the program still holds one, which would then dangle."""
        if self._is_held():
            gc.collect(1)
        if self._is_held():
            with private_edits():  # A symbol cannot stay, since it is now defined twice.
                for op in self.outermost():
                    if symbol_name(op) is not None and parent_of(op) is not None:
                        op.detach_from_parent()
            return
        order = self._users_first()
        self.ops.clear()
        with private_edits():
            while order:
                order.pop(0).erase()

    def _is_held(self) -> bool:
        # The two references are the dict's and the argument's. A Value holds its op's handle.
        return any(sys.getrefcount(self.ops[key]) > 2 for key in self.ops)

    def _users_first(self) -> list[Handle]:
        roots = self.outermost()
        found = [(addresses_in(self._ir, root), self._used_in(root)) for root in roots]
        definers = {at: index for index, (defined, _) in enumerate(found) for at in defined}
        graph = {
            index: {definers[at] for at in used - defined if at in definers}
            for index, (defined, used) in enumerate(found)
        }
        return [roots[index] for index in graphlib.TopologicalSorter(graph).static_order()][::-1]
