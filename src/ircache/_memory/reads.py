"""The variables that a body's own code reads, and whether one has been rebound since a miss."""

import dis
import functools
import inspect
import threading
import weakref
from collections.abc import Iterator, Sequence
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

from .._core.arguments import Args, Kwargs
from .._core.contents import attributes_of, items_of, slots_of
from .keys.key import Weak
from .keys.rules import Kind, float_token, rule_for

# It is the value of a variable that is not set.
UNSET = object()
# No variable has this value, so an entry that has it never hits.
_RELEASED = object()
_MAX_WRAPPERS = 8
_SHORT_TUPLE = 64


class Variable(NamedTuple):
    """`owner` is a dict of globals, a cell, a bound method's instance, or None for `self`."""

    owner: Any
    name: str

    def read(self, instance: object) -> object:
        """Its value now. None of the user's code runs. `c/reads.c` has a quicker version."""
        owner = self.owner
        if type(owner) is dict:
            return owner.get(self.name, UNSET)
        try:
            if type(owner) is CellType:
                return owner.cell_contents
            owner = instance if owner is None else owner
            is_class = issubclass(type(owner), type)
            cls: Any = owner if is_class else type(owner)
            bases = map(vars, cls.__mro__)
            found = next((base[self.name] for base in bases if self.name in base), UNSET)
            if type(found) is MemberDescriptorType and not is_class:
                return found.__get__(owner)
            return found if is_class else dict.get(_dict_of(owner), self.name, found)
        except (AttributeError, TypeError, ValueError):  # It is an empty cell or slot.
            return UNSET

    def is_own(self, instance: object) -> bool:
        """Whether it is an attribute that `self` has for itself, and not from its class."""
        return self.owner is None and (
            dict.__contains__(_dict_of(instance), self.name)
            or self.name in dict(slots_of(type(instance)))
            or type(self.read(instance)) is functools.cached_property
        )


class Variables:
    """The globals, closure variables and attributes of `self` that a body reads and never assigns.

    A wrapper that has `__wrapped__` counts as part of the body that it wraps.
    """

    def __init__(self, body: Any, with_cells: bool) -> None:
        found = [each for pair in _functions_in(body) for each in _variables_of(*pair)]
        found = [each for each in found if with_cells or type(each.owner) is not CellType]
        # Those of `self` come last, so that the last one shows whether there are any.
        self.all = tuple(sorted(found, key=lambda variable: variable.owner is None))


class Reads(list[Any]):
    """What the variables held before a body ran. Entries share one for as long as it holds.

    It holds objects weakly where it can. It must hold the others, or their `id` could be reused.
    With `is_keyed`, the key has the attributes of `self`, and each `Variable` stands for its value.
    """

    __slots__ = ("__weakref__", "_held", "_instance", "_variables", "outlasts_modules")

    def __init__(
        self, variables: Sequence[Variable], args: Args, kwargs: Kwargs, is_keyed: bool
    ) -> None:
        instance = _instance(args, kwargs)
        super().__init__(
            variable if is_keyed and variable.is_own(instance) else _weakly(variable.read(instance))
            for variable in variables
        )
        self._variables = variables
        # Whether its entries may stay when a Module is freed.
        self.outlasts_modules = False
        is_needed = variables[-1].owner is None and type(instance).__weakrefoffset__
        self._instance = Weak(instance) if is_needed else None
        self._held = [index for index, value in enumerate(self) if _may_hold_objects(value)]
        if self._held:
            _holding[id(self)] = self

    def rebound(self, args: Args, kwargs: Kwargs) -> str | None:
        """The name of a variable that has been rebound, if one has."""
        instance = _instance(args, kwargs)
        is_other = self._instance is not None and self._instance() is not instance
        for variable, old in zip(self._variables, self):  # noqa: B905 (`strict=` is slow.)
            if old is variable or old is (new := variable.read(instance)) or _is_same(old, new):
                continue
            # The key has taken another instance for this one, which has its own lists and handles.
            if not (is_other and variable.is_own(instance)) or _has_other_data(old, new):
                return variable.name
        return None

    def fill_lazy(self, args: Args, kwargs: Kwargs) -> None:
        """A body that has filled a `cached_property` has read the value that it has now."""
        for index, old in enumerate(self):
            if type(old) is Weak and type(old()) is functools.cached_property:
                self[index] = _weakly(self._variables[index].read(_instance(args, kwargs)))
                if _may_hold_objects(self[index]):
                    self._held.append(index)
                    _holding[id(self)] = self

    def holds_ir(self) -> bool:
        return any(rule_for(type(self[index])).is_ir for index in self._held)

    def release(self, keeps_ir: bool) -> list[tuple[int, int]]:
        """Let go of each object that can be read again, and return its index and `id`.

        Without `keeps_ir` a handle that may be about to dangle is let go for good.
        """
        released = []
        for index in self._held:
            if self.outlasts_modules and not keeps_ir and rule_for(type(self[index])).is_ir:
                self[index] = _RELEASED
            elif self._variables[index].owner is not None or self._instance:
                released.append((index, id(self[index])))
                self[index] = _RELEASED
        return released

    def restore(self, released: list[tuple[int, int]]) -> None:
        """Take back those that their variables still hold."""
        instance = self._instance and self._instance()
        for index, identity in released:
            if id(value := self._variables[index].read(instance)) == identity:
                self[index] = value


_holding: "weakref.WeakValueDictionary[int, Reads]" = weakref.WeakValueDictionary()
_released: list[tuple[weakref.ref[Reads], list[tuple[int, int]]]] = []


def release_values(keeps_ir: bool = True) -> None:
    """Let go of what entries hold only to compare it, such as a list that refers to its builder."""
    for reference in _holding.valuerefs():
        if reads := reference():
            _released.append((reference, reads.release(keeps_ir)))


def restore_values() -> None:
    """Undo `release_values`, but for the variables that have been rebound."""
    while _released:
        reference, released = _released.pop()
        if reads := reference():
            reads.restore(released)


def _instance(args: Args, kwargs: Kwargs) -> object:
    return args[0] if args else kwargs.get("self")


def _dict_of(instance: object) -> dict[str, Any]:
    if issubclass(type(instance), threading.local):  # It has a `__dict__` for each thread.
        found: dict[str, Any] = threading.local.__getattribute__(instance, "__dict__")  # type: ignore[arg-type]
        return found
    return attributes_of(instance)


def _weakly(value: object) -> object:
    is_handle = rule_for(type(value)).kind in (Kind.HANDLE, Kind.WRAPPER)
    return Weak(value) if type(value).__weakrefoffset__ and not is_handle else value


def _may_hold_objects(value: object) -> bool:
    is_ours = type(value) is Weak or type(value) is Variable or value is UNSET
    return not (is_ours or rule_for(type(value)).is_atom)


def _is_plain(value: object) -> bool:
    rule = rule_for(type(value))
    return rule.is_atom or (rule.kind is Kind.HANDLE and not rule.is_ir)


def _is_same(old: Any, new: Any) -> bool:
    """Whether it is the same object, or an equal number, text, type, attribute or short tuple."""
    if type(old) is Weak:
        return new is not None and old() is new
    if old is new or type(old) is not type(new):
        return old is new
    rule = rule_for(type(old))
    if rule.kind is Kind.TUPLE:
        return len(old) == len(new) <= _SHORT_TUPLE and all(map(_is_same, old, new))
    if rule.kind is Kind.FLOAT:
        return float_token(old) == float_token(new)
    return _is_plain(old) and old == new


def _has_other_data(old: Any, new: Any) -> bool:
    """Whether it is another number, text, type or attribute, or a tuple that holds another."""
    if not issubclass(type(new), tuple):
        return _is_plain(new) and not _is_same(old, new)
    olds, news = items_of(old), items_of(new)
    is_alike = type(old) is type(new) and len(olds) == len(news)
    return not is_alike or any(map(_has_other_data, olds, news))


def _functions_in(body: Any, limit: int = _MAX_WRAPPERS) -> Iterator[tuple[FunctionType, Any]]:
    """The body and what it wraps, each with its instance, which is None for a call's own."""
    instance = None
    for left in reversed(range(limit)):
        if body is None:
            return
        if type(body) is MethodType:
            body, instance = body.__func__, body.__self__
        elif type(body) is functools.partial:
            body, instance = body.func, body.args[0] if body.args else instance
        elif type(body) is FunctionType:
            yield body, instance
            body = vars(body).get("__wrapped__")
        else:
            call = inspect.getattr_static(type(body), "__call__", None)
            if type(call) is FunctionType and rule_for(type(body)).is_searched:
                yield from _functions_in(MethodType(call, body), left)
            body = dict.get(attributes_of(body), "__wrapped__")


def _variables_of(function: FunctionType, instance: Any) -> Iterator[Variable]:
    code = function.__code__
    first = code.co_varnames[0] if code.co_argcount else None
    is_in_class = not code.co_qualname.rpartition(".")[0].endswith(">") and "." in code.co_qualname
    read, assigned = _names_in(code, first if first in ("self", "cls") or is_in_class else None)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for kind, name in sorted(read - assigned):
        if kind == "GLOBAL" and type(function.__globals__) is dict:
            yield Variable(function.__globals__, name)
        elif kind == "DEREF" and name in cells:
            yield Variable(cells[name], name)
        elif kind == "ATTR" and type(instance) not in (dict, CellType):
            yield Variable(instance, name)


@functools.lru_cache(256)
def _names_in(code: CodeType, instance: str | None) -> tuple[set[tuple[str, str]], ...]:
    """The kinds and names of what some code, or code nested in it, reads and assigns."""
    read: set[tuple[str, str]] = set()
    assigned: set[tuple[str, str]] = set()
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        action, _, kind = step.opname.replace("METHOD", "ATTR").partition("_")
        if kind == "ATTR" and steps[index - 1].opname == "COPY":
            # Only an assignment such as `self.count += 1` copies the instance first.
            if _loads(steps[index - 2], instance):
                assigned.add((kind, step.argval))
        elif kind in ("GLOBAL", "DEREF") or (kind == "ATTR" and _loads(steps[index - 1], instance)):
            (read if action == "LOAD" else assigned).add((kind, step.argval))
    for inner in code.co_consts:
        if type(inner) is CodeType:
            more = _names_in(inner, instance if instance in inner.co_freevars else None)
            # A local of the inner code is another variable, even if it has the same name.
            own = {("DEREF", name) for name in inner.co_cellvars if name not in inner.co_freevars}
            read, assigned = read | (more[0] - own), assigned | (more[1] - own)
    return read, assigned


def _loads(step: dis.Instruction, name: str | None) -> bool:
    """Whether a step leaves this local on top. Newer Pythons load two locals in one step."""
    is_load = "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF"
    return is_load and (step.argval[-1] if type(step.argval) is tuple else step.argval) == name
