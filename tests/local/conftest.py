import threading

import psutil
import pytest

from tests.support.waiting import until

OURS = tuple(f"treadle-{role}" for role in ("pool", "timer", "loop", "feeder", "pipeline", "progress", "closer"))


@pytest.fixture
def leftovers():
    """A function that lists the threads and processes of pools and pipelines that were started in this test."""

    def find():
        threads = {thread for thread in threading.enumerate() if thread.name in OURS}
        return threads | {child for child in psutil.Process().children() if _is_pool_process(child)}

    before = find()
    return lambda: find() - before


@pytest.fixture(autouse=True)
def nothing_is_left(leftovers):
    yield
    until(lambda: not leftovers(), "threads and processes to end", timeout=10)


@pytest.fixture
def gate():
    """An event for jobs to block on, which is set at the latest when the test ends."""
    yield (event := threading.Event())
    event.set()


def _is_pool_process(process):
    try:
        return "treadle._local.pool.child" in " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return False
