"""Taking the Values out of a nested structure, and putting others in their place.

A template is a `Slot`, a `Node`, a `Given`, or any other object, which stands for itself.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from typing_extensions import override

from ..._core.contents import can_rebuild, defines, length_of, pairs, parts_of, rebuild, state_of
from ..._core.traversal import MAX_DEPTH, MAX_GROWABLE_ITEMS
from ..._ir.binding import Handle, Role, binding_of, is_value_list
from ..._ir.scratch import plain
from ..._ir.uses import handle_address
from ..keys.key import is_log
from ..keys.rules import BY_IDENTITY, Kind, rule_for
from ..scopes.visibility import visible_at


class Slot(NamedTuple):
    """A Value. `wrapper` is its class, if that is a DSL's."""

    type: Handle
    wrapper: Any
    state: tuple[Any, ...]


class Node(NamedTuple):
    """A container, or an object with Values among its attributes."""

    cls: Any
    items: tuple[Any, ...]
    state: tuple[Any, ...]


class Given(NamedTuple):
    """One of the call's own arguments, which a stored result must not keep alive."""

    position: int


class Flattener:
    """Collects Values in `values`.

    It flattens a result if it has `is_older`. A mutable object that is not older than the body
    then becomes a Node even if it has no Values, so that each caller gets its own.
    """

    def __init__(
        self,
        ir: Any,
        *,
        ip: Handle | None = None,
        given: Sequence[object] = (),
        is_older: Callable[[object], bool] | None = None,
    ) -> None:
        self.values: list[Handle] = []
        self.types: list[Handle] = []  # These are still good once the Values are gone.
        self.static: dict[int, object] = {}
        self.is_older = is_older or (lambda obj: False)
        self._ir, self._ip, self._is_result = ir, ip, is_older is not None
        self._given = {id(obj): Given(position) for position, obj in enumerate(given)}
        self._open: set[int] = set()

    def flatten(self, obj: Any, *, is_self: bool = False) -> Any:
        # Any attribute of a builder may be left over from IR that is gone.
        is_builder = is_self and not rule_for(type(obj)).role and not _is_frozen(obj)
        return self._flatten(obj, is_in_object=False, may_be_dead=is_builder)

    def _flatten(self, obj: Any, is_in_object: bool, may_be_dead: bool) -> Any:
        cls = type(obj)
        rule = rule_for(cls)
        if rule.is_ir:
            return obj if may_be_dead and not self._is_visible(obj) else self._handle(obj)
        if id(obj) in self._given:
            return self._given[id(obj)]
        if id(obj) in self._open or len(self._open) >= MAX_DEPTH:
            return obj  # Keying refuses it, and any Value in it counts as captured.
        is_listed = is_in_object and rule.is_growable
        if (
            not _is_transparent(cls)
            or id(obj) in self.static
            or (is_listed and (length_of(obj) > MAX_GROWABLE_ITEMS or is_log(obj, of_values=False)))
            or (is_in_object and self.is_older(obj))
        ):
            return self.static.setdefault(id(obj), obj)

        count, may_be_dead = len(self.values), may_be_dead or is_listed
        self._open.add(id(obj))
        parts = parts_of(obj) if can_rebuild(cls) else ()
        items = tuple(self._flatten(item, is_in_object, may_be_dead) for item in parts)
        node = Node(cls, items, self._attributes(obj, may_be_dead))
        self._open.remove(id(obj))
        if len(self.values) > count or (self._is_result and self._must_copy(obj, node)):
            return node
        return self.static.setdefault(id(obj), obj)

    def _must_copy(self, obj: object, node: Node) -> bool:
        rule = rule_for(type(obj))
        if self.is_older(obj) or not rule.is_container:
            return False
        parts = {type(part) for part in (*node.items, *node.state)}
        is_mutable = rule.is_mutable or (rule.kind in BY_IDENTITY and not _is_frozen(obj))
        return is_mutable or Node in parts or Given in parts

    def _attributes(self, obj: object, may_be_dead: bool) -> tuple[Any, ...]:
        """A `cached_property` is left out, since it can be computed again."""
        lazy_names = rule_for(type(obj)).lazy_names
        state = {name: value for name, value in state_of(obj).items() if name not in lazy_names}
        return tuple(self._flatten(part, True, may_be_dead) for part in pairs(state))

    def _is_visible(self, handle: Handle) -> bool:
        """Whether a handle that may be dead has the address of IR of its kind that is in use."""
        return self._visibility is None or self._visibility(handle)

    @functools.cached_property
    def _visibility(self) -> Callable[[Handle], bool] | None:
        binding = binding_of(self._ir)
        ip = binding and (self._ip or binding.current_ip())
        return visible_at(binding, ip) if binding and ip else None

    def _handle(self, obj: Any) -> Any:
        role = rule_for(type(obj)).role
        if role is Role.VALUE:
            return self._slot(obj)
        if is_value_list(obj):
            return self.flatten(list(obj))
        if role is Role.OPERATION and not self._is_result and len(obj.results) == 1:
            return self.flatten(obj.result)  # The dialects' builders take it so too.
        return obj

    def _slot(self, obj: Any) -> Slot:
        cls, value = type(obj), plain(self._ir, obj)
        self.values.append(value)
        self.types.append(value.type)
        if cls.__module__ == self._ir.__name__:
            return Slot(value.type, None, ())
        if id(obj) in self._open:
            raise TypeError(f"a {cls.__name__} holds itself, so its state cannot be kept")
        self._open.add(id(obj))
        slot = Slot(value.type, cls, self._attributes(obj, False))
        self._open.remove(id(obj))
        return slot


class AddressFlattener(Flattener):
    """Puts each handle's address in its place, and so never touches its IR."""

    @override
    def _is_visible(self, handle: Handle) -> bool:
        return True

    @override
    def _handle(self, obj: Any) -> Any:
        self.values.append(obj)
        if id(obj) in self._open:
            return None
        self._open.add(id(obj))
        state = self._attributes(obj, True)
        self._open.remove(id(obj))
        return handle_address(obj) or id(obj), state


def _is_frozen(obj: object) -> bool:
    parameters = getattr(type(obj), "__dataclass_params__", None)
    return bool(parameters and parameters.frozen) or issubclass(type(obj), tuple)


def _is_transparent(cls: type) -> bool:
    """Whether an instance is only its parts, so that a copy of it will do."""
    rule = rule_for(cls)
    is_record = rule.kind in (Kind.TUPLE, Kind.PARTS, Kind.OWN_EQUALITY, Kind.UNIQUE_RECORD)
    # CuTe DSL's tensors and pointers hash by identity, but say that they stand for Values.
    return not rule.role and (is_record or defines(cls, "__extract_mlir_values__"))


def fill(ir: Any, template: Any, values: Iterator[Handle], given: Sequence[object] = ()) -> Any:
    """Build what `template` describes, around the next of `values`. No `__init__` runs."""

    def fill_all(templates: Sequence[Any]) -> list[Any]:
        return [fill(ir, part, values, given) for part in templates]

    if type(template) is Slot:
        obj = _wrap(ir, template.wrapper, next(values))
    elif type(template) is Node:
        obj = _construct(template.cls, fill_all(template.items))
    else:
        return given[template.position] if type(template) is Given else template
    state = fill_all(template.state)
    for name, value in zip(state[::2], state[1::2], strict=True):
        object.__setattr__(obj, name, value)
    return obj


def _construct(cls: Any, parts: list[Any]) -> Any:
    try:
        return rebuild(cls, parts, {})
    except TypeError:
        raise TypeError(
            f"a {cls.__name__} that holds a Value cannot pass into or out of an outlined "
            f"function, since it has native state that cannot be copied"
        ) from None


def _wrap(ir: Any, wrapper: Any, value: Handle) -> Handle:
    if wrapper is None:
        return value if type(value).__module__ == ir.__name__ else plain(ir, value)
    native = next(base for base in wrapper.__mro__ if base.__module__ == ir.__name__)
    if native is not ir.Value:
        raise TypeError(
            f"a {wrapper.__name__} cannot pass into or out of an outlined function, "
            f"since it is a kind of {native.__name__}; derive it from Value"
        )
    obj = ir.Value.__new__(wrapper)
    ir.Value.__init__(obj, plain(ir, value))
    return obj
