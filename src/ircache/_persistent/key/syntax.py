"""A function's source, which many DSLs compile in place of its bytecode.

Bytecode leaves out dead branches and the annotations of local variables, as in `x: i32 = 0`. And
`inspect.getsource` reads the file as it is now, which may not be what was imported.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import linecache
import tokenize
import weakref
from types import CodeType, FunctionType
from typing import NamedTuple

from .bytecode import nested


class Syntax(NamedTuple):
    """A function's body, without its comments, layout or line numbers."""

    digest: bytes
    local_annotations: tuple[str, ...]


_known: weakref.WeakKeyDictionary[CodeType, tuple[list[str], Syntax | None]]
_known = weakref.WeakKeyDictionary()


def code_of(function: FunctionType) -> CodeType:
    """A function's own code, even if CuTe DSL has put a rewritten one in its place."""
    code: CodeType = vars(function).get("_original_code", function.__code__)
    if code is function.__code__ and vars(function).get("_preprocessed") is True:
        source = "".join(linecache.getlines(code.co_filename, function.__globals__))
        alike = (c for c in _compiled(source, code.co_filename) if c.co_name == code.co_name)
        return min(alike, key=lambda c: abs(c.co_firstlineno - code.co_firstlineno), default=code)
    return code


@functools.lru_cache(maxsize=64)
def _compiled(source: str, path: str) -> list[CodeType]:
    return list(nested(compile(source, path, "exec", dont_inherit=True)))


def syntax_of(function: FunctionType) -> Syntax | None:
    """What `inspect.getsource` would find now. None for a lambda, or if there is no source."""
    code = code_of(function)
    if not code.co_name.isidentifier():
        return None
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    known = _known.get(code)
    if known is None or known[0] is not lines:
        known = _known[code] = lines, _parse(lines[code.co_firstlineno - 1 :])
    return known[1]


def _parse(lines: list[str]) -> Syntax | None:
    try:
        text = "".join(inspect.getblock(lines))
        # Dedenting a method would also change the strings in it.
        tree = ast.parse(f"if True:\n{text}" if text[:1].isspace() else text)
    except (SyntaxError, ValueError, tokenize.TokenError):
        return None
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            digest = hashlib.sha256(ascii([*map(ast.dump, node.body)]).encode()).digest()
            annotated = (each for each in nodes if isinstance(each, ast.AnnAssign))
            return Syntax(digest, tuple(ast.unparse(each.annotation) for each in annotated))
    return None


def file_syntax(path: str) -> str:
    """A digest of a Python file, without its comments, layout or line numbers."""
    with open(path, "rb") as file:
        return _source_syntax(file.read())


@functools.lru_cache(maxsize=64)
def _source_syntax(source: bytes) -> str:
    with contextlib.suppress(SyntaxError, ValueError):
        source = ascii(ast.dump(ast.parse(source))).encode()
    return hashlib.sha256(source).hexdigest()
