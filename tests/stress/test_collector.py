"""The collector runs at any allocation, on any thread, whatever locks that thread holds."""

import gc
import weakref

import cachetools
import pytest
from support import building, constant, counts, i32, ir, new_context, script, value_of

from ircache import cached_ir, lru_cache_ir

# Leaves a thread that will collect while it holds the import lock.
IMPORTING = """
    import faulthandler, gc, importlib.util, os, sys, threading, time, ircache
    from support import building, ir, region
    inside = threading.Event()
    class Finder:
        def find_spec(self, name, *rest):
            if name == "nowhere":
                inside.set()
                time.sleep(0.3)
                gc.collect()
    def start_importing():
        faulthandler.dump_traceback_later(30, exit=True)
        sys.meta_path.insert(0, Finder())
        threading.Thread(target=importlib.util.find_spec, args=("nowhere",)).start()
        inside.wait()
"""


def dropped_builder(cache, on_drop):
    """A builder in a cycle with its own cached method, which `on_drop` is then given."""

    class Builder:
        def constant(self, value):
            return constant(value)

        def __del__(self):
            on_drop(self.cached)

    builder = Builder()
    builder.cached = cache()(builder.constant)
    return builder


def after_an_edit(cached):
    cached(1).owner.attributes["value"] = ir.IntegerAttr.get(i32(), 99)
    return value_of(cached(1))


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_destructor_may_call_a_function_that_is_garbage(module, cache, is_warm):
    seen = []
    builder = dropped_builder(cache, lambda cached: seen.append(after_an_edit(cached)))
    if is_warm:
        builder.cached(1)
    del builder
    gc.collect()
    assert seen == [1]


def test_and_is_told_that_it_would_miss(module, cache):
    seen = []

    class Early:  # Older than the function, so its destructor runs before the function's.
        def __del__(self):
            self.value.owner.erase()
            seen.append(self.cached.cache_explain(1).outcome)

    early = Early()
    early.cycle, early.cached = early, cache()(constant)
    early.value = early.cached(1)
    assert early.cached.cache_explain(1).outcome == "hit"
    del early
    gc.collect()
    assert seen == ["miss"]


def test_an_edit_during_a_change_is_known_to_that_changes_listeners(module):
    cached, seen, armed = lru_cache_ir(constant), [], []

    class Editing(cachetools.LRUCache):  # It runs under the lock, as a destructor may.
        def __setitem__(self, key, value):
            super().__setitem__(key, value)
            for op in armed:
                op.attributes["value"] = ir.IntegerAttr.get(i32(), 99)

    def on_evict(event):
        if event.cause == "size":
            seen.append(value_of(cached(1)))

    small = cached_ir(lambda: Editing(1), on_evict=on_evict)(abs)
    small(1)
    armed.append(cached(1).owner)
    assert cached.cache_info().currsize == 1
    small(2)
    assert seen == [1]


def test_a_destructor_may_run_at_any_step_of_taking_the_lock():
    """Without a GIL, a thread frees at any step the objects that other threads have released."""
    program = """
        import faulthandler, sys, ircache
        from support import building, constant, counts
        faulthandler.dump_traceback_later(30, exit=True)
        steps = set()
        def drop_a_function(frame, event, arg):
            if frame.f_code.co_filename.endswith("lock.py"):
                if (step := (frame.f_lineno, frame.f_lasti)) not in steps:
                    steps.add(step)
                    assert ircache.lru_cache_ir(abs)(-1) == 1
                return drop_a_function
        cached = ircache.lru_cache_ir(constant)
        sys.settrace(drop_a_function)
        with building():
            assert cached(1) is cached(1)
        sys.settrace(None)
        print(len(steps) > 10, counts(cached), cached.cache_info().currsize)
    """
    assert script(program) == "True (1, 1, 0) 0"


def test_a_collection_may_start_in_a_threads_first_call():
    source = """
        import gc, sys, threading, ircache
        from support import building, constant, ir
        sys.unraisablehook = print
        cached, other = ircache.lru_cache_ir(lambda value: 0), ircache.ttl_cache_ir(abs)
        class Builder:
            def __del__(self):
                other(1)
        def collect_soon(allocations, first_call):
            gc.set_threshold(gc.get_count()[0] + allocations)
            gc.enable()
            first_call()
        gc.freeze()
        for first_call in (other.cache_clear, lambda: other(2)):
            for allocations in range(1, 30):
                with building():
                    gc.disable()
                    builder = Builder()
                    builder.cycle, builder.module = builder, ir.Module.create()
                    cached(constant(1, ip=ir.InsertionPoint(builder.module.body)))
                    assert cached.cache_info().currsize == 1
                    del builder
                    thread = threading.Thread(target=collect_soon, args=(allocations, first_call))
                    thread.start()
                    thread.join()
                    gc.collect()
                    assert cached.cache_info().currsize == 0
    """
    assert script(source) == ""


def test_a_revived_function_serves_and_keeps_nothing(cache):
    revived = []
    dropped_builder(cache, revived.append)
    gc.collect()
    context = new_context()
    with building(context):
        assert after_an_edit(revived[0]) == 1
    assert counts(revived[0]) == (0, 2, 0) and revived[0].cache_info().currsize == 0
    reference = weakref.ref(context)
    del context
    gc.collect()
    assert reference() is None


def test_a_first_call_may_come_at_exit():
    source = """
        import ircache
        cached = ircache.lru_cache_ir(lambda n: -n)
        class Late:
            def __del__(self):
                print(cached(-3))
        late = Late()
    """
    assert script(source) == "3"


def test_a_collection_inside_an_import_does_not_deadlock_a_fork():
    source = """
    start_importing()
    if (child := os.fork()) == 0:
        os._exit(ircache.ttl_cache_ir(abs)(-7))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert script(IMPORTING + source) == "7"


def test_nor_a_call_for_which_the_binding_imports_a_dialect():
    source = """
    with building(), ir.InsertionPoint(region("unheard.of")):
        start_importing()
        print(ircache.lru_cache_ir(scope="module")(abs)(-7))
    """
    assert script(IMPORTING + source) == "7"


def test_a_fork_waits_for_no_policy_and_the_child_caches():
    source = """
        import cachetools, os, threading, ircache
        inside, forked = threading.Event(), threading.Event()
        def size(result):
            inside.set()
            return result != 1 or forked.wait()
        cached = ircache.cached_ir(lambda: cachetools.LRUCache(9, getsizeof=size))(abs)
        threading.Thread(target=cached, args=(1,)).start()
        inside.wait()
        if (child := os.fork()) == 0:
            os._exit(sum(map(cached, [2] * 3)) + 10 * cached.cache_info().currsize)
        forked.set()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert script(source) == "16"


def test_a_child_caches_in_a_context_that_another_thread_was_editing():
    source = """
        import os, threading, ircache
        from support import building, constant
        inside, done = threading.Event(), threading.Event()
        def wait(event):
            inside.set()
            done.wait()
        cached = ircache.lru_cache_ir(constant)
        with building() as module:
            slow = ircache.lru_cache_ir(on_evict=wait)(abs)
            slow(1)
            threading.Thread(target=ircache.invalidate, args=(module.context,)).start()
            inside.wait()
            if (child := os.fork()) == 0:
                os._exit(7 * (cached(1) is cached(1)))
            done.set()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert script(source) == "7"


def test_a_child_may_collect_before_the_lock_is_renewed():
    source = """
        import gc, os, signal, threading, time
        def let_another_thread_in():
            threading.Thread(target=cached.cache_clear).start()
            time.sleep(0.2)
        def collect():
            signal.alarm(30)
            gc.collect()
        os.register_at_fork(before=let_another_thread_in, after_in_child=collect)
        import ircache
        cached = ircache.ttl_cache_ir(abs)
        if (child := os.fork()) == 0:
            os._exit(cached(-7))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert script(source) == "7"
