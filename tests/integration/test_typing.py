"""A type checker sees through the decorators."""

import re

from support import python

SOURCE = """
import datetime, types
from collections.abc import Callable
from typing import Generic, TypeVar, assert_type
import cachetools  # type: ignore
import ircache

@ircache.lru_cache_ir
def bare(n: int) -> str: return ""
@ircache.lru_cache_ir(types, maxsize=8, scope="context")
def with_binding(n: int) -> str: return ""
@ircache.ttl_cache_ir(8, ttl=5, ignore=("n",))
def timed(n: int) -> str: return ""
@ircache.weak_cache_ir(weak="values")
def weak(n: int) -> str: return ""
@ircache.cached_ir(lambda: cachetools.LFUCache(8))
def policy(n: int) -> str: return ""
@ircache.outline
def outlined(n: int) -> str: return ""

class Builder:
    @ircache.lru_cache_ir
    def method(self, n: int) -> str: return ""
    @classmethod
    @ircache.lru_cache_ir()
    def of_class(cls, n: int) -> str: return ""
    @staticmethod
    @ircache.lru_cache_ir()
    def static(n: int) -> str: return ""
    @property
    @ircache.lru_cache_ir()
    def zero(self) -> str: return ""

T = TypeVar("T")
U = TypeVar("U")
@ircache.lru_cache_ir
def same(x: T) -> T: return x
class Box(Generic[U]):
    @ircache.lru_cache_ir
    def wrap(self, x: T) -> list[T]: return [x]
    @ircache.ttl_cache_ir(ttl=datetime.timedelta(1), depends_on=lambda: 1)
    def pair(self, x: T, y: U) -> tuple[T, U]: return x, y
    @classmethod
    @ircache.lru_cache_ir
    def of_class(cls, x: T) -> list[T]: return [x]
    @staticmethod
    @ircache.lru_cache_ir
    def static(x: T) -> list[T]: return [x]
class Child(Builder): pass
class IntBox(Box[int]): pass

assert_type(same(1), int)
assert_type(Box[str]().wrap(1), list[int])
assert_type(IntBox().wrap(""), list[str])
assert_type(IntBox().pair("", 1), tuple[str, int])
assert_type(IntBox.of_class(1), list[int])
assert_type(IntBox.static(1), list[int])
assert_type(IntBox().static(1), list[int])
assert_type(Child().method(1) + Child.of_class(1) + Child().of_class(1) + Child().static(1), str)
callback: Callable[[int], str] = Builder().method
other: Callable[[str], str] = Builder().method  # wrong
IntBox().pair("", "")  # wrong

b = Builder()
assert_type(bare(1) + with_binding(1) + timed(1) + weak(1) + policy(1) + outlined(n=1), str)
assert_type(b.method(1) + Builder.method(b, 1) + b.of_class(1) + Builder.of_class(1), str)
assert_type(b.static(1) + Builder.static(1), str)
assert_type(b.zero, str)
assert_type(bare.cache_info().hits + b.method.cache_stats().size, int)
assert_type(bare.__wrapped__(1), str)

bare("1")  # wrong
with_binding()  # wrong
timed(m=1)  # wrong
weak("1")  # wrong
policy("1")  # wrong
outlined("1")  # wrong
b.method("1")  # wrong
b.method()  # wrong
Builder.of_class("1")  # wrong
b.static("1")  # wrong
bare.cache_info().hit  # wrong
ircache.lru_cache_ir(scope="block")  # wrong
"""


def test_mypy_flags_exactly_the_wrong_lines(tmp_path):
    (tmp_path / "user.py").write_text(SOURCE)
    output = python("-m", "mypy", "user.py", cwd=tmp_path, check=False).stdout
    flagged = {int(line) for line in re.findall(r"user\.py:(\d+): error", output)}
    wrong = {n for n, line in enumerate(SOURCE.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, output
