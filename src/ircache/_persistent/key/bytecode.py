"""What a code object does, and what it names, read from its instructions."""

import functools
import hashlib
import inspect
import opcode
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

# A chain is a variable and the attributes that are read from it, such as ("config", "OPT_LEVEL").
Chain = tuple[str, ...]

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
# The low bits of these instructions' arguments are flags.
_FLAG_BITS = {"LOAD_GLOBAL": 1, "LOAD_SUPER_ATTR": 2, "LOAD_ATTR": int(sys.version_info >= (3, 12))}
_NAMED, _CONSTANT = frozenset(opcode.hasname), frozenset(opcode.hasconst)
_VARIABLE = frozenset((*opcode.haslocal, *opcode.hasfree))
# These do nothing. Whether a NOP is there depends on the layout of the source.
_SKIPPED = frozenset(opcode.opmap[name] for name in ("CACHE", "NOP"))


class Import(NamedTuple):
    """One name that an import statement binds."""

    module: str
    level: int
    # It is True for `from a.b import c`, whose chains start at `a.b`. Other chains start at `a`.
    is_from: bool
    # These are the attributes that the code reads. An empty chain stands for the whole module.
    chains: tuple[Chain, ...]


class Names(NamedTuple):
    """What a code object names, with the code that is nested in it."""

    globals: tuple[Chain, ...]
    imports: tuple[Import, ...]
    # These are all its global, attribute and module names.
    words: frozenset[str]
    texts: tuple[str, ...]
    # These are the globals that it assigns or deletes.
    assigned: tuple[str, ...]


class _Step(NamedTuple):
    name: str
    argument: Any
    is_variable: bool = False


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code`, and all the code that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested(constant)


def _once_for_each_code(read: Callable[[CodeType], T]) -> Callable[[CodeType], T]:
    """`functools.cache` would hash the whole code object at each call, and keep it alive."""
    known: dict[int, tuple[T, weakref.ref[CodeType]]] = {}

    @functools.wraps(read)
    def lookup(code: CodeType) -> T:
        key = id(code)
        if key not in known:
            known[key] = read(code), weakref.ref(code, lambda _: known.pop(key, None))
        return known[key][0]

    return lookup


@_once_for_each_code
def instructions_of(code: CodeType) -> tuple[bytes, tuple[object, ...]]:
    """A digest of the instructions, without paths or line numbers, and the constants they load."""
    digest, constants = hashlib.sha256(), []
    for inner in nested(code):
        steps = list(_steps(inner))
        for at, step in enumerate(steps):
            if step.name == "CONSTANT":
                steps[at] = step._replace(argument=None)
                # Since Python 3.13 a class body loads its own line number.
                is_line = steps[at + 1 : at + 2] == [_Step("STORE_NAME", "__firstlineno__")]
                is_code = type(step.argument) is CodeType
                constants.append(None if is_line or is_code else step.argument)
        header = (
            (inner.co_name, inner.co_flags & ~inspect.CO_NESTED, inner.co_exceptiontable),
            (inner.co_argcount, inner.co_posonlyargcount, inner.co_kwonlyargcount),
            (inner.co_varnames, inner.co_cellvars, inner.co_freevars),
        )
        # A docstring is the first constant, and no instruction loads it.
        constants += [first for first in inner.co_consts[:1] if type(first) is str]
        digest.update(ascii((header, list(map(tuple, steps)))).encode())
    return digest.digest(), tuple(constants)


@_once_for_each_code
def names_of(code: CodeType) -> Names:
    chains: list[Chain] = []
    variables: list[Chain] = []
    bound: list[tuple[Import, _Step]] = []
    words: set[str] = set()
    texts: list[str] = []
    assigned: list[str] = []
    for inner in nested(code):
        steps = list(_steps(inner))
        words.update(inner.co_names)
        for constant in inner.co_consts:
            group = constant if type(constant) in (tuple, frozenset) else (constant,)
            texts += [text for text in group if type(text) is str]
        for at, step in enumerate(steps):
            if step.name in _GLOBAL_LOADS:
                chains.append(_chain(steps, at))
            elif step.is_variable and step.name.startswith("LOAD"):
                variables.append(_chain(steps, at))
            elif step.name == "IMPORT_NAME":
                bound += _bindings(steps, at)
            elif step.name in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                assigned.append(step.argument)
    imports = []
    for statement, store in bound:
        # A module that is never read here, or may be read by other means, counts as a whole.
        is_tracked = store.is_variable and words.isdisjoint(("locals", "vars"))
        uses = [chain[1:] for chain in variables if is_tracked and chain[0] == store.argument]
        start = statement.chains[0]
        imports.append(statement._replace(chains=tuple(start + use for use in uses or [()])))
    loaded = tuple(dict.fromkeys(chains))
    return Names(loaded, tuple(imports), frozenset(words), tuple(texts), tuple(assigned))


def forwarded_to(code: CodeType) -> str | None:
    """The name of `f`, if this code uses its arguments only in one call `f(*args, **kwargs)`."""
    flags = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    if code.co_argcount or code.co_kwonlyargcount or code.co_flags & flags != flags:
        return None
    steps = [step for step in _steps(code) if step.name != "PUSH_NULL"]
    names = code.co_varnames[:2]
    match [at for at, step in enumerate(steps) if step.is_variable and step.argument in names]:
        case [at, last] if last == at + 2 and steps[last + 2].name == "CALL_FUNCTION_EX":
            callee = steps[at - 1]
            return callee.argument if callee.name in ("LOAD_DEREF", "LOAD_GLOBAL") else None
    return None


def _steps(code: CodeType) -> Iterator[_Step]:
    """The instructions. `dis` takes ten times as long, which a library's code would make felt."""
    data, high = code.co_code, 0
    variable = code._varname_from_oparg  # type: ignore[attr-defined]
    for number, low in zip(data[::2], data[1::2], strict=True):
        if number in _SKIPPED:
            continue
        name, argument, high = opcode.opname[number], high | low, 0
        if number == opcode.EXTENDED_ARG:
            high = argument << 8
        elif number in _CONSTANT or name == "LOAD_SMALL_INT":
            yield _Step("CONSTANT", code.co_consts[argument] if number in _CONSTANT else argument)
            if name not in ("LOAD_CONST", "LOAD_SMALL_INT"):
                yield _Step(name, None)
        elif number in _NAMED:
            yield _Step(name, code.co_names[argument >> _FLAG_BITS.get(name, 0)])
        elif number not in _VARIABLE:
            yield _Step(name, argument)
        elif name.count("_FAST") == 2:  # It is two instructions, as STORE_FAST_LOAD_FAST is.
            yield _Step(name, variable(argument >> 4), True)
            second = "STORE_FAST" if name.endswith("STORE_FAST") else "LOAD_FAST"
            yield _Step(second, variable(argument & 15), True)
        else:
            yield _Step(name, variable(argument), True)


def _chain(steps: list[_Step], at: int) -> Chain:
    end = at + 1
    while steps[end].name in _ATTRIBUTE_LOADS:
        end += 1
    return tuple(step.argument for step in steps[at:end])


def _bindings(steps: list[_Step], at: int) -> Iterator[tuple[Import, _Step]]:
    """Each name that the import at `at` binds, with the step that stores it."""
    module, level, members = steps[at].argument, steps[at - 2].argument, steps[at - 1].argument
    stores = (step for step in steps[at + 1 :] if step.name.startswith("STORE"))
    if members:
        for member, store in zip(members, stores, strict=False):
            yield Import(module, level, True, ((member,),)), store
    else:
        is_renamed = steps[at + 1].name == "IMPORT_FROM"  # As in `import a.b as c`.
        start = tuple(module.split(".")[1:] if is_renamed else ())
        yield Import(module, level, False, (start,)), next(stores)
