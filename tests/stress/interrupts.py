"""Interrupts a step at each place where Python would run a signal handler, and checks what is left.

Those are the start of a function and the end of a native call, which is where a profiler is called.
"""

import gc
import itertools
import sys
import threading

from support import POLICIES, Thing, building, constant, i32, ir, new_context, region, value_of

import ircache


def is_interrupted(step, when, since=None):
    """Run `step`, and raise at its `when`th place, counted from the start of `since`."""
    places, raised = itertools.count(), []

    def profile(frame, event, arg):
        nonlocal since
        if since is not None:
            since = None if frame.f_code.co_name == since else since
        elif event in ("call", "c_return") and next(places) == when:
            raised.append(True)
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        step()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return bool(raised)


def check_that_edits_are_heard(cached):
    first = cached(1)
    assert cached(1) is first
    first.owner.attributes["value"] = ir.IntegerAttr.get(i32(), 99)
    assert value_of(cached(1)) == 1


def call(cache, context, when):
    cached = cache(1)(constant)
    with building(context):
        found = is_interrupted(lambda: [cached(n) for n in (2, 1, 1)], when)
        check_that_edits_are_heard(cached)
    return found, cached


def edit(cache, context, when):
    cached, wide = cache(on_evict=id)(constant), cache(scope="module")(lambda: Thing)
    with building(context):
        op, _ = cached(1).owner, wide()
        found = is_interrupted(op.erase, when)
        check_that_edits_are_heard(cached)
        before = wide.cache_info().hits
        assert wide() is wide() and wide.cache_info().hits > before
    return found, (cached, wide)


def leave(cache, context, when):
    cached = cache(on_evict=id)(constant)
    with building(context):
        outer, ip = cached(1), ir.InsertionPoint(region())
        ip.__enter__()
        inner = cached(1)
        found = is_interrupted(lambda: ip.__exit__(None, None, None), when, since="left")
        assert cached(1) == outer != inner
        with ip:
            check_that_edits_are_heard(cached)
    return found, cached


def free(cache, context, when):
    cached = cache()(lambda value: Thing)
    with building(context):
        modules = [ir.Module.create()]
        cached(constant(1, ip=ir.InsertionPoint(modules[0].body)))
        assert cached.cache_info().currsize == 1
        found = is_interrupted(modules.clear, when, since="_end_module")
        assert cached.cache_info().currsize == 0
    return found, cached


def sweep(step, cache):
    """The number of places in `step`."""
    context = new_context()
    for when in itertools.count():
        holders = sys.getrefcount(context)
        found, functions = step(cache, context, when)
        gc.collect()
        assert sys.getrefcount(context) == holders, f"the context is kept after place {when}"
        other = threading.Thread(target=ircache.clear_all, daemon=True)
        other.start()
        other.join(30)
        assert not other.is_alive(), f"the lock is still held after place {when}"
        del functions
        if not found:
            return when


if __name__ == "__main__":
    sys.unraisablehook = lambda _: None  # Python ignores an interrupt in a weak reference callback.
    gc.freeze()
    print(min(sweep(globals()[sys.argv[1]], cache) for cache in POLICIES.values()))
