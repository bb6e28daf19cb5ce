"""Each test runs on `functools.lru_cache` too, which shows that the behaviour is its own."""

import copy
import functools
import inspect
import pickle
import threading
import weakref

import pytest
from support import Thing, building

from ircache import lru_cache_ir


@pytest.fixture(params=["functools", "no context", "insertion point"])
def lru(request):
    if request.param == "insertion point":
        with building():
            yield lru_cache_ir
    else:
        yield functools.lru_cache if request.param == "functools" else lru_cache_ir


@lru_cache_ir
def at_top_level(x):
    return x


class AtTopLevel:
    @lru_cache_ir
    def method(self):
        return 1


def test_least_recently_used_goes_first(lru):
    cached = lru(2)(lambda n: [n])
    one, two = cached(1), cached(2)
    cached(1), cached(3)
    assert cached(1) is one and cached(2) is not two
    assert tuple(cached.cache_info()) == (2, 4, 2, 2)
    assert cached.cache_info()._fields == ("hits", "misses", "maxsize", "currsize")


@pytest.mark.parametrize(
    ("maxsize", "info"), [(0, (0, 6, 0, 0)), (-3, (0, 6, 0, 0)), (None, (3, 3, None, 3))]
)
def test_special_sizes(lru, maxsize, info):
    cached = lru(maxsize, True)(abs)
    assert [cached(n) for n in (1, 2, 3, 1, 2, 3)] == [1, 2, 3] * 2
    assert cached.cache_info() == info
    assert cached.cache_parameters() == {"maxsize": info[2], "typed": True}


def test_clear_resets_the_info(lru):
    cached = lru(abs)
    cached(1), cached(1)
    assert cached.cache_clear() is None
    assert cached.cache_info() == (0, 0, 128, 0)


def test_keyword_order_and_spelling_count(lru):
    cached = lru(lambda *args, **kwargs: (args, list(kwargs)))
    assert cached(a=1, b=2) == ((), ["a", "b"])
    assert cached(b=2, a=1) == ((), ["b", "a"])
    assert cached("a", 1) == (("a", 1), [])
    assert cached(a=1) == ((), ["a"])
    assert cached(self=1) == ((), ["self"])


def test_exceptions_pass_through_and_are_not_cached(lru):
    error = KeyError("mine")

    @lru
    def fail(n):
        raise error

    for _ in range(2):
        with pytest.raises(KeyError) as caught:
            fail(1)
        assert caught.value is error and error.__context__ is None
    assert fail.cache_info() == (0, 2, 128, 0)


def test_recursion(lru):
    @lru(None)
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    assert fib(60) == 1548008755920
    assert fib.cache_info() == (58, 61, None, 61)


def test_the_body_may_store_its_own_key(lru):
    inner = []

    @lru(4)
    def once(n):
        if not inner:
            inner.append(None)
            return once(n) + 1
        return n

    assert (once(1), once(1)) == (2, 1)
    assert once.cache_info().currsize == 1


def test_the_body_may_store_a_key_with_the_same_hash(lru):
    cached = lru(lambda n: cached(-2) if n == -1 else n)
    cached(-1)
    assert cached.cache_info().currsize == 2


def test_the_body_may_clear_the_cache(lru):
    cached = lru(lambda n: cached.cache_clear() or [n])
    assert cached(1) is cached(1)


@pytest.mark.parametrize("action", ["call", "clear"])
def test_reentry_from_eq(lru, action):
    class Key:
        def __hash__(self):
            return 1

        def __eq__(self, other):
            cached(0) if action == "call" else cached.cache_clear()
            return True

    cached = lru(2)(lambda key: type(key))
    assert [cached(Key()) for _ in range(5)] == [Key] * 5


def test_reentry_from_hash_and_destructors(lru):
    class Key:
        def __hash__(self):
            return cached(0).n

        def __eq__(self, other):
            return self is other

    class Result:
        n = 3

        def __del__(self):
            if busy:
                busy.pop()
                cached(len(busy))

    busy = list(range(20))
    cached = lru(2)(lambda key: Result())
    assert all(cached(Key()).n == cached(n).n for n in range(30))
    assert cached.cache_info().currsize == 2
    assert not busy


def test_an_argument_is_hashed_once_a_call(lru):
    hashes = []

    class Key:
        def __hash__(self):
            hashes.append(1)
            return 1

        def __eq__(self, other):
            return self is other

    cached, first, second = lru(1)(lambda key, extra: 0), Key(), Key()
    for calls, key in enumerate([first, first, second, first], 1):
        cached(key, frozenset([1]))
        assert len(hashes) == calls


def test_evicted_results_are_released_at_once(lru):
    cached = lru(1)(lambda n: Thing())
    reference = weakref.ref(cached(1))
    cached(2)
    assert reference() is None


@pytest.mark.parametrize("lru", [functools.lru_cache, lru_cache_ir])
def test_threads_run_the_body_outside_any_lock(lru):
    barrier = threading.Barrier(4, timeout=60)
    cached = lru(lambda n: barrier.wait())
    threads = [threading.Thread(target=cached, args=(1,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert cached.cache_info() == (0, 4, 128, 1) and not barrier.broken


def test_looks_like_the_function(lru):
    def original(a: int, *, b="b") -> str:
        """Some words."""

    original.note = 1
    cached = lru(original)
    assert cached.__wrapped__ is original and cached.note == 1
    assert inspect.signature(cached) == inspect.signature(original)
    for name in functools.WRAPPER_ASSIGNMENTS:
        assert getattr(cached, name) == getattr(original, name)
    assert inspect.isroutine(cached) and inspect.getsource(cached) == inspect.getsource(original)
    assert weakref.ref(cached)() is copy.copy(cached) is copy.deepcopy(cached) is cached


def test_a_cache_of_a_cache_has_its_own_info():
    outer = lru_cache_ir(7)(functools.lru_cache(3)(abs))
    assert outer.cache_parameters()["maxsize"] == outer.cache_info().maxsize == 7


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickles_by_name(protocol):
    for function in (at_top_level, AtTopLevel.method):
        assert pickle.loads(pickle.dumps(function, protocol)) is function
