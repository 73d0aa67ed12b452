"""What all the threads of one run share: its options, its counts, and whether and why it has stopped."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import replace

from treadle._base.contexts import context_copier
from treadle._local import forks
from treadle._local.exits import STOP_TIMEOUT
from treadle._local.loops import Loop
from treadle._local.pipeline.report import NO_ITEM, Report, StageStats, log, stage_error
from treadle._local.pipeline.stages import Kind, Stage


class Stopped(BaseException):
    """Unwinds a thread of a run that has stopped. `RunState.error` has the reason."""


class RunState:
    def __init__(self, stages: Sequence[Stage], loop: Loop, on_error: str = "raise", ordered: bool = True) -> None:
        self.stages, self.loop, self.skips, self.ordered = stages, loop, on_error == "skip", ordered
        self.stats = {stage.name: StageStats(stage.name, stage.workers) for stage in stages}
        self.process = forks.this_process()
        self.context = context_copier(copy_context())()
        self.stopped = False  # It is read for every item, where asking `stop_event` would be too slow.
        self.stop_event = threading.Event()
        self.error: BaseException | None = None
        self.deadline = math.inf
        self._on_stop: list[Callable[[], None]] = []
        self._lock = threading.RLock()
        self._began = time.perf_counter()

    def on_stop(self, callback: Callable[[], None]) -> None:
        with self._lock:
            self._on_stop.append(callback)
        if self.stopped:
            callback()

    def stop(self, error: BaseException) -> bool:
        """Stop the run. Return False if it has stopped for another reason already."""
        with self._lock:
            if self.stopped:
                return error is self.error or getattr(error, "__cause__", None) is self.error
            self.error, self.deadline, self.stopped = error, time.monotonic() + STOP_TIMEOUT, True
        self.stop_event.set()
        for callback in self._on_stop:
            callback()
        return True

    def fail(self, stats: StageStats, item: object, error: BaseException, *, uncounted: bool = False) -> None:
        """Record that an item is out of attempts, and raise `Stopped` unless the run goes on without it."""
        forks.exit_if_forked(self.process, error)
        with self._lock:
            if self.stopped:
                raise Stopped
            stats.received += uncounted
            stats.failed += 1
            reason = stage_error(stats.name, error, item) if isinstance(error, Exception) else error
        if item is NO_ITEM or not (self.skips and isinstance(error, Exception)):
            self.stop(reason)
            raise Stopped
        log.warning("%s. The item is skipped.", str(reason).rstrip("."))

    def snapshot(self, stage: Stage) -> StageStats:
        """Return a copy of the stage's figures, filling in those that follow from the others and are not counted."""
        stats = replace(self.stats[stage.name])
        if stage.kind is Kind.SOURCE:
            stats.received = stats.passed
        elif stage.kind in (Kind.MAP, Kind.FILTER, Kind.SINK):
            stats.passed = max(0, stats.received - stats.dropped - stats.failed)
        return stats

    def report(self) -> Report:
        return Report({stage.name: self.snapshot(stage) for stage in self.stages}, time.perf_counter() - self._began)
