import asyncio
import contextvars
import io
import itertools
import logging
import re
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

import pytest

from tests.local.sample import ConcurrencyCounter, Flaky, asquare, pid, reciprocal, square
from tests.support.waiting import PATIENCE, until
from treadle import InvalidOption, Pipeline, PipelineError, Pool, discard, log_sink
from treadle._local.pipeline.concurrent_stage import ITEMS_PER_WORKER, InFlightLimit

IN_PROCESSES = pytest.param({"workers": 2, "processes": True}, marks=pytest.mark.slow, id="processes")
on_workers = pytest.mark.parametrize("how", [{"workers": 2}, IN_PROCESSES], ids=str)
anywhere = pytest.mark.parametrize("how", [{}, {"workers": 2}, IN_PROCESSES], ids=str)


def generator():
    yield from range(3)


async def async_generator():
    for number in range(3):
        yield number


def polled(awaited):
    numbers = iter(range(3))
    return (lambda: asyncio.sleep(0, next(numbers, None))) if awaited else (lambda: next(numbers, None))


@pytest.mark.parametrize(
    "make",
    [generator, lambda: generator, async_generator, lambda: async_generator, lambda: polled(0), lambda: polled(1)],
)
def test_sources(make):
    assert list(Pipeline(make())) == [0, 1, 2]


@pytest.mark.parametrize("read", [generator, async_generator])
def test_a_function_that_returns_a_generator_is_called_once(read):
    assert list(itertools.islice(Pipeline(lambda: read()), 4)) == [0, 1, 2]


def test_a_function_whose_code_would_never_run_is_refused():
    numbers = Pipeline([1])
    for function in generator, async_generator:
        for add in numbers.filter, numbers.sink:
            with pytest.raises(InvalidOption, match="has a yield"):
                add(function)
    for function in contextmanager(generator), asynccontextmanager(async_generator):
        for add in Pipeline, numbers.map, numbers.sink:
            with pytest.raises(InvalidOption, match=r"generator\(\.\.\.\), and not"):
                add(function)


def test_a_failure_is_one_line_with_its_hints_and_without_a_traceback():
    def fail(item):
        error = ValueError(item)
        error.__notes__ = ["A hint.", "In its last attempt:\nTraceback"]
        raise error

    with pytest.raises(PipelineError, match=r"^Stage 'fail' failed on 1: ValueError: 1 A hint\.$"):
        Pipeline([1]).map(fail).run()


def test_a_quick_stage_that_seldom_returns_a_coroutine_has_it_awaited(monkeypatch):
    monkeypatch.setattr("treadle._local.pipeline.inline.QUICK_SECONDS", 1)  # However busy the machine is.
    squares = Pipeline(range(3000)).map(lambda number: (square if number % 700 else asquare)(number))
    assert list(squares) == [square(number) for number in range(3000)]


@anywhere
def test_only_none_drops_an_item(how):
    assert list(Pipeline([0, "", None, [], False]).map(lambda item: item, **how)) == [0, "", [], False]


def test_a_pipeline_is_a_value_that_can_be_extended_and_run_again():
    numbers = Pipeline([1, 2])
    squares = numbers.map(square)
    assert (list(squares), list(squares), list(numbers)) == ([1, 4], [1, 4], [1, 2])


def test_the_report_counts_each_stage_under_its_name():
    report = (
        Pipeline(range(10))
        .map(reciprocal, workers=2)
        .filter(lambda share: share < 0.3)
        .flat_map(lambda share: [share] * 2, name="twice")
        .map(square)
        .map(square)
        .batch(5)
        .sink(discard)
        .run(on_error="skip")
    )
    assert {name: (s.received, s.passed, s.dropped, s.failed) for name, s in report.stages.items()} == {
        "source": (10, 10, 0, 0),
        "reciprocal": (10, 9, 0, 1),
        "filter": (9, 6, 3, 0),
        "twice": (6, 12, 0, 0),
        "square": (12, 12, 0, 0),
        "square_2": (12, 12, 0, 0),
        "batch": (12, 3, 0, 0),
        "sink": (3, 3, 0, 0),
    }


@pytest.mark.parametrize("how", [{}, {"workers": 2}], ids=str)
def test_the_report_and_the_display_name_the_slowest_stage(how, capsys):
    report = Pipeline(range(4)).map(square).map(lambda _: time.sleep(0.2), name="[nap]", **how).run(progress=True)
    assert report.slowest == "[nap]"
    assert report.stages["[nap]"].seconds >= 0.8
    assert "The slowest stage is [nap]" in str(report)
    shown = capsys.readouterr().err
    assert "Items/s" in shown and "4 of 4" in shown
    assert re.search(r"\[nap\].*slowest", shown)


def test_stages_with_no_workers_run_on_the_callers_thread_and_so_does_the_sink(leftovers):
    here, seen = threading.current_thread(), set()
    assert list(Pipeline([1]).map(lambda _: (threading.current_thread(), leftovers()))) == [(here, set())]
    Pipeline(range(100)).map(square, workers=4).sink(lambda _: seen.add(threading.current_thread())).run()
    assert seen == {here}


def test_a_stage_runs_as_many_items_at_once_as_it_has_workers():
    counter, three = ConcurrencyCounter(), threading.Barrier(3, timeout=PATIENCE)

    def meet(_):
        with counter:
            three.wait()

    Pipeline(range(30)).map(meet, workers=3).run()
    with ThreadPoolExecutor(8) as executor:
        Pipeline(range(30)).map(meet, workers=3, executor=executor).run()
    assert counter.most == 3


def test_unordered_items_overtake_a_slow_one(gate):
    got = []

    def take(number):
        got.append(number)
        if len(got) == 99:
            gate.set()

    Pipeline(range(100)).map(lambda n: n or (gate.wait(PATIENCE) and n), workers=2).sink(take).run(ordered=False)
    assert got == [*range(1, 100), 0]


@on_workers
def test_results_flow_while_the_source_is_quiet(how, gate):
    def source():
        yield 2
        assert gate.wait(PATIENCE)

    Pipeline(source).map(square, **how).sink(lambda _: gate.set()).run()


@anywhere
def test_a_sink_that_blocks_holds_the_source_back(how, gate):
    numbers = itertools.count()
    running = Pipeline(numbers).map(square, **how).sink(lambda _: gate.wait(PATIENCE)).start()
    ahead = ITEMS_PER_WORKER * how["workers"] if how else 1
    until(lambda: repr(numbers) == f"count({ahead})")
    with pytest.raises(TimeoutError):
        running.result(0.1)
    assert next(numbers) == ahead
    gate.set()
    assert running.cancel()


@pytest.mark.parametrize("how", [{}, {"workers": 2}], ids=str)
def test_an_endless_source_keeps_a_bounded_number_of_items(how):
    alive = weakref.WeakSet()

    def source():
        alive.add(item := set_member())
        return item

    set_member = type("Item", (), {})
    items = itertools.islice(Pipeline(source).map(lambda item: item, **how), 4 * InFlightLimit.MAX_SIZE)
    assert max(len(alive) for _ in items) <= InFlightLimit.MAX_SIZE + 10


def test_an_inline_flat_map_may_be_endless():
    assert list(itertools.islice(Pipeline([5]).flat_map(itertools.count).map(square, workers=2), 2)) == [25, 36]


@anywhere
def test_a_stage_retries(how):
    assert sorted(Pipeline([1, 2]).map(Flaky(2), retries=4, backoff=0.001, **how)) == [1, 2]
    with pytest.raises(PipelineError, match="OSError"):
        Pipeline([1]).map(Flaky(2), retries=1, backoff=0.001, **how).run()


def test_a_generator_that_is_retried_yields_nothing_twice():
    flaky = Flaky(1)

    def halves(_):
        yield "first"
        yield flaky("second")

    assert list(Pipeline([0]).flat_map(halves, retries=1, backoff=0)) == ["first", "second"]


@pytest.mark.slow
def test_a_process_stage_leaves_this_process():
    assert pid() not in list(Pipeline(range(5)).map(pid, processes=True))


def test_any_executor_runs_a_stage_and_stays_open():
    with Pool(2) as pool, ThreadPoolExecutor(2) as threads:
        assert list(Pipeline([2, 3]).map(asquare, executor=pool).map(square, executor=threads)) == [16, 81]
        with pytest.raises(PipelineError, match="cannot run async functions"):
            Pipeline([2]).map(asquare, executor=threads).run(on_error="skip")
    with pytest.raises(PipelineError, match="shut down"):
        Pipeline([2]).map(square, executor=pool).run(on_error="skip")


def test_async_code_lends_its_loop_and_is_not_blocked(gate):
    loops = set()

    async def note(number):
        loops.add(asyncio.get_running_loop())
        return number

    async def main():
        stages = Pipeline(async_generator()).filter(lambda _: gate.wait(PATIENCE)).map(note, workers=2).map(note)
        asyncio.get_running_loop().call_later(0.01, gate.set)
        assert (await stages.sink(note).arun()).stages["sink"].passed == 3
        assert [number async for number in Pipeline(range(3)).map(note)] == [0, 1, 2]
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(main())


def test_stages_see_the_callers_context():
    (request := contextvars.ContextVar("request")).set("here")

    async def aget(seen):
        return [*seen, request.get()]

    stages = Pipeline([[]]).map(lambda seen: [request.get()], workers=1).map(aget, workers=1).map(aget)
    assert list(stages) == [["here"] * 3]


@pytest.mark.parametrize("how", [{}, {"workers": 2}], ids=str)
def test_statistics_are_logged_every_so_many_items(how, caplog):
    caplog.set_level(logging.INFO)
    Pipeline(range(2500)).map(square, report_every=1000, **how).run()
    assert [line.split(", 0 dropped")[0] for line in caplog.messages] == [
        "square: 1,000 received, 1,000 passed",
        "square: 2,000 received, 2,000 passed",
    ]


def test_the_logging_sink_keeps_items_as_text(caplog):
    caplog.set_level(logging.INFO)
    Pipeline(["%s {}", "\x1b[2J"]).sink(log_sink("got {}")).run()
    assert caplog.messages[0] == "got %s {}"
    assert "\x1b" not in caplog.messages[1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Pipeline(5), "source must be an iterable"),
        (lambda: Pipeline([]).map(square(2)), "Pass the function without calling it"),
        (lambda: Pipeline([]).map(square, worker=2), "Did you mean 'workers'"),
        (lambda: Pipeline([]).map(square, processes=4), "workers=4, processes=True"),
        (lambda: Pipeline([]).map(square, processes=True, executor=Pool()), "Keep one"),
        (lambda: Pipeline([]).map(square).map(abs, name="square"), "has a stage named 'square' already"),
        (lambda: Pipeline([]).batch(0), "size must be an integer from 1"),
        (lambda: Pipeline([]).sink(io.StringIO().write, workers=2), "no option 'workers'"),
        (lambda: Pipeline([]).run(on_error="ignore"), "'raise' or 'skip'"),
        (lambda: log_sink("got {item}"), "template must be"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InvalidOption, match=message):
        mistake()
