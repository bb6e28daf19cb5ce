"""Cached functions with cloudpickle, `unittest.mock` and lazy annotations."""

import abc
import inspect
import pickle
import sys
import typing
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


def test_an_annotated_method_of_an_abstract_class_arrives():
    class Shape(abc.ABC):  # noqa: B024
        @ircache.lru_cache_ir
        def area(self, side: int) -> int:
            return side * side

    assert shipped(Shape)().area(3) == 9


@pytest.mark.slow
def test_joblib_runs_a_cached_function_in_its_workers(tmp_path):
    (tmp_path / "job.py").write_text("""if True:
        import joblib, ircache
        @ircache.ttl_cache_ir(maxsize=5)
        def square(n):
            return n * n, square.cache_info().maxsize
        square(1)
        print(joblib.Parallel(2)(joblib.delayed(square)(n) for n in (2, 3)), square.cache_info()[1])
    """)
    assert python("job.py", cwd=tmp_path).stdout == "[(4, 5), (9, 5)] 1\n"


@pytest.mark.slow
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


@pytest.mark.skipif(sys.version_info < (3, 14), reason="older Pythons evaluate annotations at once")
@pytest.mark.parametrize("options", [{}, {"ignore": ["loc"]}, {"key": lambda x, loc=None: x}])
@pytest.mark.parametrize("name", ["lru_cache_ir", "ttl_cache_ir", "weak_cache_ir", "outline"])
def test_annotations_are_never_evaluated(module, name, options):
    evaluated = []

    def double(x: evaluated.append("x"), loc: Later = None) -> Later:  # noqa: F821
        return 2 * x

    cached = getattr(ircache, name)(**options)(double)
    with function("main"):
        assert cached(1) == cached(x=1, loc=None) == 2
        assert cached.cache_explain(2).outcome == "miss" and cached.cache_entries()
    mock.create_autospec(cached)(1)
    assert not evaluated


@pytest.mark.skipif(sys.version_info < (3, 14), reason="older Pythons evaluate annotations at once")
def test_a_persistent_cache_takes_annotations_that_name_a_later_class(tmp_path):
    @ircache.persistent_cache_ir(directory=tmp_path, ignore=["loc"])
    def double(x, loc: Later = None) -> Later:  # noqa: F821
        return 2 * x

    assert double(1) == double(x=1, loc="elsewhere") == 2
    assert counts(double) == (1, 1, 0)


def test_annotations_can_be_read_through_a_cache():
    @ircache.lru_cache_ir
    def widen(x: int, /, *, to: "float" = 1.0) -> float:
        return x * to

    assert typing.get_type_hints(widen) == {"x": int, "to": float, "return": float}
    assert inspect.signature(widen) == inspect.signature(widen.__wrapped__)


@pytest.mark.parametrize("name", ircache.__all__)
def test_a_public_object_prints_and_pickles_under_the_packages_name(name):
    obj = getattr(ircache, name)
    assert f"{obj.__module__}.{obj.__qualname__}" == f"ircache.{name}"
    assert pickle.dumps(obj, 0).startswith(f"circache\n{name}\n".encode())
