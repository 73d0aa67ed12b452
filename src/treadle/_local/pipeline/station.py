"""A stage that has workers. A thread of its own feeds it, so that results flow on while the source is quiet."""

import decimal
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic
from typing import Any

from treadle._local.pipeline.inline import Flow, Stopwatch, expanded, reporting
from treadle._local.pipeline.report import failure
from treadle._local.pipeline.segments import Segment, Stopped
from treadle._local.pipeline.stages import Kind, Stage, is_task, prepared
from treadle._local.pool.calls import Call, Policy, is_async
from treadle._local.pool.child import enter_stage, leave_stage, run_stage
from treadle._local.pool.lanes import ExecutorLanes, Lanes, LoopLanes, ThreadLanes
from treadle._local.pool.processes import ProcessLanes
from treadle._local.pool.scheduler import Scheduler

AHEAD = 4  # Items for each worker, so that one slow item does not idle the others at once.
_NO_KEYWORDS: dict[str, Any] = {}


class Window:
    """Bounds the items between a stage's feeder and its consumer to about a tenth of a second's worth.

    So quick items travel in large batches, while a slow sink leaves the source only a few items ahead.
    """

    MOST = 4_096
    TOO_SMALL, TOO_LARGE = 0.05, 0.2  # Seconds for its items to pass.

    def __init__(self, least: int) -> None:
        self._room: SimpleQueue[None] = SimpleQueue()
        self.wait_for_room = self._room.get
        self._least = self._size = self._left = least
        self._owed = 0
        self._turned = monotonic()
        self.widen(self._size - 1)  # The feeder waits after it has put an item in.

    def widen(self, count: int = 1) -> None:
        for _ in range(count):
            self._room.put(None)

    def release(self) -> None:
        if self._owed:
            self._owed -= 1
        else:
            self._room.put(None)
        self._left -= 1
        if not self._left:
            self._resize()

    def _resize(self) -> None:
        seconds, self._turned = monotonic() - self._turned, monotonic()
        size = self._size
        if seconds < self.TOO_SMALL:
            size = min(2 * size, self.MOST)
        elif seconds > self.TOO_LARGE:
            size = int(size * self.TOO_LARGE / 2 / seconds)
        size = max(size, self._least)
        spare = size - self._size - self._owed
        self.widen(spare)
        self._owed = max(0, -spare)
        self._size = self._left = size


class Item(Call):
    station: "Station"
    number: int
    result: Any
    error: BaseException | None

    def set_result(self, result: Any) -> None:
        self.result, self.error = result, None
        self.station.ended.put(self)

    def set_exception(self, error: BaseException) -> None:
        self.error = error
        self.station.fail(self)


class Errand(Call):
    """A call that belongs to no item, so that its failure cannot be skipped."""

    def __init__(self, on_error: Callable[[BaseException], None], function: Callable[..., None], *args: object) -> None:
        self.function, self.args, self.kwargs, self.policy = function, args, {}, Policy()
        self._on_error = on_error

    def set_result(self, result: None) -> None:
        pass

    def set_exception(self, error: BaseException) -> None:
        self._on_error(error)


class Station:
    def __init__(self, home: Segment, stage: Stage, batch: int) -> None:
        """`home`, which outlasts the workers, enters the stage if it is a context manager.

        `batch` is the size of a batch further on. The workers fill the next while the sink is busy with the last.
        """
        run = home.run
        self._run, self._stage = run, stage
        self._stats = run.stats[stage.name]
        self.scheduler = Scheduler(stage.workers, run.context)
        self.feeder = Segment(run)
        self.ended: SimpleQueue[Item | int] = SimpleQueue()  # The items, and the number of them once that is known.
        self._window = Window(AHEAD * stage.workers + batch)
        self._function, self._lanes = self._equip(home)
        run.on_stop(self._stop)

    def start(self, upstream: Callable[[Segment], Iterator[Any]]) -> None:
        self.feeder.start(lambda: self._feed(upstream), "treadle-feeder")

    def outlet(self, segment: Segment) -> Flow:
        stats, kind, watch = self._stats, self._stage.kind, Stopwatch(self._stats, exact=False)
        maps, expands, items = kind is Kind.MAP, kind is Kind.FLAT_MAP, self._in_turn()
        if self._stage.report_every:
            items = reporting(items, self._stage.report_every, lambda: self._run.tally(self._stage))
        for item in items:
            stats.received += 1
            stats.seconds += item.seconds
            if item.error is not None:
                self._run.fail(stats, item.args[0], item.error)
            elif expands:
                yield from expanded(segment, stats, watch, item.args[0], item.result)
            elif item.result is None if maps else not item.result:
                stats.dropped += 1
            else:
                yield item.result if maps else item.args[0]

    def fail(self, item: Item) -> None:
        """A failure that stops the run does not wait for its turn behind slower items."""
        if self._run.skips and isinstance(item.error, Exception):
            self.ended.put(item)
        elif item.error is not None:
            with suppress(Stopped):
                self._run.fail(self._stats, item.args[0], item.error, overtaking=True)

    def _equip(self, home: Segment) -> tuple[Any, Lanes]:
        stage, scheduler = self._stage, self.scheduler
        if stage.processes:
            arithmetic = scheduler.new_context().run(decimal.getcontext)
            greeting = Errand(self._break, enter_stage, stage.given, stage.kind, arithmetic)
            return run_stage, ProcessLanes(scheduler, greeting, Errand(self._break, leave_stage))
        function = home.function(stage.name, stage.given)
        if stage.executor:
            # A task goes as it is, for its executor to recognise. It cannot be a generator.
            function = function if is_task(function) else prepared(function, stage.kind)
            return function, ExecutorLanes(scheduler, stage.executor, self._break)
        function = prepared(function, stage.kind)
        return function, (LoopLanes if is_async(function) else ThreadLanes)(scheduler, self._run.loop)

    def _feed(self, upstream: Callable[[Segment], Iterator[Any]]) -> None:
        run, put, wait_for_room = self._run, self.scheduler.put, self._window.wait_for_room
        function, policy, lanes, count = self._function, self._stage.policy, self._lanes, 0
        with run.flowing(self.feeder, upstream) as values:
            for value in values:
                item = Item()
                item.function, item.args, item.kwargs = function, (value,), _NO_KEYWORDS
                item.policy, item.lanes, item.station, item.number = policy, lanes, self, count
                put(item)
                count += 1
                wait_for_room()
        self.feeder.leave()
        self.scheduler.close()
        self.ended.put(count)

    def _in_turn(self) -> Iterator[Item]:
        run, release = self._run, self._window.release
        early: dict[int, Item] = {}
        turn, total = 0, -1
        while turn != total:
            item = early.pop(turn, None) or self.ended.get()
            if run.stopped:
                raise Stopped
            if isinstance(item, int):
                total = item
            elif item.number != turn and run.ordered:
                early[item.number] = item
            else:
                turn += 1
                yield item
                release()

    def _break(self, error: BaseException) -> None:
        self._run.stop(failure(self._stage.name, error))

    def _stop(self) -> None:
        self.scheduler.abort()
        self._window.widen()
        self.ended.put(-1)
