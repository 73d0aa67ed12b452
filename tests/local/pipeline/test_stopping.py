"""How a run of a pipeline ends: failures, cancellation and context managers."""

import asyncio
import io
import itertools
import sqlite3
import threading
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext

import pytest

from tests.local.pipeline.test_pipeline import anywhere
from tests.local.sample import Flaky, hang, reciprocal, record, recorded, square
from tests.support.waiting import PATIENCE, until
from treadle import Pipeline, PipelineError, discard


@contextmanager
def managed(events, name, value):
    events.append(f"enter {name}")
    try:
        yield value
    except BaseException as error:
        events.append(f"exit {name}: {type(error).__name__}")  # It swallows the error, to no effect.
    else:
        events.append(f"exit {name}")


@asynccontextmanager
async def amanaged(events, name, value):
    with managed(events, name, value):
        async with asyncio.timeout(PATIENCE):  # It must exit in the task that entered it.
            yield value


@anywhere
def test_a_failure_stops_an_endless_run_and_names_stage_and_item(how, leftovers):
    stages = Pipeline(itertools.count(-50)).map(int, workers=2).map(reciprocal, **how).map(abs, workers=2)
    with pytest.raises(PipelineError, match="Stage 'reciprocal' failed on 0: ZeroDivisionError") as raised:
        stages.sink(discard).run()
    error = raised.value
    assert (error.stage, error.item, type(error.__cause__)) == ("reciprocal", 0, ZeroDivisionError)
    assert error.report.stages["reciprocal"].failed == 1
    assert not leftovers()


@anywhere
def test_skipping_logs_counts_and_goes_on(how, caplog):
    got = []
    report = Pipeline([1, 0, 2]).map(reciprocal, **how).sink(got.append).run(on_error="skip")
    assert (got, report.stages["reciprocal"].failed) == ([1, 0.5], 1)
    assert "failed on 0: ZeroDivisionError: division by zero. The item is skipped." in caplog.text


@anywhere
def test_a_failure_of_the_source_cannot_be_skipped(how):
    with pytest.raises(PipelineError, match="Stage 'source' failed: ZeroDivisionError"):
        Pipeline(map(reciprocal, [1, 0])).map(square, **how).run(on_error="skip")


@anywhere
def test_stop_iteration_is_a_failure_and_not_the_end(how):
    with pytest.raises(PipelineError, match="StopIteration"):
        Pipeline([1]).map(Flaky(1, StopIteration), **how).run()


def test_an_error_hides_a_password_and_shortens_a_large_item():
    with pytest.raises(PipelineError) as raised:
        Pipeline([["postgresql://me:hunter2@db/x", "x" * 10**6]]).map(reciprocal).run()
    assert "hunter2" not in str(raised.value)
    assert len(str(raised.value)) < 300


@pytest.mark.slow
def test_a_failure_does_not_wait_for_a_slow_item_ahead_of_it(tmp_path, leftovers):
    def items():
        yield tmp_path / "pid"
        until((tmp_path / "pid").exists)
        yield "not a path"

    with pytest.raises(PipelineError, match="not a path"):
        Pipeline(items).map(hang, workers=2, processes=True).run()
    assert (tmp_path / "pid.finally").exists()
    assert not leftovers()


@pytest.mark.slow
def test_a_crash_fails_one_item(tmp_path):
    numbers, got = [*range(500), -1, *range(500)], []
    stages = Pipeline(numbers).map(lambda number: record(tmp_path / "runs", number), workers=1, processes=True)
    assert stages.sink(got.append).run(on_error="skip").stages["map"].failed == 1
    assert got == [*range(500)] * 2


@pytest.mark.parametrize("manage", [managed, amanaged])
@pytest.mark.parametrize("how", [{}, {"workers": 2}], ids=str)
@pytest.mark.parametrize(("error", "expected"), [(None, None), (OSError, PipelineError), (KeyboardInterrupt,) * 2])
def test_context_managers_are_entered_and_always_exited(manage, how, error, expected):
    events = []
    source = manage(events, "source", itertools.count() if error else [1, 2])
    stages = Pipeline(source).map(manage(events, "stage", square), **how)
    with pytest.raises(expected) if error else nullcontext():
        stages.sink(manage(events, "sink", Flaky(bool(error), error))).run()
    why = f": {expected.__name__}" if error else ""
    assert sorted(events) == [
        *(f"enter {name}" for name in ("sink", "source", "stage")),
        *(f"exit {name}{why}" for name in ("sink", "source", "stage")),
    ]


def test_a_file_is_closed_and_a_generator_too():
    events, file = [], io.StringIO("1\n2\n")

    def endless():
        with managed(events, "generator", None):
            yield from itertools.count()

    assert list(Pipeline(file).map(int)) == [1, 2]
    for _ in Pipeline(endless).map(square, workers=2):
        break
    assert file.closed
    assert events == ["enter generator", "exit generator: GeneratorExit"]


def test_a_connection_stays_on_the_thread_that_opened_it():
    @contextmanager
    def database():
        with closing(sqlite3.connect(":memory:")) as connection:
            yield lambda number: connection.execute("SELECT ? + 1", [number]).fetchone()[0]

    stages = Pipeline([1]).map(database()).map(square, workers=2).sink(database())
    assert stages.start().result().stages["sink"].passed == 1
    assert stages.run().stages["sink"].passed == 1


@pytest.mark.slow
def test_each_process_enters_and_exits_a_stage(tmp_path):
    assert list(Pipeline([2, 3]).map(recorded(tmp_path / "clean"), workers=1, processes=True)) == [4, 9]
    with pytest.raises(PipelineError, match="ZeroDivisionError"):
        Pipeline([0]).map(recorded(tmp_path / "failed", reciprocal), workers=1, processes=True).run()
    assert (tmp_path / "clean").read_text() == (tmp_path / "failed").read_text() == "1\n0\n"


@anywhere
def test_a_generators_context_manager_is_made_anew_with_its_arguments_for_each_run(how):
    def adding(first, *, second):
        yield lambda number: number + first + second

    async def aadding(first, *, second):
        yield lambda number: number + first + second

    stages = Pipeline([1]).map(contextmanager(adding)(10, second=20), **how)
    stages = stages.map(asynccontextmanager(aadding)(100, second=200), **how)
    assert list(stages) == list(stages) == [331]


@anywhere
@pytest.mark.parametrize("moment", ["enter", "exit"])
def test_a_context_manager_that_fails_fails_the_run(how, moment):
    @contextmanager
    def brittle():
        if moment == "exit":
            yield square
        raise OSError(f"cannot {moment}")

    with pytest.raises(PipelineError, match=f"Stage 'brittle' failed: OSError: cannot {moment}"):
        Pipeline([1]).map(brittle(), **how).run(on_error="skip")


@anywhere
def test_a_context_manager_that_gives_no_function_is_refused(how):
    with pytest.raises(PipelineError, match="must give a function"):
        Pipeline([1]).map(contextmanager(lambda: (yield))(), **how).run()


@pytest.mark.slow
def test_a_stage_that_cannot_reach_its_process_is_not_skipped_item_by_item():
    lock = threading.Lock()
    with pytest.raises(PipelineError, match=r"cannot pickle.*inside the function"):
        Pipeline(itertools.count()).map(lambda _: lock.locked(), processes=True).run(on_error="skip")


def test_leaving_a_loop_raises_no_failure_of_a_later_item(leftovers):
    first = threading.Event()
    items = iter(Pipeline([1, 0]).map(lambda number: number or (first.wait(PATIENCE) and 1 / 0), workers=1))
    assert next(items) == 1
    first.set()
    until(lambda: not leftovers())
    items.close()


def test_nothing_is_taken_from_the_source_if_the_sink_cannot_be_entered():
    numbers = itertools.count()
    with pytest.raises(PipelineError, match="Stage 'sink' failed"):
        Pipeline(numbers).map(square, workers=2).sink(contextmanager(reciprocal)(1)).run()
    assert next(numbers) == 0


@anywhere
def test_cancelling_a_started_run_stops_it(how, leftovers):
    events, flowing = [], threading.Event()
    running = Pipeline(itertools.count()).map(square, **how).sink(managed(events, "sink", lambda _: flowing.set()))
    running = running.start()
    assert flowing.wait(PATIENCE) and running.running()
    assert running.cancel()
    assert events[-1] == "exit sink: CancelledError"
    assert not leftovers()
    with pytest.raises(CancelledError):
        running.result()


def test_cancelling_ends_a_backoff():
    running = Pipeline([1]).map(flaky := Flaky(1), retries=1, backoff=3600).start()
    until(lambda: flaky.calls)
    assert running.cancel()


def test_cancelling_arun_stops_a_source_that_is_waiting(leftovers):
    events, flowing = [], asyncio.Event()

    async def source():
        with managed(events, "source", None):
            yield 1
            await asyncio.Future()

    async def sink(_):
        flowing.set()

    async def main():
        running = asyncio.create_task(Pipeline(source).map(square, workers=2).sink(sink).arun())
        await flowing.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert len(events) == 2
        assert not leftovers()

    asyncio.run(main())


def test_async_iteration_raises_a_failure_and_can_be_left(leftovers):
    async def main():
        with pytest.raises(PipelineError):
            [item async for item in Pipeline([0]).map(reciprocal)]
        async for _ in Pipeline(itertools.count()).map(square, workers=2):
            break

    asyncio.run(main())
    assert not leftovers()
