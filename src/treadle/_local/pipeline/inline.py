"""Stages that run on the thread that asks for their items, each as a generator."""

from collections.abc import AsyncIterable, Callable, Generator, Iterable, Iterator
from itertools import islice
from time import perf_counter
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from treadle._local import forks
from treadle._local.pipeline.report import NO_ITEM, StageStats, show
from treadle._local.pipeline.stage_thread import StageThread
from treadle._local.pipeline.stages import Kind, Stage, eager
from treadle._local.pipeline.state import RunState, Stopped

Items = Generator[Any, None, None]

# The items that go untimed between two samples. Python allocates no integer this small, and one more is a prime, so the
# samples do not fall in step with a pattern in the items.
SAMPLE_GAP = 250
QUICK_SECONDS = 20e-6
_FAILED = object()


class Stopwatch:
    """Times every call, unless items pass so quickly that timing and counting each would be most of their cost."""

    def __init__(self, stats: StageStats, exact: bool = False) -> None:
        self._stats, self._exact, self._began = stats, exact, perf_counter()

    def stop(self, began: float, weight: int, count: int) -> int:
        """Add the time of a call that stands for `weight` calls. Return how many may now go by untimed."""
        now, stats = perf_counter(), self._stats
        elapsed, seconds = now - self._began, now - began
        stats.seconds += seconds if weight == 1 else max(seconds, min(seconds * weight, elapsed - stats.seconds))
        return SAMPLE_GAP if count > 2 * SAMPLE_GAP and elapsed < count * QUICK_SECONDS and not self._exact else 0


def source(thread: StageThread, stage: Stage) -> Items:
    """Return the source's items. This is not a generator itself, since every item would have to pass through it."""
    stats = thread.run.stats[stage.name]
    entered = thread.enter(stage.name, stage.given)
    with thread.as_stage_error(stage.name):
        given = entered if is_source(entered) else stage.given
        is_function = callable(given) and not isinstance(given, Iterable | AsyncIterable)
        iterator = _call_until_none(thread, given) if is_function else thread.iterate(given)
    return counted(thread, iterator, stats, Stopwatch(stats), NO_ITEM)


def is_source(value: object) -> bool:
    return isinstance(value, Iterable | AsyncIterable) or callable(value) or hasattr(value, "__getitem__")


def _call_until_none(thread: StageThread, function: Callable[[], Any]) -> Items:
    item: Any = function()
    if isinstance(item, GeneratorType | AsyncGeneratorType):  # A plain function may return one too.
        yield from thread.iterate(item)
        return
    while (item := thread.awaiter.wait(item) if type(item) is CoroutineType else item) is not None:
        yield item
        item = function()


def counted(thread: StageThread, iterator: Iterator[Any], stats: StageStats, watch: Stopwatch, origin: object) -> Items:
    """Count and time the items of a source, or those that a `flat_map` makes of `origin`. Either may be endless."""
    run, began = thread.run, perf_counter()
    gap = untimed = 0
    process = run.process
    try:
        for item in iterator:
            if process.forked:
                forks.exit_fork()
            if run.stopped:
                raise Stopped
            if untimed:
                untimed -= 1
            else:
                stats.passed += gap + 1
                gap = untimed = watch.stop(began, gap + 1, stats.passed)
            yield item
            if not untimed:
                if run.stopped:
                    raise Stopped
                began = perf_counter()
        forks.exit_if_forked(process)
    except Exception as error:
        run.fail(stats, origin, error)
    finally:
        stats.passed += gap - untimed
        if isinstance(iterator, GeneratorType):
            iterator.close()


def flattened(thread: StageThread, stats: StageStats, watch: Stopwatch, item: object, outputs: Any) -> Items:
    """Yield what a `flat_map` made of one item, which counts as dropped if that is nothing."""
    try:
        iterator = thread.iterate(() if outputs is None else outputs)
    except Exception as error:
        return thread.run.fail(stats, item, error)
    before = stats.passed + stats.failed
    yield from counted(thread, iterator, stats, watch, item)
    stats.dropped += stats.passed + stats.failed == before


def batches(items: Iterator[Any], size: int, stats: StageStats) -> Items:
    while batch := list(islice(items, size)):
        stats.received += len(batch)
        stats.passed += 1
        yield batch


def reporting(run: RunState, stage: Stage, items: Iterator[Any]) -> Iterator[Any]:
    """Return the items, and show the stage's figures as they pass if it has `report_every`."""

    def reported() -> Items:
        for count, item in enumerate(items, 1):
            yield item
            if count % stage.report_every == 0:
                show(str(run.snapshot(stage)))

    return reported() if stage.report_every else items


class InlineStage:
    def __init__(self, thread: StageThread, stage: Stage) -> None:
        self._thread, self._stage = thread, stage
        self._stats = thread.run.stats[stage.name]
        self._watch = Stopwatch(self._stats, exact=bool(stage.report_every))
        self._gap = 0
        function = thread.function(stage.name, stage.given)
        self._function = eager(function, stage.kind) if stage.policy.retries else function

    def apply(self, items: Iterator[Any]) -> Items:
        """One loop serves all kinds and counts in bulk, since a call or a counter for each item costs a tenth more."""
        function, stats, kind = self._function, self._stats, self._stage.kind
        maps, filters, flattens = kind is Kind.MAP, kind is Kind.FILTER, kind is Kind.FLAT_MAP
        untimed, process = 0, self._thread.run.process
        try:
            for item in items:
                try:
                    if untimed:
                        untimed -= 1
                        if type(result := function(item)) is CoroutineType:  # Only some calls may return one.
                            result = self._thread.awaiter.wait(result)
                    else:
                        result = self._timed(item)
                        untimed = self._gap
                except Exception as error:
                    if (result := self._retry(item, error)) is _FAILED:
                        continue
                if process.forked:
                    forks.exit_fork()
                if maps:
                    if result is None:
                        stats.dropped += 1
                    else:
                        yield result
                elif filters:
                    if result:
                        yield item
                    else:
                        stats.dropped += 1
                elif flattens:
                    yield from flattened(self._thread, stats, self._watch, item, result)
        finally:
            stats.received += self._gap - untimed

    def _timed(self, item: object) -> object:
        weight, self._gap = self._gap + 1, 0
        self._stats.received += weight
        result, self._gap = self._attempt(item, weight)
        return result

    def _attempt(self, item: object, weight: int = 1) -> tuple[object, int]:
        """Return the result, and how many calls may now go by untimed, which is none if they need awaiting."""
        began = perf_counter()
        try:
            result = self._function(item)
            if awaited := type(result) is CoroutineType:
                result = self._thread.awaiter.wait(result)
        finally:
            gap = self._watch.stop(began, weight, self._stats.received)
        return result, 0 if awaited else gap

    def _retry(self, item: object, error: Exception) -> object:
        run, failures = self._thread.run, 0
        while True:
            forks.exit_if_forked(run.process, error)
            delay, failures = self._stage.policy.after_failure(error, failures)
            if run.stop_event.wait(delay or 0):
                self._stats.received -= 1  # It has neither passed nor failed.
                raise Stopped
            if delay is None:
                run.fail(self._stats, item, error)
                return _FAILED
            try:
                return self._attempt(item)[0]
            except Exception as again:
                error = again
