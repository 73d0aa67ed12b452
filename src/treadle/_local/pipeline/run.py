"""One run of a pipeline: starting its threads, stopping them all for any reason, and clearing up."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, InvalidStateError
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from treadle._base.contexts import context_copier
from treadle._base.futures import PromptFuture
from treadle._local import forks
from treadle._local.exits import GRACE, unfinished
from treadle._local.loops import Loop
from treadle._local.pipeline import inline
from treadle._local.pipeline.progress import Display
from treadle._local.pipeline.report import NO_ITEM, PipelineError, Report, StageStats, failure, log
from treadle._local.pipeline.segments import Segment, Stopped
from treadle._local.pipeline.stages import Kind, Stage
from treadle._local.pipeline.station import Station

Build = Callable[[Segment], Iterator[Any]]

_current: ContextVar["Run | None"] = ContextVar("treadle.run", default=None)


class Run:
    """The stages after the last station, and so the sink, run in the `home` segment, on the caller's thread."""

    def __init__(
        self,
        stages: Sequence[Stage],
        *,
        skips: bool = False,
        ordered: bool = True,
        progress: bool | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.skips, self.ordered = skips, ordered
        self.stats = {stage.name: StageStats(stage.name, stage.workers) for stage in stages}
        self.loop = Loop(loop)
        self.process = forks.this_process()
        self.context = context_copier(copy_context())()
        self.context.run(_current.set, self)
        self.stopped = False
        self.error: BaseException | None = None
        self.deadline = math.inf
        self._stages = stages
        self._stations: list[Station] = []
        self._on_stop: list[Callable[[], None]] = []
        self._lock = threading.RLock()
        self.halted = threading.Event()
        self._began = time.perf_counter()
        self._display = Display(self.report, stages[0].given, progress)
        self.home = Segment(self)

    def complete(self) -> Report:
        with self.running() as items:
            deque(items, maxlen=0)
        return self.report()

    @contextmanager
    def running(self) -> Iterator[Iterator[Any]]:
        """The last stage's items. Whatever ends the block, everything has stopped when it is left."""
        unfinished.setdefault(self)
        try:
            with self.flowing(self.home, self._start) as items:
                yield items
        finally:
            self.finish()
        if isinstance(self.error, PipelineError):
            self.error.report = self.report()
        if self.error:
            raise self.error

    @contextmanager
    def flowing(self, segment: Segment, build: Build) -> Iterator[Iterator[Any]]:
        """A segment's items. An error stops the run before the segment's generators close, and is not raised."""
        items: Iterator[Any] = iter(())
        with self._stopping(), segment.generators, self._stopping():
            with self._stopping():
                items = build(segment)
            yield items

    def on_stop(self, callback: Callable[[], None]) -> None:
        with self._lock:
            self._on_stop.append(callback)
        if self.stopped:
            callback()

    def stop(self, error: BaseException) -> bool:
        """False if the run has stopped for another reason already."""
        with self._lock:
            if self.stopped:
                return error is self.error or getattr(error, "__cause__", None) is self.error
            self.error, self.deadline, self.stopped = error, time.monotonic() + GRACE, True
        self.halted.set()
        for callback in self._on_stop:
            callback()
        return True

    def fail(self, stats: StageStats, item: object, error: BaseException, *, overtaking: bool = False) -> None:
        """An item is out of attempts. Returns only if the run goes on without it."""
        forks.end_if_forked(self.process, error)
        with self._lock:
            if self.stopped:
                raise Stopped
            stats.received += overtaking
            stats.failed += 1
            reason = failure(stats.name, error, item) if isinstance(error, Exception) else error
        if item is NO_ITEM or not (self.skips and isinstance(error, Exception)):
            self.stop(reason)
            raise Stopped
        log.warning("%s. The item is skipped.", str(reason).rstrip("."))

    def tally(self, stage: Stage) -> StageStats:
        """A copy of the stage's figures, with those that follow from the others and so are not counted."""
        stats = replace(self.stats[stage.name])
        if stage.kind is Kind.SOURCE:
            stats.received = stats.passed
        elif stage.kind in (Kind.MAP, Kind.FILTER, Kind.SINK):
            stats.passed = max(0, stats.received - stats.dropped - stats.failed)
        return stats

    def report(self) -> Report:
        return Report({stage.name: self.tally(stage) for stage in self._stages}, time.perf_counter() - self._began)

    def finish(self) -> None:
        self.home.leaving = True
        try:
            with self._stopping():
                self._join()
            if self.stopped:  # Perhaps by Ctrl-C just now. A second one gives up waiting.
                self._join()
        finally:
            self.home.leave()
            self.loop.join()
            self._display.close()
            unfinished.pop(self, None)

    def at_exit(self, interrupted: bool) -> None:
        """A run in the background goes on to its end. An iteration that was given up has none."""
        if interrupted or self.home.thread is None:
            self.stop(CancelledError())
        if self.home.thread is None:
            self.finish()
        self.home.join(self.finish)

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except Stopped:
            pass
        except GeneratorExit as error:  # A loop was left. What failed after its last item is no concern of it.
            self.stop(error)
            raise
        except BaseException as error:
            forks.end_if_forked(self.process, error)
            self.stop(error)

    def _join(self) -> None:
        while self._stations:
            station = self._stations[0]
            station.feeder.join(station.feeder.leave)
            station.scheduler.join()
            self._stations.remove(station)

    def _start(self, home: Segment) -> Iterator[Any]:
        self._display.open()
        build: Build = partial(_source, self._stages[0])
        starts = []
        for position, stage in enumerate(self._stages[1:], 1):
            if stage.workers:
                batch = next((later.given for later in self._stages[position:] if later.kind is Kind.BATCH), 0)
                self._stations.append(station := Station(home, stage, batch))
                starts.append(partial(station.start, build))
                build = partial(_outlet, station)
            else:
                build = partial(_inline, stage, build)
        items = build(home)  # First, so that nothing is taken from the source if the sink cannot be entered.
        for start in starts:
            start()
        return items


def _source(stage: Stage, segment: Segment) -> Iterator[Any]:
    return segment.generators.enter_context(closing(inline.source(segment, stage)))


def _outlet(station: Station, segment: Segment) -> Iterator[Any]:
    return segment.generators.enter_context(closing(station.outlet(segment)))


def _inline(stage: Stage, upstream: Build, segment: Segment) -> Iterator[Any]:
    items, stats = upstream(segment), segment.run.stats[stage.name]
    if stage.report_every:
        items = inline.reporting(items, stage.report_every, partial(segment.run.tally, stage))
    if stage.kind is Kind.BATCH:
        return inline.batches(items, stage.given, stats)
    return segment.generators.enter_context(closing(inline.Step(segment, stage).flow(items)))


class Started(PromptFuture[Report]):
    """A run on a thread of its own. Unlike other futures, it can be cancelled while it runs."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        unfinished[run] = None
        run.home.start(self._complete, "treadle-pipeline")

    def running(self) -> bool:
        return not self.done()

    def cancel(self) -> bool:
        """Stop the run, and wait until it has cleared up."""
        if not self.done():
            self.stop()
            if _current.get() is self._run:  # A stage that cancels cannot wait for itself.
                return True
            self.join()
        return super().cancel()

    def stop(self) -> None:
        self._run.stop(CancelledError())

    def join(self) -> None:
        self._run.home.join(self._run.finish)

    def _complete(self) -> None:
        with suppress(InvalidStateError):  # It was cancelled while a stage blocked.
            try:
                report = self._run.complete()
            except CancelledError:
                super().cancel()
            except BaseException as error:
                self.set_exception(error)
            else:
                self.set_result(report)
