"""Processes that race, fork, are interrupted or are killed, and disks that fail."""

import json
import os
import signal
import time

import pytest
from builder import Process, entry_files, expected, fresh, own_files, run, together, until

HOLD = "assert build(1, during=hold) == expected(1)"
WAIT = f"print(flush=True); {HOLD}; print(build.cache_stats().storage.waits)"

# Calls `act` before the given line of the storage code runs. It says whether there was one.
AT_LINE = """
import itertools
def at_line(number, act, call):
    lines = itertools.count()
    def trace(frame, event, argument):
        if "/_persistent/storage/" not in frame.f_code.co_filename:
            return None
        if event == "line" and next(lines) == number:
            act()
        return trace
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(None)
    return next(lines) > number

def check(key):
    signal.alarm(20)
    assert build(key, 10_000) == expected(key, 10_000)
    assert build.cache_explain(key, 10_000).outcome == "hit"
    assert not build.cache_stats().storage.disk_errors
    assert sum(path.stat().st_size for path in entry_files(os.environ["IRCACHE_DIR"])) <= 30_000

check(-1), check(-2)
"""


def waiting(process):
    """Return the process once it has had time to reach the lock."""
    process.line()
    time.sleep(0.5)
    assert process.poll() is None
    return process


def test_a_kill_at_each_step_of_a_write_that_evicts(store):
    source = """
for step in itertools.count():
    if (child := os.fork()) == 0:
        at_line(step, lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: build(step, 10_000))
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    check(step)
    if status != -signal.SIGKILL:
        break
print(status, step)
"""
    status, steps = map(int, run(AT_LINE + source, IRCACHE_MAX_SIZE="30kB").split())
    assert status == 0 and steps > 200
    assert own_files(store) == ["size.lock"]


def test_ctrl_c_at_each_step_of_a_write_that_evicts(store):
    source = """
for step in itertools.count():
    try:
        if not at_line(step, lambda: signal.raise_signal(2), lambda: build(step, 10_000)):
            break
    except KeyboardInterrupt:
        pass
    check(step)
print(step)
"""
    assert int(run(AT_LINE + source, IRCACHE_MAX_SIZE="30kB")) > 200
    assert own_files(store) == ["size.lock"]


def test_eight_processes_run_each_body_once(store):
    source = """
        for key in range(10):
            assert build(key, during=lambda: time.sleep(0.05)) == expected(key)
        print(build.cache_info().misses)
    """
    assert sum(map(int, together(source, [{}] * 8))) == len(entry_files(store)) == 10
    assert own_files(store) == ["size.lock"]


def test_other_keys_and_hits_do_not_wait():
    cached = fresh()
    cached(2)
    with Process(HOLD) as holder:
        holder.line()
        assert [cached(key) for key in range(2, 50)] == [expected(key) for key in range(2, 50)]
    assert cached.cache_stats().storage.waits == 0


def test_eight_processes_on_a_store_that_is_being_pruned(store):
    source = """
        import random
        from ircache._cli import main
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline:
            if command := os.environ.get("COMMAND"):
                assert main(["cache", *command.split()]) == 0
            else:
                key = random.randrange(20)
                assert build(key, 10_000) == expected(key, 10_000)
        stats = build.cache_stats()
        print([stats.hits, stats.misses, stats.storage.disk_errors])
    """
    commands = [{"COMMAND": command} for command in ("prune --size 40kB", "clear", "list")]
    outputs = together(source, [{"IRCACHE_MAX_SIZE": "100kB"}] * 8 + commands)
    hits, misses, errors = map(sum, zip(*map(json.loads, outputs[:8]), strict=True))
    assert hits and misses > 20 and not errors
    assert sum(path.stat().st_size for path in entry_files(store)) <= 100_000
    assert len(own_files(store)) < 20 and not list(store.rglob("*.tmp"))


@pytest.mark.parametrize("end", [Process.kill, lambda holder: holder.say("raise")])
def test_a_waiter_takes_over_from_a_holder_that_fails(end):
    with Process(HOLD) as holder:
        holder.line()
        with Process(WAIT) as waiter:
            waiting(waiter)
            end(holder)
            assert waiter.line() == "running" and waiter.finish() == "1"


def test_ctrl_c_ends_a_wait_and_disturbs_nobody():
    with Process(HOLD) as holder:
        holder.line()
        with Process(WAIT) as interrupted, Process(WAIT) as patient:
            waiting(patient), waiting(interrupted).send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in interrupted.communicate(timeout=20)[1]
            holder.finish()
            assert patient.finish() == "1"


def test_a_fork_while_another_thread_waits():
    source = """
        thread = threading.Thread(target=build, args=[1])
        thread.start()
        time.sleep(0.5)
        child = os.fork()
        if child:
            print(flush=True)
        assert build(1, during=lambda: 1 / 0) == expected(1)
        sys.exit(child and os.waitpid(child, 0)[1])
    """
    with Process(HOLD) as holder:
        holder.line()
        with Process(source) as waiter:
            waiting(waiter)
            holder.finish(), waiter.finish()
            assert "Traceback" not in waiter.errors


def test_a_child_that_outlives_the_holder_does_not_keep_its_lock():
    source = """
        def fork_and_die():
            if os.fork() == 0:
                hold()
            os._exit(0)
        build(1, during=fork_and_die)
    """
    with Process(source) as holder:
        holder.line()
        until(lambda: holder.poll() is not None)
        assert run("signal.alarm(20); build(1); print(build.cache_info().misses)") == "1"


def test_a_child_that_leaves_the_body_does_not_release_its_parents_lock():
    source = """
        def fork_and_hold():
            if (child := os.fork()) == 0:
                sys.exit()
            os.waitpid(child, 0)
            hold()
        build(1, during=fork_and_hold)
    """
    with Process(source) as holder:
        holder.line()
        with Process(WAIT) as waiter:
            waiting(waiter)
            holder.finish()
            assert waiter.finish() == "1"


def test_callers_do_not_queue_for_ever_for_a_result_that_cannot_be_stored(tmp_path):
    source = """
        def meet():
            os.mkdir(f"{os.environ['PLACE']}/{os.getpid()}")
            time.sleep(1)
            print(len(os.listdir(os.environ["PLACE"])))
        assert build(1, during=meet) == expected(1)
    """
    seen = together(source, [{"IRCACHE_MAX_SIZE": "50B", "PLACE": tmp_path}] * 8)
    assert sorted(map(int, seen)) == [1, 2, 3, 8, 8, 8, 8, 8]


def test_a_disk_that_fills_during_a_write(store):
    source = """
        import resource, warnings
        warnings.simplefilter("always")
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        for key, size in [(1, 100_000), (2, 100_000), (3, 100), (3, 100)]:
            assert build(key, size) == expected(key, size)
        print(build.cache_info().hits, build.cache_stats().storage.disk_errors)
    """
    with Process(source) as process:
        assert process.finish() == "1 2" and process.errors.count(f"folder {store}") == 1
    assert len(entry_files(store)) == 1 and not list(store.rglob("*.tmp"))


def test_a_folder_that_cannot_be_written_still_gives_its_hits(store):
    fresh()(1)
    # Without these capabilities, root obeys permissions too.
    prefix = ["setpriv", "--bounding-set=-dac_override,-fowner"] if os.geteuid() == 0 else []
    source = """
        import warnings
        warnings.simplefilter("always")
        assert [*map(build, (1, 2, 2))] == [*map(expected, (1, 2, 2))]
        print(*build.cache_info())
    """
    paths = [store, *store.rglob("*")]
    for path in paths:
        path.chmod(0o500)
    with Process(source, prefix=prefix) as process:
        assert process.finish() == "1 2 None 1" and process.errors.count(f"folder {store}") == 1
    for path in paths:
        path.chmod(0o700)
