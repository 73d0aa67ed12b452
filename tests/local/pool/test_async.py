import asyncio
import threading
from functools import partial

import pytest

from tests.local.sample import Flaky, asquare, square
from tests.support.waiting import PATIENCE
from treadle import Pool


async def running_loop():
    return asyncio.get_running_loop()


def test_coroutines_run_on_the_callers_loop_and_functions_off_it(leftovers):
    async def main():
        async with Pool(2) as pool:
            assert await pool == []
            for function in (running_loop, partial(running_loop), lambda: running_loop(), threading.current_thread):
                pool.add(function)
            *loops, thread = await pool
        assert loops == [asyncio.get_running_loop()] * 3
        assert thread is not threading.current_thread()
        assert not leftovers()

    asyncio.run(main())


def test_a_thousand_coroutines_share_one_thread(leftovers):
    barrier = asyncio.Barrier(1000)
    with Pool(1000) as pool:
        for _ in range(1000):
            pool.add(barrier.wait)
        assert sorted(pool.wait(PATIENCE)) == list(range(1000))
        assert len(leftovers()) == 1


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_run_in_executor(processes):
    async def main():
        async with Pool(1, processes=processes) as pool:
            return await asyncio.get_running_loop().run_in_executor(pool, square, 7)

    assert asyncio.run(main()) == 49


def test_coroutines_retry_add_jobs_and_fail_in_place():
    flaky = Flaky(2)

    async def parent(pool):
        pool.add(asquare, None)
        return flaky("done")

    async def main():
        async with Pool(1) as pool:
            pool.using(retries=2, backoff=0.001).add(parent, pool)
            return await pool.gather(return_exceptions=True)

    first, *rest = asyncio.run(main())
    assert first == "done"
    assert [type(error) for error in rest] == [TypeError] * 3


def test_a_timeout_around_await_leaves_the_jobs():
    async def main():
        async with Pool(1) as pool:
            pool.add((release := asyncio.Event()).wait)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(pool, 0.01)
            release.set()
            assert await pool == [True]

    asyncio.run(main())


@pytest.mark.parametrize("awaits", [True, False], ids=["inside the block", "while it is left"])
def test_cancelling_the_caller_stops_its_coroutines(awaits, leftovers):
    started, ended, futures = asyncio.Event(), [], []

    async def forever():
        try:
            started.set()
            await asyncio.Future()
        finally:
            ended.append(True)

    async def caller():
        async with Pool(1) as pool:
            futures.extend([pool.add(forever), pool.add(forever)])
            if awaits:
                await pool

    async def main():
        task = asyncio.create_task(caller())
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert ended == [True]
        assert futures[0].done() and futures[1].cancelled()
        assert not leftovers()

    asyncio.run(main())


def test_blocking_the_loop_is_refused():
    async def main():
        async with Pool(1) as pool:
            with pytest.raises(RuntimeError, match="Use await pool"):
                pool.wait()
            future = pool.submit(asquare, 3)
            for wait in future.result, future.exception, lambda _: list(pool.map(asquare, [1], timeout=1)):
                with pytest.raises(RuntimeError, match="wrap_future"):
                    wait(1)
            assert await asyncio.wrap_future(future) == future.result() == 9

    asyncio.run(main())


def test_a_plain_pool_works_under_a_running_loop_as_in_a_notebook():
    async def cell():
        with Pool(1) as pool:
            pool.add(asquare, 3)
            return pool.wait()

    assert asyncio.run(cell()) == [9]
