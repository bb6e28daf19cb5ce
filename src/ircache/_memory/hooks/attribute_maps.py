"""Which operation an `op.attributes` map belongs to. No binding lets the map be asked.

Holding the operation would keep a detached one alive for longer than the program does, so only
its address is noted. That is valid for as long as the map is, since the map holds the operation.
"""

from typing import Any

from ..._ir.binding import Binding, Handle
from .patching import Function, Patcher

_REMEMBERED = 64
# Keyed by the `id` of a map. Each new map overwrites the note of the one whose `id` it took.
_owners: dict[int, tuple[Binding, object]] = {}


def watch_attribute_maps(binding: Binding, patcher: Patcher) -> None:
    def wrap(original: Function) -> Function:
        def attributes(owner: Handle) -> Any:
            found = original(owner)
            if len(_owners) > _REMEMBERED:
                _owners.clear()
            try:
                _owners[id(found)] = binding, owner._CAPIPtr
            except (AttributeError, RuntimeError):  # It is an adaptor, or a disowned operation.
                _owners.pop(id(found), None)
            return found

        return attributes

    for cls in list(vars(binding.ir).values()):
        if isinstance(cls, type) and isinstance(vars(cls).get("attributes"), property):
            patcher.replace_getter(cls, "attributes", wrap)


def owner_of_attributes(attributes: Handle) -> tuple[Binding, Handle] | None:
    """The binding and the operation of a map that is about to be written, if they are known."""
    if (found := _owners.get(id(attributes))) is None:
        return None
    binding, pointer = found
    len(attributes)  # This raises if the binding has disowned the operation.
    return binding, binding.ir.Operation._CAPICreate(pointer).operation
