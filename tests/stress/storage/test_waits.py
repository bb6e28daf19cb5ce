"""A caller waits for another that works, and for no other, in a folder and through a server."""

import contextlib
import textwrap

import pytest
from builder import Process, fresh, own_files, run
from servers import Valkey

# A holder is idle after 1.5 s, in place of 30. No test may take longer than its alarm.
QUICK = """
from ircache._persistent.storage import activity, renewal
activity.IDLE_SECONDS, renewal.LEASE_SECONDS = 1.5, 1.2
signal.alarm(60)
"""
COUNTS = "print(build.cache_stats().storage.waits, build.cache_info().hits)"
WAIT = f"{QUICK}assert build(1) == expected(1); {COUNTS}"
GAVE_UP = "ircache stopped waiting"


@pytest.fixture(scope="module")
def server():
    with Valkey() as server:
        yield server


@pytest.fixture(params=["folder", "server"])
def place(request, tmp_path_factory):
    """Gives the variables of one more process, which shares a folder or only a server."""
    if request.param == "folder":
        return dict
    server = request.getfixturevalue("server")
    server.client.flushall()
    return lambda: {"IRCACHE_REMOTE": server.url, "IRCACHE_DIR": tmp_path_factory.mktemp("machine")}


def working(source):
    """A program whose body calls the `work` that the source defines."""
    return f"""{QUICK}{textwrap.dedent(source)}
build(1, during=lambda: (print(flush=True), work()))
{COUNTS}"""


@contextlib.contextmanager
def holding(source, **variables):
    with Process(working(source), **variables) as holder:
        holder.line()
        yield holder


def wait(source=WAIT, **variables):
    """The waits, the hits and the warnings of one more caller."""
    with Process(source, **variables) as waiter:
        return *map(int, waiter.finish().split()), waiter.errors


def quick(source, **variables):
    return run(QUICK + textwrap.dedent(source), **variables)


STUCK = {
    "suspended": "work = lambda: os.kill(os.getpid(), signal.SIGSTOP)",
    "at a breakpoint": "work = breakpoint",
}


@pytest.mark.parametrize("source", STUCK.values(), ids=STUCK)
def test_a_waiter_gives_up_on_a_holder_that_is(source, place):
    with holding(source, **place()):
        waits, hits, errors = wait(**place())
        assert hits == 0 and errors.count(GAVE_UP) == waits
        assert wait(**place()) == (0, 1, "")


def test_a_waiter_takes_over_from_a_killed_holder_and_says_so(server, tmp_path):
    server.client.flushall()
    variables = {"IRCACHE_REMOTE": server.url}
    with Process(f"input(){WAIT}", IRCACHE_DIR=tmp_path, **variables) as waiter:
        with holding("renewal.LEASE_SECONDS = 4; work = input", **variables):
            waiter.say()
        assert waiter.finish() == "1 0" and waiter.errors.count("its lease has run out") == 1


WORKING = {
    # The pattern backtracks in native code, which lets only a signal handler run.
    "that keeps the GIL": """
        import contextlib, re
        def work():
            signal.signal(signal.SIGALRM, signal.default_int_handler), signal.alarm(4)
            with contextlib.suppress(KeyboardInterrupt):
                re.match("(a*)*b", "a" * 100)
    """,
    "in short threads": """
        def work():
            end = time.monotonic() + 4
            while time.monotonic() < end:
                (thread := threading.Thread(target=sum, args=[range(10**5)])).start()
                thread.join()
    """,
    "in a grandchild": """
        work = lambda: os.system("timeout 4 sh -c 'while :; do :; done'; true")
    """,
}


@pytest.mark.parametrize("source", WORKING.values(), ids=WORKING)
def test_a_waiter_outwaits_a_compile(source, place):
    with holding(source, **place()):
        assert wait(working(source), **place()) == (1, 1, "")


def test_no_wait_is_longer_than_the_limit(place):
    with holding("work = lambda: sum(range(10**12))", **place()):
        waits, hits, errors = wait(IRCACHE_MAX_WAIT="0.3s", **place())
    assert (waits, hits) == (1, 0) and errors.count("IRCACHE_MAX_WAIT, which is 0.3 s") == 1


DEADLOCKS = {
    # The many waiters poll, and that must not be taken for the holder's work.
    "a lock that a waiter holds": """
        lock, started = threading.RLock(), threading.Event()
        def compile():
            started.set()
            with lock:
                pass
        threads = [threading.Thread(target=build, args=(1, 100, compile)) for _ in range(20)]
        with lock:
            for thread in threads:
                thread.start()
            started.wait()
            result = build(1, during=compile)
    """,
    "the same call in a child": """
        result = build(1, during=lambda: run('''
            from ircache._persistent.storage import activity
            activity.IDLE_SECONDS = 1.5
            build(1)
        '''))
    """,
    "two keys in opposite orders": """
        both = threading.Barrier(2)
        nest = lambda a, b: build(a, during=lambda: (both.wait(), build(b)))
        threading.Thread(target=nest, args=(2, 1)).start()
        result = nest(1, 2)
    """,
}


@pytest.mark.parametrize("source", DEADLOCKS.values(), ids=DEADLOCKS)
def test_callers_do_not_deadlock_over(source, place):
    assert quick(f"{textwrap.dedent(source)}print(result == expected(1))", **place()) == "True"


def test_one_idle_process_costs_one_wait_for_all_its_entries():
    source = """
        for key in range(3):
            start = time.monotonic()
            build(key)
            print(time.monotonic() - start > 1)
    """
    with holding("work = lambda: build(0, during=lambda: build(2, during=hold))") as holder:
        holder.line()
        assert quick(source).split() == ["True", "False", "False"]


def test_a_timeout_from_a_signal_handler_ends_a_wait(place):
    source = """
        def time_out(*_):
            raise TimeoutError("too slow")
        build(2)
        signal.signal(signal.SIGALRM, time_out), signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            build(1)
        except TimeoutError as error:
            print(error)
    """
    with holding("work = lambda: sum(range(10**12))", **place()):
        assert quick(source, **place()) == "too slow"


def test_an_interrupt_at_any_line_leaves_no_lease_held(place):
    source = """
        import itertools
        def interrupt(frame, event, argument):
            if not frame.f_code.co_filename.endswith(FILES):
                return None
            if event == "line" and next(lines) == step:
                raise KeyboardInterrupt
            return interrupt
        FILES = ("fetch.py", "lookup.py", "locks.py", "server.py", "renewal.py")
        signal.alarm(200), build(-1)
        for step in itertools.count(0, int(os.environ["STRIDE"])):
            lines = itertools.count()
            try:
                sys.settrace(interrupt)
                build(step)
                break
            except KeyboardInterrupt:  # Its traceback keeps all frames alive meanwhile.
                assert build(step) == expected(step)
        stats = build.cache_stats().storage
        print(step > 200, stats.waits, stats.disk_errors, stats.server_errors)
    """
    variables = place()
    assert quick(source, STRIDE=2 if variables else 1, **variables) == "True 0 0 0"


# The first process of a container adopts orphans, as a subreaper does.
@pytest.mark.parametrize("adopts_orphans", [0, 1])
def test_a_body_that_reaps_its_children_ends(adopts_orphans, server):
    source = f"""
        import contextlib, ctypes
        PR_SET_CHILD_SUBREAPER = 36
        assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, {adopts_orphans}, 0, 0, 0) == 0
        def reap(count=0):
            if not os.fork():
                os._exit(0)
            with contextlib.suppress(ChildProcessError):
                while os.wait():
                    count += 1
            print(count)
        build(1, during=reap)
    """
    server.client.flushall()
    assert int(quick(source, IRCACHE_REMOTE=server.url)) == 1 + adopts_orphans


def test_a_burst_of_misses_leaves_no_locks_for_later_ones_to_search(store):
    source = """
        everyone = threading.Barrier(40)
        for key in range(40):
            threading.Thread(target=build, args=(key, 100, everyone.wait)).start()
    """
    quick(source)
    assert fresh().cache_info().currsize == 40 and own_files(store) == ["size.lock"]
