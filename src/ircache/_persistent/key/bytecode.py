"""What a code object does, and what it names, read from its instructions."""

import dis
import functools
import hashlib
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

# A variable and the attributes that are read from it at once, such as ("config", "OPT_LEVEL").
Chain = tuple[str, ...]

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_VARIABLE_OPCODES = frozenset((*dis.haslocal, *dis.hasfree))


class Import(NamedTuple):
    """One name that an import statement binds."""

    module: str
    level: int
    # The name after `from module import`, if the statement has that form.
    member: str | None
    # The attributes that the code reads, counted from the module's top-level package for
    # `import a.b`, and from the module itself for `from a.b import c`.
    uses: tuple[Chain, ...]


class Summary(NamedTuple):
    """A code object and those nested in it, without paths or line numbers."""

    instructions: bytes
    constants: tuple[object, ...]
    globals: tuple[Chain, ...]
    variables: tuple[Chain, ...]
    imports: tuple[Import, ...]
    # Every global, attribute and module name.
    names: frozenset[str]


class _Step(NamedTuple):
    name: str
    argument: Any
    is_variable: bool = False


@functools.lru_cache(maxsize=4096)
def summarize(code: CodeType) -> Summary:
    digest = hashlib.sha256()
    constants: list[object] = []
    global_chains: list[Chain] = []
    variables: list[Chain] = []
    bound: list[tuple[str, int, str | None, Chain, _Step]] = []
    names: set[str] = set()
    for inner in _nested(code):
        steps = list(_steps(inner, constants))
        digest.update(ascii((_header(inner), steps)).encode())
        names.update(inner.co_names)
        for at, step in enumerate(steps):
            if step.name in _GLOBAL_LOADS:
                global_chains.append(_chain(steps, at))
            elif step.is_variable and step.name.startswith("LOAD"):
                variables.append(_chain(steps, at))
            elif step.name == "IMPORT_NAME":
                bound += _bindings(steps, at, constants)
    imports = []
    for module, level, member, path, store in bound:
        # A module that is never read here, or may be read by other means, counts as a whole.
        is_tracked = store.is_variable and names.isdisjoint(("locals", "vars"))
        uses = [chain[1:] for chain in variables if is_tracked and chain[0] == store.argument]
        imports.append(Import(module, level, member, tuple(path + use for use in uses or [()])))
    return Summary(
        digest.digest(),
        tuple(constants),
        tuple(dict.fromkeys(global_chains)),
        tuple(dict.fromkeys(variables)),
        tuple(imports),
        frozenset(names),
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _header(code: CodeType) -> tuple[object, ...]:
    # A docstring is the first constant, and no instruction loads it.
    first = next(iter(code.co_consts), None)
    return (
        (code.co_name, code.co_flags & ~inspect.CO_NESTED, first if type(first) is str else None),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        (code.co_varnames, code.co_cellvars, code.co_freevars, code.co_exceptiontable),
    )


def _steps(code: CodeType, constants: list[object]) -> Iterator[_Step]:
    """The instructions. A constant is added to `constants`, and named by its place there."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for this, following in itertools.zip_longest(instructions, instructions[1:]):
        name, value = this.opname, this.argval
        if following and (following.opname, following.argval) == ("STORE_NAME", "__firstlineno__"):
            continue  # Since Python 3.13 a class body loads its own line number.
        if this.opcode in dis.hasconst or name == "LOAD_SMALL_INT":
            value = value if name == "LOAD_SMALL_INT" else code.co_consts[this.arg or 0]
            constants.append(value.co_name if isinstance(value, CodeType) else value)
            yield _Step(name, len(constants) - 1)
        elif this.opcode in dis.hasname:
            yield _Step(name, value)
        elif this.opcode not in _VARIABLE_OPCODES:
            yield _Step(name, this.arg)
        elif isinstance(value, tuple):  # Two instructions in one, such as STORE_FAST_LOAD_FAST.
            yield _Step(name, value[0], is_variable=True)
            yield _Step(
                "STORE_FAST" if name.endswith("STORE_FAST") else "LOAD_FAST", value[1], True
            )
        else:
            yield _Step(name, value, is_variable=True)


def _chain(steps: list[_Step], at: int) -> Chain:
    end = at + 1
    while steps[end].name in _ATTRIBUTE_LOADS:
        end += 1
    return tuple(step.argument for step in steps[at:end])


def _bindings(
    steps: list[_Step], at: int, constants: list[Any]
) -> Iterator[tuple[str, int, str | None, Chain, _Step]]:
    """For each name that the import at `at` binds: what it is, and the step that stores it."""
    module = steps[at].argument
    level, members = (constants[step.argument] for step in steps[at - 2 : at])
    stores = (step for step in steps[at + 1 :] if step.name.startswith("STORE"))
    if members:
        for member, store in zip(members, stores, strict=False):
            yield module, level, member, (member,), store
    else:
        is_renamed = steps[at + 1].name == "IMPORT_FROM"  # As in `import a.b as c`.
        yield module, level, None, tuple(module.split(".")[1:] if is_renamed else ()), next(stores)
