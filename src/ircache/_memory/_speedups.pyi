"""The C accelerator. Only `accelerator.py` imports it."""

from collections.abc import Callable as _Function
from typing import Any, final

from .._ir.binding import Binding
from . import table
from .keys.rules import Rule

Entry = table.Entry
Table = table.Table

class Callable:
    _cache: Any
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...

@final
class Plan:
    def __new__(
        cls,
        *,
        tag: Rule,
        untyped_tag: Rule | None,
        parts: _Function[[Any], Any],
        hash: _Function[[Any], int],
        equal: _Function[[Any, Any], object],
        context_of: _Function[[Any], Any] | None,
        stored_context: _Function[[Any], Any] | None,
        slot_names: tuple[str, ...] | None,
        kind: int,
        role: int,
        is_record: bool,
        is_special: bool,
        is_searched: bool,
        has_slots: bool,
    ) -> Plan: ...

@final
class Wrapper:
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

def connect(
    *,
    epoch: list[object],
    local: object,
    listeners: list[Any],
    insertion_points: dict[int, Any],
    left: _Function[[Any, Any], None],
    note_place: _Function[[Any], None],
    note_op: _Function[[Any], None],
    unset: object,
    weak_class: type,
    ambient_name: str,
    keyword_tag: Rule,
    state_tag: Rule,
    plan_for: _Function[[type], Plan],
    thread_local_class: type,
    used_blocks: list[Any],
) -> None: ...
def forget_class(class_id: int, /) -> None: ...
def adopt(subclass: type, /) -> None: ...
def attach(
    decorated: object,
    /,
    *,
    function: _Function[..., Any],
    counts: list[memoryview[float]],
    footprint_class: type,
    variables: tuple[tuple[Any, str], ...],
    key: _Function[..., object] | None,
    depends_on: _Function[[], object] | None,
    ignored_names: tuple[str, ...],
    ignored_positions: int,
    ip_position: int,
    maxsize: int,
    long_text: int,
    ttl: float,
    typed: bool,
    can_look_up: bool,
    can_store: bool,
) -> None: ...
def wrap_enter(original: object, binding: Binding, context: type, is_ip: bool, /) -> Wrapper: ...
def wrap_exit(original: object, binding: Binding, context: type, is_ip: bool, /) -> Wrapper: ...
def wrap_creator(original: object, binding: Binding, ip: type, is_init: bool, /) -> Wrapper: ...
