import os
import signal
import sys
import threading
from functools import partial

import psutil
import pytest

from tests.local.sample import crash_once, fail_with, hang, pid, reciprocal, record, square
from tests.support.waiting import PATIENCE, until
from treadle import Pool, WorkerError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pool():
    with Pool(2, processes=True) as pool:
        until(lambda: len(set(pool.map(pid, range(20)))) == 2)
        yield pool


def test_a_crash_fails_its_own_job_and_no_other_runs_twice(tmp_path):
    numbers = [-number if number in (700, 701, 1500) else number for number in range(2000)]
    with Pool(2, processes=True) as pool:
        for number in numbers:
            pool.add(record, tmp_path / "runs", number)
        results = pool.wait(return_exceptions=True)

    for number, result in zip(numbers, results, strict=True):
        assert result == number if number >= 0 else isinstance(result, WorkerError) and "SIGKILL" in str(result)
    assert sorted(map(int, (tmp_path / "runs").read_text().split())) == sorted(numbers)


def test_a_crashed_job_is_retried(tmp_path):
    with Pool(1, processes=True, retries=1, backoff=0) as pool:
        assert pool.submit(crash_once, tmp_path / "crashed").result() == "survived"


def test_a_process_that_dies_idle_costs_no_job():
    with Pool(1, processes=True) as pool:
        process = psutil.Process(pool.submit(pid).result())
        process.kill()
        until(lambda: process.status() == psutil.STATUS_ZOMBIE)
        assert pool.submit(square, 3).result() == 9


def test_quick_jobs_do_not_wait_in_a_batch_behind_a_long_one(tmp_path):
    with Pool(2, processes=True) as pool:
        quick = [pool.submit(square, number) for number in range(3000)]
        long = pool.submit(hang, path := tmp_path / "pid")
        quick += [pool.submit(square, number) for number in range(3000, 6000)]
        try:
            assert [future.result(PATIENCE) for future in quick] == [number * number for number in range(6000)]
            assert not long.done()
        finally:
            os.kill(int(until(lambda: path.exists() and path.read_text())), signal.SIGKILL)


def test_ctrl_c_stops_a_running_job_and_runs_its_finally(tmp_path, leftovers):
    with pytest.raises(KeyboardInterrupt), Pool(1, processes=True) as pool:
        futures = [pool.submit(hang, tmp_path / "pid") for _ in range(2)]
        until((tmp_path / "pid").exists)
        raise KeyboardInterrupt
    assert not leftovers()
    assert (tmp_path / "pid.finally").exists()
    assert all(future.cancelled() for future in futures)


def test_lambdas_closures_and_large_values_travel(pool):
    assert [pool.submit(lambda n=n: n + 1).result() for n in range(3)] == [1, 2, 3]
    values = [os.urandom(size) for size in (10, 700_000, 700_000, 5_000_000, 10)]
    assert list(pool.map(bytes, values)) == values


def test_an_error_brings_its_traceback(pool):
    error = pool.submit(reciprocal, 0).exception()
    assert isinstance(error, ZeroDivisionError)
    assert "return 1 / number" in str(error.__cause__)


def test_an_error_that_its_class_cannot_rebuild_keeps_its_type(pool):
    class Refused(Exception):
        def __init__(self, status, *, url):
            super().__init__(f"{status} from {url}")
            self.status = status

    error = pool.submit(fail_with, partial(Refused, 503, url="here")).exception()
    assert (type(error), str(error), error.status) == (Refused, "503 from here", 503)


@pytest.mark.parametrize(
    ("job", "expected", "words"),
    [
        ((id, threading.Lock()), TypeError, "Open files, connections and locks inside the function"),
        ((lambda: threading.Lock(),), TypeError, "Return plain data"),
        ((fail_with, lambda: KeyError(threading.Lock())), WorkerError, "cannot be pickled: KeyError"),
        ((sys.exit, "enough"), SystemExit, "enough"),
    ],
)
def test_what_cannot_travel_fails_its_own_job(pool, job, expected, words):
    pool.add(square, 2), pool.add(*job), pool.add(square, 3)
    before, error, after = pool.wait(return_exceptions=True)
    assert (before, type(error), after) == (4, expected, 9)
    assert words in " ".join([str(error), *getattr(error, "__notes__", [])])
