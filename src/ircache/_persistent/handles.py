"""The IR among a call's arguments: private copies of it, and the context that it is in."""

from collections.abc import Callable
from typing import Any

from .._call import Args, Kwargs
from .._mlir import Handle, Role, bindings, classify, private_copy

# The search for modules in tuples, lists and dicts ends at these limits.
_MAX_DEPTH = 8
_MAX_ITEMS = 10_000


def is_module(value: object) -> bool:
    known = classify(type(value))
    return known is not None and known.base is known.binding.ir.Module


def is_copied(argument: object) -> bool:
    """Whether the body gets a private copy of this argument."""
    known = classify(type(argument))
    return known is not None and (known.role is Role.OPERATION or is_module(argument))


def binding_name(module: Handle) -> str:
    """A name for the module's binding that is the same in every process."""
    known = classify(type(module))
    assert known
    return str(known.binding.ir.__name__)


def with_private_copies(args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Copy each module or operation argument, and each module in a tuple, list or dict."""
    return _Replacer(private_copy).arguments(args, kwargs)


def context_for(binding: str, args: Args, kwargs: Kwargs) -> Handle:
    """The context of the call's first module, else of its first other handle, else the current."""
    modules: list[Handle] = []
    _Replacer(modules.append).arguments(args, kwargs)
    for value in (*modules, *args, *kwargs.values()):
        known = classify(type(value))
        if known and known.context_of and known.binding.ir.__name__ == binding:
            return known.context_of(value)
    if binding in bindings and (context := bindings[binding].Context.current) is not None:
        return context
    raise ValueError(
        "persistent_cache_ir has no context to parse the resulting Module into: pass a Module of "
        "its binding, or make the call inside `with Context():`"
    )


class _Replacer:
    """Replaces the IR in arguments, and rebuilds only the containers that hold some.

    An operation in a container is left alone, since nothing says that it is still alive.
    """

    def __init__(self, replace: Callable[[Handle], object]) -> None:
        self._replace = replace
        self._done: dict[int, Any] = {}
        self._items_left = _MAX_ITEMS

    def arguments(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        args = tuple(self._visit(value, 0) for value in args)
        return args, {name: self._visit(value, 0) for name, value in kwargs.items()}

    def _visit(self, value: Any, depth: int) -> Any:
        if id(value) not in self._done:
            cls = type(value)
            if cls is tuple or cls is list or cls is dict:
                self._done[id(value)] = value  # It may hold itself.
                self._done[id(value)] = self._container(value, depth)
            elif is_module(value) if depth else is_copied(value):
                self._done[id(value)] = self._replace(value)
        return self._done.get(id(value), value)

    def _container(self, value: Any, depth: int) -> Any:
        if depth >= _MAX_DEPTH or len(value) > self._items_left:
            return value
        self._items_left -= len(value)
        before = list(value.values() if type(value) is dict else value)
        after = [self._visit(item, depth + 1) for item in before]
        if all(old is new for old, new in zip(before, after, strict=True)):
            return value
        return dict(zip(value, after, strict=True)) if type(value) is dict else type(value)(after)
