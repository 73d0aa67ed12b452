"""Whole programs: their own functions in processes, their ends, and real signals."""

import signal
import sys

import psutil
import pytest

from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite")]

DEFINITIONS = """
import dataclasses, enum, functools
from treadle import App, Pipeline, Pool

print("started")
FACTOR = 3
app = App()

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Point:
    x: int
    colour: Colour = Colour.RED

class Odd(Exception):
    pass

@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def scale(point):
    if point.x % 2:
        raise Odd(point.x)
    return Point(fibonacci(point.x) * FACTOR)

@app.task(name="negate")
def negate(n: int) -> int:
    return -n

with Pool(1, processes=True) as pool:
    futures = [pool.add(scale, Point(x)) for x in (10, 1, 50)]
    first, error, last = pool.wait(return_exceptions=True)
    assert (first, type(error), last) == (Point(165), Odd, Point(37758807075))
    assert first.colour is Colour.RED
    assert pool.submit(negate, 2).result() == -2
    def scale(point):
        return "redefined"
    assert pool.submit(scale, first).result() == "redefined"

assert list(Pipeline([1, 2]).map(Point, workers=1, processes=True)) == [Point(1), Point(2)]
print("ended")

"""


@pytest.mark.parametrize("form", ["script", "prompt"])
def test_what_a_program_defines_works_in_processes_with_no_main_guard(project, form):
    """At the prompt, as in a notebook, `__main__` has no file."""
    if form == "script":
        done = project.run(sys.executable, project.write("script.py", DEFINITIONS))
    else:
        done = project.run(sys.executable, "-i", input=DEFINITIONS)
    assert "Error" not in done.stderr
    assert done.stdout.split() == ["started", "ended"]


def test_a_job_in_a_process_sees_the_value_last_assigned_to_a_global(project):
    script = """
        import functools, threading
        from dataclasses import dataclass
        from treadle import Pool

        @dataclass
        class Price:
            net: int

            def gross(self):
                return Price(sum(self.net * rate for _ in range(1)))

        @functools.cache
        def calls():
            return []

        def charge(price):
            calls().append(price)
            return price.gross(), len(calls())

        with Pool(1, processes=True) as pool:
            for rate in 2, 3:
                assert [*pool.map(charge, [Price(10)] * 2)] == [(Price(10 * rate), 1), (Price(10 * rate), 2)]
            rate = threading.Lock()  # It cannot be pickled, which matters only to the jobs that use it.
            assert pool.submit(abs, -1).result() == 1
            assert "pickle" in str(pool.submit(charge, Price(10)).exception())
    """
    done = project.run(sys.executable, project.write("script.py", script))
    assert (done.returncode, done.stderr) == (0, "")


def test_importing_treadle_loads_none_of_this(project):
    done = project.run(sys.executable, "-c", "import sys, treadle; print(*sys.modules)")
    assert "treadle" in (loaded := set(done.stdout.split()))
    assert not loaded & {"treadle._local", "asyncio", "cloudpickle", "multiprocessing", "rich"}


def test_work_that_is_left_at_the_end_of_a_program_is_finished(project):
    script = """
        import itertools, time
        from treadle import Pipeline, Pool

        def late(word):
            time.sleep(0.2)
            print(word + "\\n", end="")

        pools = Pool(1), Pool(1, processes=True)
        pools[0].submit(late, "thread"), pools[1].submit(late, "process")
        Pipeline(["started"]).map(str, workers=1).sink(late).start()
        next(abandoned := iter(Pipeline(itertools.count()).map(str, workers=2)))
    """
    done = project.run(sys.executable, project.write("script.py", script))
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(done.stdout.split()) == ["process", "started", "thread"]


BUSY = """
import asyncio, contextlib, itertools, os, threading, time
import psutil
from treadle import Pipeline, Pool, discard

def work(item):
    os.write(1, b"working\\n")
    time.sleep(0.05)
    return item

def hang(item):
    os.write(1, b"working\\n")
    time.sleep(600)

async def ahang(item):
    os.write(1, b"working\\n")
    await asyncio.Future()

@contextlib.contextmanager
def sink():
    try:
        yield discard
    finally:
        print("exited")

def in_pool(function, **options):
    with sink(), Pool(2, **options) as pool:
        for number in range(10_000):
            pool.add(function, number)
        pool.wait()

def stages(function, **options):
    return Pipeline(itertools.count()).map(abs, workers=2).map(function, **options).sink(sink())

try:
    {}
except KeyboardInterrupt:
    print("left:", threading.active_count() - 1, "threads,", len(psutil.Process().children()), "processes")
"""


@pytest.mark.parametrize(
    "line",
    [
        "in_pool(work)",
        "in_pool(ahang)",
        "in_pool(hang, processes=True)",
        "stages(hang).run()",
        "stages(ahang).run()",
        "stages(work, workers=2).run(progress=True)",
        "stages(hang, workers=2, processes=True).run()",
        "asyncio.run(stages(ahang, workers=2).arun())",
    ],
)
def test_ctrl_c_leaves_no_thread_or_process(project, line):
    program = project.start(sys.executable, write(project, line))
    program.wait_for("working")
    program.signal(signal.SIGINT)
    assert program.wait() == 0
    assert "exited" in program.output
    assert "left: 0 threads, 0 processes" in program.output
    assert "Traceback" not in program.output


@pytest.mark.parametrize("line", ["in_pool(hang)", "stages(hang, workers=2).run()"])
def test_a_thread_that_is_stuck_does_not_keep_the_program_after_ctrl_c(project, line):
    program = project.start(sys.executable, write(project, line))
    program.wait_for("working")
    program.signal(signal.SIGINT)
    assert program.wait() == 0
    assert "exited" in program.output
    assert "a thread cannot be interrupted" in program.output


def test_the_processes_die_with_a_program_that_is_killed(project):
    program = project.start(sys.executable, write(project, "in_pool(hang, processes=True)"))
    program.wait_for("working")
    children = program.children()
    program.signal(signal.SIGKILL)
    assert children
    until(lambda: not any(map(is_alive, children)))


def write(project, line):
    return str(project.write("script.py", BUSY.format(line)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
