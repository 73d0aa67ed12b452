import asyncio
import gc
import threading
import time
import weakref
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, as_completed, wait
from functools import partial

import pytest

from tests.local.sample import ConcurrencyCounter, Flaky, asquare, reciprocal, square
from tests.support.waiting import PATIENCE, until
from treadle import GiveUp, InvalidOption, Pool, RetryLater

anywhere = pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])


def group(*errors):
    return partial(ExceptionGroup, "several", errors)


def occupy(pool, gate):
    future = pool.submit(gate.wait, PATIENCE)
    until(future.running)
    return future


@anywhere
def test_it_is_an_executor(processes, leftovers):
    with Pool(2, processes=processes) as pool:
        assert isinstance(pool, Executor)
        assert pool.submit(int, "ff", base=16).result() == 255
        assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
        assert list(pool.map(pow, [2, 3, 4], [3, 2], chunksize=5)) == [8, 9]
        futures = [pool.submit(square, number) for number in range(50)]
        assert sorted(future.result() for future in as_completed(futures)) == [n * n for n in range(50)]
        assert isinstance(pool.submit(reciprocal, 0).exception(), ZeroDivisionError)
    assert not leftovers()
    with pytest.raises(RuntimeError, match="shut down"):
        pool.submit(square, 1)


def test_what_using_returns_shuts_the_pool_down_and_has_no_with_block():
    view = (pool := Pool(1)).using(retries=1)
    with pytest.raises(TypeError, match="with Pool"), view:
        pass
    future = view.submit(square, 3)
    view.shutdown()
    assert future.result(0) == 9
    with pytest.raises(RuntimeError, match="shut down"):
        pool.submit(square, 3)


def test_a_future_is_a_standard_one_and_says_whether_it_runs(gate):
    with Pool(1) as pool:
        running, waiting = occupy(pool, gate), pool.submit(square, 2)
        assert vars(running).keys() >= vars(Future()).keys()
        assert "state=running" in repr(running) and "state=pending" in repr(waiting) and not waiting.running()
        gate.set()
    assert "state=finished" in repr(running) and not running.running() and not running.cancel()


def test_a_job_either_runs_or_is_cancelled_however_many_threads_cancel_it(caplog):
    ran = []
    with Pool(2) as pool, Pool(3) as cancellers:
        futures = [pool.submit(lambda number: (time.sleep(0), ran.append(number)), number) for number in range(3000)]
        for _ in range(3):
            cancellers.add(lambda: [future.cancel() for future in futures])
        first, *others = cancellers.wait()
        assert not wait(futures, PATIENCE).not_done
    assert others == [first, first] and first == [future.cancelled() for future in futures]
    assert sorted(ran) == [number for number, cancelled in enumerate(first) if not cancelled]
    assert not caplog.records


@anywhere
def test_wait_returns_what_was_added_in_order_and_can_be_repeated(processes):
    with Pool(3, processes=processes) as pool:
        assert pool.wait() == []
        for number in range(5):
            pool.add(asquare if number % 2 else square, number)
        pool.submit(square, 7)
        pool.using(priority="high", retries=2).add(square, 9)
        assert pool.wait() == [0, 1, 4, 9, 16, 81]
        assert pool.wait() == []
        pool.add(square, 6)
    assert pool.wait() == [36]


@anywhere
def test_failures_are_raised_together_once_every_job_has_ended(processes):
    with Pool(2, processes=processes) as pool:
        futures = [pool.add(reciprocal, number) for number in (0, 1, "x", 2)]
        with pytest.raises(ExceptionGroup, match="2 of the pool's 4 jobs failed") as raised:
            pool.wait()
        assert [type(error) for error in raised.value.exceptions] == [ZeroDivisionError, TypeError]
        assert all(future.done() for future in futures)

        pool.add(reciprocal, 0), pool.add(reciprocal, 4)
        error, quarter = pool.wait(return_exceptions=True)
        assert (type(error), quarter) == (ZeroDivisionError, 0.25)


def test_order_is_that_of_submission_and_not_of_ending(gate):
    with Pool(2) as pool:
        pool.add(lambda: gate.wait(PATIENCE) and "first")
        pool.add(lambda: "second").add_done_callback(lambda _: gate.set())
        assert pool.wait() == ["first", "second"]


def test_workers_bounds_threads_and_coroutines_together():
    counter, three = ConcurrencyCounter(), threading.Barrier(3, timeout=PATIENCE)

    def plain():
        with counter:
            three.wait()

    async def awaited():
        with counter:
            await asyncio.to_thread(three.wait)

    with Pool(3) as pool:
        for function in [plain, awaited] * 30:
            pool.add(function)
        pool.wait()
    assert counter.most == 3


def test_priority_goes_first_and_then_age(gate):
    ran = []
    with Pool(1) as pool:
        occupy(pool, gate)
        for label, priority in [("e", "low"), ("c", None), ("b", " High "), ("d", 0), ("a", 100)]:
            pool.using(priority=priority).add(ran.append, label)
        gate.set()
    assert ran == list("abcde")


def test_jobs_add_jobs_while_wait_is_waiting_and_while_the_block_is_left():
    def branch(depth):
        for _ in range(2 * (depth < 6)):
            pool.add(branch, depth + 1)
        return depth

    with Pool(3) as pool:
        pool.add(branch, 0)
        assert len(pool.wait()) == 127
        pool.add(branch, 0)
    assert len(pool.wait()) == 127


def test_threads_add_at_once_and_every_job_runs_once():
    ran = []

    def add_many(start):
        for number in range(start, start + 2000):
            pool.using(priority=number % 3).add(ran.append, number)

    with Pool(3) as pool, Pool(4) as adders:
        list(adders.map(add_many, range(0, 8000, 2000)))
        assert len(pool.wait(PATIENCE)) == 8000
    assert sorted(ran) == list(range(8000))


@pytest.mark.parametrize(
    ("flaky", "options", "calls", "succeeds"),
    [
        (Flaky(1), {}, 1, False),
        (Flaky(2), {"retries": 2}, 3, True),
        (Flaky(3), {"retries": 2}, 3, False),
        (Flaky(1), {"retries": 2, "retry_on": KeyError}, 1, False),
        (Flaky(1, GiveUp), {"retries": 2}, 1, False),
        (Flaky(1, SystemExit), {"retries": 2}, 1, False),
        (Flaky(3, partial(RetryLater, 0.001)), {}, 4, True),
        (Flaky(1, group(KeyError(), group(KeyError())())), {"retries": 2, "retry_on": KeyError}, 2, True),
        (Flaky(1, group(KeyError(), OSError())), {"retries": 2, "retry_on": KeyError}, 1, False),
        (Flaky(1, group(OSError(), GiveUp())), {"retries": 2}, 1, False),
        (Flaky(3, group(RetryLater(0.001), RetryLater(0))), {}, 4, True),
        (Flaky(1, group(RetryLater(0), OSError())), {}, 1, False),
    ],
)
def test_retries(flaky, options, calls, succeeds):
    with Pool(1, backoff=0.001, **options) as pool:
        assert (pool.submit(flaky).exception() is None) == succeeds
    assert flaky.calls == calls


def test_a_job_holds_no_worker_during_its_backoff_and_can_be_cancelled():
    with Pool(1) as pool:
        waiting = pool.using(retries=1, backoff=3600).submit(flaky := Flaky(1))
        assert pool.submit(square, 3).result(PATIENCE) == 9
        assert waiting.cancel()
    assert flaky.calls == 1


def test_a_waiting_job_can_be_cancelled_and_a_running_one_cannot(gate):
    with Pool(1) as pool:
        running, waiting = occupy(pool, gate), pool.add(flaky := Flaky(0))
        assert not running.cancel()
        assert waiting.cancel()
        assert wait([running, waiting], PATIENCE, FIRST_COMPLETED).done == {waiting}
        assert [type(each) for each in pool.wait(return_exceptions=True)] == [CancelledError]
        gate.set()
    assert flaky.calls == 0


@pytest.mark.parametrize("cancel_futures", [False, True])
def test_shutdown_lets_the_running_job_end(cancel_futures, gate):
    pool = Pool(1)
    running, waiting = occupy(pool, gate), pool.submit(square, 2)
    pool.shutdown(wait=False, cancel_futures=cancel_futures)
    gate.set()
    pool.shutdown()
    assert running.result(0) is True
    assert waiting.done() and waiting.cancelled() == cancel_futures


def test_a_timeout_leaves_the_jobs_for_another_wait(gate):
    with Pool(2) as pool:
        pool.add(square, 2).result()
        pool.add(gate.wait, PATIENCE)
        with pytest.raises(TimeoutError, match="1 of the pool's 2 jobs have not ended"):
            pool.wait(timeout=0.01)
        gate.set()
        assert pool.wait() == [4, True]


def test_an_error_in_the_block_lets_the_jobs_end():
    with pytest.raises(KeyError), Pool(1) as pool:
        futures = [pool.submit(square, number) for number in range(100)]
        raise KeyError
    assert futures[-1].result(0) == 99 * 99


def test_a_failure_that_nobody_collected_is_logged_once(caplog):
    with Pool(1) as pool:
        pool.add(reciprocal, 0)
        pool.shutdown()
    assert caplog.text.count("wait() was not called") == 1
    assert "ZeroDivisionError" in caplog.text


def test_a_job_cannot_wait_for_its_own_pool():
    with Pool(2) as pool:
        for waits in (pool.wait, pool.shutdown):
            assert "would wait for itself" in str(pool.submit(waits).exception())


def test_a_pool_that_is_dropped_runs_its_jobs_and_ends_its_threads(leftovers):
    assert Pool(2).submit(asquare, 3).result(PATIENCE) == 9
    assert Pool(2).submit(square, 3).result(PATIENCE) == 9
    until(lambda: not leftovers())


@pytest.mark.parametrize("function", [id, reciprocal])
def test_a_job_that_has_ended_keeps_no_argument(function):
    with Pool(1) as pool:
        reference = weakref.ref(argument := ConcurrencyCounter())
        pool.submit(function, argument).exception()
        del argument
        until(lambda: gc.collect() >= 0 and reference() is None, timeout=10)


@pytest.mark.parametrize(
    ("mistake", "expected", "message"),
    [
        (lambda: Pool(0), InvalidOption, "workers must be an integer from 1"),
        (lambda: Pool(max_workers=2), InvalidOption, "Did you mean 'workers'"),
        (lambda: Pool(processes=4), InvalidOption, "workers=4, processes=True"),
        (lambda: Pool().using(priority="hihg"), InvalidOption, "Did you mean 'high'"),
        (lambda: Pool().add(square(2)), TypeError, r"not pool.add\(fetch\(url\)\)"),
        (lambda: Pool().add(asquare(2)), TypeError, "not coroutine"),
    ],
)
def test_mistakes_are_named(mistake, expected, message):
    with pytest.raises(expected, match=message):
        mistake()
