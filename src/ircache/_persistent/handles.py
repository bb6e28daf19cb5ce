"""The IR among a call's arguments: private copies of it, and the context that it is in."""

from collections.abc import Iterator
from typing import Any

from .._call import Args, Kwargs
from .._mlir import Handle, HandleClass, Role, bindings, classify, private_copy

# The search for modules in tuples, lists and dicts ends at these limits.
_MAX_DEPTH = 8
_MAX_ITEMS = 10_000


def is_module(value: object) -> bool:
    known = _classify(value)
    return known is not None and known.base is known.binding.ir.Module


def is_copied(argument: object) -> bool:
    """Whether the body gets a private copy of this argument."""
    known = _classify(argument)
    return known is not None and (known.role is Role.OPERATION or is_module(argument))


def binding_name(module: Handle) -> str:
    """A name for the module's binding that is the same in every process."""
    known = _classify(module)
    assert known
    return str(known.binding.ir.__name__)


def context_for(binding: str, args: Args, kwargs: Kwargs) -> Handle:
    """The context of the call's first module, else of its first other handle, else the current."""
    given = [*args, *kwargs.values()]
    for value in (*filter(is_copied, given), *_modules_in(given), *given):
        known = _classify(value)
        if known and known.context_of and known.binding.ir.__name__ == binding:
            return known.context_of(value)
    if binding in bindings and (context := bindings[binding].Context.current) is not None:
        return context
    raise ValueError(
        "persistent_cache_ir has no context to parse the resulting Module into: pass a Module or "
        "a Context of its binding, or make the call inside `with Context():`"
    )


def with_private_copies(args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Copy each module or operation argument, and each module in a tuple, list or dict.

    An operation in a container is left alone, since nothing says that it is still alive.
    """
    given = [*args, *kwargs.values()]
    originals = {id(value): value for value in (*filter(is_copied, given), *_modules_in(given))}
    copies = {number: private_copy(value) for number, value in originals.items()}

    def replace(value: Any, depth: int = 0) -> Any:
        if (
            id(value) not in copies
            and depth < _MAX_DEPTH
            and any(True for _ in _modules_in([value]))
        ):
            if type(value) is dict:
                copies[id(value)] = {name: replace(v, depth + 1) for name, v in value.items()}
            elif type(value) in (tuple, list):
                copies[id(value)] = type(value)(replace(item, depth + 1) for item in value)
        return copies.get(id(value), value)

    if not copies:
        return args, kwargs
    try:
        return tuple(map(replace, args)), {name: replace(v) for name, v in kwargs.items()}
    finally:
        copies.clear()  # `replace` refers to itself, so only the collector would free them.


def _modules_in(values: list[Any]) -> Iterator[Handle]:
    for _ in range(_MAX_DEPTH + 1):
        inner: list[Any] = []
        for value in values:
            if type(value) in (tuple, list, dict):
                if len(inner) + len(value) <= _MAX_ITEMS:
                    inner += value.values() if type(value) is dict else value
            elif is_module(value):
                yield value
        values = inner


def _classify(value: object) -> HandleClass | None:
    return classify(type(value))
