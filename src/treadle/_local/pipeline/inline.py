"""Stages that run on the thread that asks for their items, each as a generator."""

from collections.abc import AsyncIterable, Callable, Generator, Iterable, Iterator
from itertools import islice
from time import perf_counter
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from treadle._local import forks
from treadle._local.pipeline.report import NO_ITEM, StageStats, tell
from treadle._local.pipeline.segments import Segment, Stopped
from treadle._local.pipeline.stages import Kind, Stage, prepared

Flow = Generator[Any, None, None]

GAP = 250  # Python allocates no integer this small. With the timed item it makes a prime, in step with no pattern.
QUICK = 20e-6
_FAILED = object()


class Stopwatch:
    """Times every call, unless items pass so quickly that timing and counting each would be most of their cost."""

    def __init__(self, stats: StageStats, exact: bool) -> None:
        self._stats, self._exact, self._began = stats, exact, perf_counter()

    def stop(self, began: float, weight: int, count: int) -> int:
        """Add a call that stands for `weight` of them, and say how many may now go by untimed."""
        now, stats = perf_counter(), self._stats
        elapsed, seconds = now - self._began, now - began
        stats.seconds += seconds if weight == 1 else max(seconds, min(seconds * weight, elapsed - stats.seconds))
        return GAP if count > 2 * GAP and elapsed < count * QUICK and not self._exact else 0


def source(segment: Segment, stage: Stage) -> Flow:
    """Not a generator itself, which every item would have to pass through."""
    stats = segment.run.stats[stage.name]
    entered = segment.enter(stage.name, stage.given)
    with segment.blaming(stage.name):
        iterator = _iterator(segment, entered if is_source(entered) else stage.given)
    return drawn(segment, iterator, stats, Stopwatch(stats, exact=False), NO_ITEM)


def is_source(value: object) -> bool:
    return isinstance(value, Iterable | AsyncIterable) or callable(value) or hasattr(value, "__getitem__")


def _iterator(segment: Segment, given: Any) -> Iterator[Any]:
    if callable(given) and not isinstance(given, Iterable | AsyncIterable):
        return _called(segment, given)
    return segment.iterate(given)


def _called(segment: Segment, function: Callable[[], Any]) -> Flow:
    item: Any = function()
    if isinstance(item, GeneratorType | AsyncGeneratorType):  # Also from `lambda: read(path)`.
        yield from segment.iterate(item)
        return
    while (item := segment.portal.wait(item) if type(item) is CoroutineType else item) is not None:
        yield item
        item = function()


def drawn(segment: Segment, iterator: Iterator[Any], stats: StageStats, watch: Stopwatch, origin: object) -> Flow:
    """The items of a source, or those that a `flat_map` makes of `origin`. Either may be endless."""
    run, began = segment.run, perf_counter()
    gap = untimed = 0
    process = run.process
    try:
        for item in iterator:
            if process.forked:
                forks.end()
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
        forks.end_if_forked(process)
    except Exception as error:
        segment.run.fail(stats, origin, error)
    finally:
        stats.passed += gap - untimed
        if isinstance(iterator, GeneratorType):
            iterator.close()


def expanded(segment: Segment, stats: StageStats, watch: Stopwatch, item: object, outputs: Any) -> Flow:
    """What a `flat_map` made of one item. It was dropped if that is nothing."""
    try:
        iterator = segment.iterate(() if outputs is None else outputs)
    except Exception as error:
        return segment.run.fail(stats, item, error)
    before = stats.passed + stats.failed
    yield from drawn(segment, iterator, stats, watch, item)
    stats.dropped += stats.passed + stats.failed == before


def batches(items: Iterator[Any], size: int, stats: StageStats) -> Flow:
    while batch := list(islice(items, size)):
        stats.received += len(batch)
        stats.passed += 1
        yield batch


def reporting(items: Iterator[Any], every: int, stats: Callable[[], StageStats]) -> Flow:
    for count, item in enumerate(items, 1):
        yield item
        if count % every == 0:
            tell(str(stats()))


class Step:
    def __init__(self, segment: Segment, stage: Stage) -> None:
        self._segment, self._stage = segment, stage
        self._stats = segment.run.stats[stage.name]
        self._watch = Stopwatch(self._stats, exact=bool(stage.report_every))
        self._gap = 0
        function = segment.function(stage.name, stage.given)
        self._function = prepared(function, stage.kind) if stage.policy.retries else function

    def flow(self, items: Iterator[Any]) -> Flow:
        """Written out, and counting only the exceptions: a call or a counter for each item costs a tenth more."""
        function, stats, kind = self._function, self._stats, self._stage.kind
        maps, filters, expands = kind is Kind.MAP, kind is Kind.FILTER, kind is Kind.FLAT_MAP
        untimed, process = 0, self._segment.run.process
        try:
            for item in items:
                try:
                    if untimed:
                        untimed -= 1
                        if type(result := function(item)) is CoroutineType:  # As from `cached(url) or fetch(url)`.
                            result = self._segment.portal.wait(result)
                    else:
                        result = self._timed(item)
                        untimed = self._gap
                except Exception as error:
                    if (result := self._retry(item, error)) is _FAILED:
                        continue
                if process.forked:
                    forks.end()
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
                elif expands:
                    yield from expanded(self._segment, stats, self._watch, item, result)
        finally:
            stats.received += self._gap - untimed

    def _timed(self, item: object) -> object:
        weight, self._gap = self._gap + 1, 0
        self._stats.received += weight
        result, self._gap = self._attempt(item, weight)
        return result

    def _attempt(self, item: object, weight: int = 1) -> tuple[object, int]:
        """The result, and how many calls may now go by untimed: none, if they need awaiting."""
        began = perf_counter()
        try:
            result = self._function(item)
            if awaited := type(result) is CoroutineType:
                result = self._segment.portal.wait(result)
        finally:
            gap = self._watch.stop(began, weight, self._stats.received)
        return result, 0 if awaited else gap

    def _retry(self, item: object, error: Exception) -> object:
        run, failures = self._segment.run, 0
        while True:
            forks.end_if_forked(run.process, error)
            delay, failures = self._stage.policy.judge(error, failures)
            if run.halted.wait(delay or 0):
                self._stats.received -= 1  # It has neither passed nor failed.
                raise Stopped
            if delay is None:
                run.fail(self._stats, item, error)
                return _FAILED
            try:
                return self._attempt(item)[0]
            except Exception as again:
                error = again
