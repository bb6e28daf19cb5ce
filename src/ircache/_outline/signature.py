"""A call's arguments, with the Values taken out."""

from typing import Any, NamedTuple

from .._call import Args, Call, Kwargs
from .._keys import Arguments
from .._mlir import Handle
from .templates import Flattener


class Inside:
    """Stands for an `ip=` argument, which the body gets as an insertion point inside the callee."""


class Signature(NamedTuple):
    """`args` and `kwargs` hold templates."""

    ir: Any
    args: Args
    kwargs: Kwargs
    values: list[Handle]
    types: list[Handle]

    def keyed(self, arguments: Arguments) -> tuple[Args, Kwargs]:
        split = arguments.split(self.args, self.kwargs)
        return split.args, {name: arg for name, arg in split.kwargs.items() if arg is not Inside}


def flatten_call(ir: Any, arguments: Arguments, call: Call) -> Signature:
    flattener, ip = Flattener(ir, ip=call.split.ip), call.split.ip

    def flatten(arg: Any, is_ignored: bool, is_self: bool = False) -> Any:
        if ip is not None and arg is ip:
            return Inside
        return arg if is_ignored else flattener.flatten(arg, is_self=is_self)

    args = tuple(
        flatten(arg, index in arguments.ignored_positions, index == 0 and arguments.is_method)
        for index, arg in enumerate(call.args)
    )
    kwargs = {
        name: flatten(arg, name in arguments.ignored_names) for name, arg in call.kwargs.items()
    }
    return Signature(ir, args, kwargs, flattener.values, flattener.types)
