"""`disabled()` and `checking()` follow the flow of a program, and not its threads."""

import asyncio
import contextvars
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from ircache import CacheMismatch, checking, disabled, lru_cache_ir, persistent_cache_ir


@pytest.fixture(params=[lru_cache_ir, persistent_cache_ir])
def outcome(request):
    """Calls a warm cache, and says whether that was a hit, a check or a bypass."""
    runs = itertools.count()
    cached = request.param(ignore=["run"])(lambda run: run())

    def call():
        try:
            return "bypass" if cached(runs.__next__) else "hit"
        except CacheMismatch:
            return "check"

    call()
    return call


@pytest.mark.parametrize(("block", "inside"), [(disabled, "bypass"), (checking, "check")])
def test_a_block_covers_its_own_task_and_what_that_starts(block, inside, outcome):
    seen = []

    async def take_turns(label):
        for _ in range(2):
            seen.append((label, outcome()))
            await asyncio.sleep(0)

    async def switched():
        with block():
            await take_turns("own")
            seen.append(("to_thread", await asyncio.to_thread(outcome)))
            child = asyncio.create_task(take_turns("child"))
        await asyncio.gather(child, take_turns("after"))

    async def main():
        await asyncio.gather(take_turns("other"), switched())

    asyncio.run(main())
    covered = {(label, inside) for label in ("own", "to_thread", "child")}
    assert set(seen) == {*covered, ("other", "hit"), ("after", "hit")}


def test_a_block_does_not_cover_a_thread_that_was_running(outcome):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(outcome).result()
        with disabled():
            assert (pool.submit(outcome).result(), outcome()) == ("hit", "bypass")


def test_blocks_may_end_out_of_turn_or_in_another_task(outcome):
    first, second, third = disabled(), checking(), disabled()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert outcome() == "check"
    second.__exit__(None, None, None)
    contextvars.copy_context().run(third.__enter__)
    third.__exit__(None, None, None)
    assert outcome() == "hit"
    with disabled():
        assert outcome() == "bypass"
