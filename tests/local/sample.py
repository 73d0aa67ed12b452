"""Work for pools and pipelines. Their processes import this module, so it imports little."""

import os
import signal
import threading
import time
from contextlib import contextmanager


def square(number):
    return number * number


async def asquare(number):
    return number * number


def reciprocal(number):
    return 1 / number


def pid(_=None):
    return os.getpid()


def hang(path):
    try:
        path.write_text(str(os.getpid()))
        time.sleep(600)
    finally:
        path.with_suffix(".finally").touch()


def record(path, number):
    """Note each run in the file. A negative number kills the process."""
    with path.open("a") as file:
        file.write(f"{number}\n")
    if number < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return number


def crash_once(path):
    if not path.exists():
        path.touch()
        os._exit(3)
    return "survived"


def fail_with(make_error):
    raise make_error()


@contextmanager
def recorded(path, function=square):
    record(path, 1)
    try:
        yield function
    finally:
        record(path, 0)


class Flaky:
    """Fails so many times, then returns its argument."""

    def __init__(self, failures, error=OSError):
        self.failures, self.error, self.calls = failures, error, 0

    def __call__(self, item=None):
        self.calls += 1
        if self.calls <= self.failures:
            raise self.error()
        return item


class ConcurrencyCounter:
    """Counts the callers that are inside it at once."""

    def __init__(self):
        self.inside = self.most = 0
        self._lock = threading.Lock()

    def __enter__(self):
        with self._lock:
            self.inside += 1
            self.most = max(self.most, self.inside)

    def __exit__(self, *_):
        with self._lock:
            self.inside -= 1


def _weight(item):
    return item if isinstance(item, int) else sum(map(_weight, item))


def _fail(number, item):
    if _weight(item) % 11 == number:
        raise ValueError(item)
    return item


STEPS = {
    "map": lambda number, item: None if _weight(item) % 9 == number else _weight(item) * number % 101,
    "filter": lambda number, item: _weight(item) % (number + 1),
    "flat_map": lambda number, item: (extra + number for extra in range(_weight(item) % 3)),
    "fail": _fail,
    "batch": None,
}


async def awaited(function, item):
    return function(item)
