"""Cached functions with cloudpickle, `unittest.mock` and lazy annotations."""

import pickle
import sys
from unittest import mock

import cloudpickle
import pytest
from support import constant, counts, function, i32, ir, ops, python, script, use

import ircache


@ircache.lru_cache_ir
def importable(n):
    return n


def shipped(obj):
    return pickle.loads(cloudpickle.dumps(obj))


def test_a_local_function_arrives_with_its_options_and_an_empty_cache(module, cache):
    @cache(7, typed=False, ir=ir, ignore=iter(["note"]), hasher="sha256", name="shipped")
    def local(n, note=None):
        return constant(n)

    local.tag = "kept"
    first = local(1)
    copy = shipped(local)
    assert copy is not local and copy.cache_info() == (0, 0, 7, 0)
    assert (copy.tag, copy.__name__, copy.cache_stats().name) == ("kept", "local", "shipped")
    assert copy(1, "a") is copy(True, "b") is not first


def test_a_ttl_arrives():
    def timer():
        return timer.now

    timer.now = 0
    copy, clock = shipped((ircache.ttl_cache_ir(ttl=5, timer=timer)(lambda: [0]), timer))
    first = copy()
    assert copy() is first
    clock.now = 5
    assert copy() is not first


def test_an_outlined_function_arrives(module):
    copy = shipped(ircache.outline(attributes={"test.mark": "unit"})(lambda x: x))
    with function("main", i32()) as (x,):
        use(copy(x), copy(x))
    assert len(ops(module, "func.call")) == 2 and "test.mark" in str(module)


def test_an_importable_function_goes_by_name_unless_its_module_is_registered():
    assert shipped(importable) is importable
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        assert shipped(importable) is not importable
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def test_functions_in_main_reach_another_process(tmp_path):
    (tmp_path / "sender.py").write_text("""if True:
        import pickle, cloudpickle, ircache
        @ircache.lru_cache_ir(maxsize=50)
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        class Table:
            @ircache.weak_cache_ir
            def method(self, n):
                return fib(n)
            @classmethod
            @ircache.lru_cache_ir
            def of_class(cls, n):
                return fib(n)
        assert fib(30) and pickle.loads(pickle.dumps(fib)) is fib
        with open("work", "wb") as file:
            cloudpickle.dump((fib, Table().method, Table), file)
    """)
    python("sender.py", cwd=tmp_path)
    receiver = """
        import pickle
        fib, method, Table = pickle.load(open("work", "rb"))
        print(fib(10), *fib.cache_info(), method(10), Table.of_class(10), fib.cache_info().hits)
    """
    assert script(receiver, cwd=tmp_path) == "55 8 11 50 11 55 55 10"


def test_autospec_checks_arguments(cache):
    class Builder:
        @cache()
        def method(self, n):
            raise AssertionError

        @classmethod
        @cache()
        def of_class(cls, n):
            raise AssertionError

        @staticmethod
        @cache()
        def static(n):
            raise AssertionError

    builder = mock.create_autospec(Builder)()
    plain = mock.create_autospec(cache()(lambda n: n))
    for mocked in (plain, builder.method, builder.of_class, builder.static):
        mocked(1)
        mocked.assert_called_once_with(1)
        with pytest.raises(TypeError, match="too many"):
            mocked(1, 2)
    plain.cache_clear()
    with mock.patch.object(Builder, "method", autospec=True, return_value=3):
        assert Builder().method(1) == 3


def test_autospec_takes_a_method_whose_instance_has_another_name():
    class Builder:
        @ircache.lru_cache_ir
        def method(this, n):
            raise AssertionError

    builder = mock.create_autospec(Builder, instance=True)
    builder.method(1)
    builder.method.assert_called_once_with(1)


def test_an_explicit_dunder_call_is_cached():
    cached = ircache.lru_cache_ir(lambda self: [self])
    assert cached.__call__(self=1) is type(cached).__call__(cached, self=1)
    assert counts(cached) == (1, 1, 0)
