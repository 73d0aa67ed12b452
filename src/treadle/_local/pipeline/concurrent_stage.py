"""A stage that has workers. A thread of its own feeds it, so that results flow on while the source is quiet."""

import decimal
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic
from typing import Any

from treadle._local.functions import is_async
from treadle._local.pipeline.in_process import enter_stage, exit_stage, run_stage
from treadle._local.pipeline.inline import Items, Stopwatch, flattened, reporting
from treadle._local.pipeline.report import stage_error
from treadle._local.pipeline.stage_thread import Chain, StageThread
from treadle._local.pipeline.stages import Kind, Stage, eager, is_task
from treadle._local.pipeline.state import Stopped
from treadle._local.pool.policy import Policy
from treadle._local.pool.processes import ProcessWorkers
from treadle._local.pool.scheduler import Call, Scheduler, Workers
from treadle._local.pool.workers import CoroutineWorkers, ExecutorWorkers, ThreadWorkers

ITEMS_PER_WORKER = 4  # There are several, so that one slow item does not idle the other workers at once.
_NO_KEYWORDS: dict[str, Any] = {}


class InFlightLimit:
    """A semaphore that bounds the items between a stage's feeder and its consumer to about a tenth of a second's worth.

    So quick items travel in large batches, while a slow sink leaves the source only a few items ahead.
    """

    MAX_SIZE = 4_096
    GROW_BELOW, SHRINK_ABOVE = 0.05, 0.2  # The seconds that it took for as many items as the limit to pass.

    def __init__(self, min_size: int) -> None:
        self._permits: SimpleQueue[None] = SimpleQueue()
        self.acquire = self._permits.get
        self._min_size = self._size = self._until_resize = min_size
        self._excess = 0  # The permits that are still to be withheld, after the limit has shrunk.
        self._resized_at = monotonic()
        self.add_permits(min_size - 1)  # The feeder acquires one after it has put an item in.

    def add_permits(self, count: int) -> None:
        for _ in range(count):
            self._permits.put(None)

    def release(self) -> None:
        if self._excess:
            self._excess -= 1
        else:
            self._permits.put(None)
        self._until_resize -= 1
        if not self._until_resize:
            self._resize()

    def _resize(self) -> None:
        seconds, self._resized_at = monotonic() - self._resized_at, monotonic()
        size = self._size
        if seconds < self.GROW_BELOW:
            size = min(2 * size, self.MAX_SIZE)
        elif seconds > self.SHRINK_ABOVE:
            size = int(size * self.SHRINK_ABOVE / 2 / seconds)
        size = max(size, self._min_size)
        spare = size - self._size - self._excess
        self.add_permits(spare)
        self._excess = max(0, -spare)
        self._size = self._until_resize = size


class Item(Call):
    stage: "ConcurrentStage"
    number: int
    result: Any
    error: BaseException | None

    def set_result(self, result: Any) -> None:
        self.result, self.error = result, None
        self.stage.ended.put(self)

    def set_exception(self, error: BaseException) -> None:
        self.error = error
        self.stage.fail(self)


class LifecycleCall(Call):
    """The setup or teardown of a process. It belongs to no item, so its failure cannot be skipped."""

    def __init__(self, on_error: Callable[[BaseException], None], function: Callable[..., None], *args: object) -> None:
        self.function, self.args, self.kwargs, self.policy = function, args, {}, Policy()
        self._on_error = on_error

    def set_exception(self, error: BaseException) -> None:
        self._on_error(error)


class ConcurrentStage:
    def __init__(self, main: StageThread, stage: Stage, upstream: Chain, batch_size: int) -> None:
        """If the stage is a context manager, `main` enters it, since that thread outlasts the workers.

        `batch_size` is that of a later `batch`. The workers fill the next batch while the sink is busy with the last.
        """
        self._run, self._stage, self._upstream = main.run, stage, upstream
        self._stats = main.run.stats[stage.name]
        self.scheduler = Scheduler(stage.workers, main.run.context)
        self.feeder = StageThread(main.run)
        self.ended: SimpleQueue[Item | int] = SimpleQueue()  # The items, and the number of them once that is known.
        self._limit = InFlightLimit(ITEMS_PER_WORKER * stage.workers + batch_size)
        self._function, self._workers = self._make_workers(main)
        main.run.on_stop(self._stop)

    def start(self) -> None:
        self.feeder.start(self._feed, "treadle-feeder")

    def outputs(self, thread: StageThread) -> Items:
        stats, watch = self._stats, Stopwatch(self._stats)
        maps, flattens = self._stage.kind is Kind.MAP, self._stage.kind is Kind.FLAT_MAP
        for item in reporting(self._run, self._stage, self._ended_items()):
            stats.received += 1
            stats.seconds += item.seconds
            if item.error is not None:
                self._run.fail(stats, item.args[0], item.error)
            elif flattens:
                yield from flattened(thread, stats, watch, item.args[0], item.result)
            elif item.result is None if maps else not item.result:
                stats.dropped += 1
            else:
                yield item.result if maps else item.args[0]

    def fail(self, item: Item) -> None:
        """Pass on a failure that will be skipped. Any other stops the run now, without waiting for slower items."""
        if self._run.skips and isinstance(item.error, Exception):
            self.ended.put(item)
        elif item.error is not None:
            with suppress(Stopped):
                self._run.fail(self._stats, item.args[0], item.error, uncounted=True)

    def _make_workers(self, main: StageThread) -> tuple[Any, Workers]:
        """Return the function to call for each item, and the workers that call it."""
        stage, scheduler = self._stage, self.scheduler
        if stage.processes:
            decimal_context = scheduler.new_context().run(decimal.getcontext)
            setup = LifecycleCall(self._fail_stage, enter_stage, stage.given, stage.kind, decimal_context)
            return run_stage, ProcessWorkers(scheduler, setup, LifecycleCall(self._fail_stage, exit_stage))
        function = main.function(stage.name, stage.given)
        if stage.executor:
            # A task is not wrapped, or its executor would not recognise it. It cannot be a generator anyway.
            function = function if is_task(function) else eager(function, stage.kind)
            return function, ExecutorWorkers(scheduler, stage.executor, self._fail_stage)
        function = eager(function, stage.kind)
        return function, (CoroutineWorkers if is_async(function) else ThreadWorkers)(scheduler, self._run.loop)

    def _feed(self) -> None:
        put, acquire = self.scheduler.put, self._limit.acquire
        function, policy, workers, count = self._function, self._stage.policy, self._workers, 0
        with self.feeder.running(self._upstream) as values:
            for value in values:
                item = Item()
                item.function, item.args, item.kwargs = function, (value,), _NO_KEYWORDS
                item.policy, item.workers, item.stage, item.number = policy, workers, self, count
                put(item)
                count += 1
                acquire()
        self.feeder.exit_managers()
        self.scheduler.close()
        self.ended.put(count)

    def _ended_items(self) -> Iterator[Item]:
        """Yield the items in their original order, or as they end if the run is not ordered."""
        run, release = self._run, self._limit.release
        early: dict[int, Item] = {}
        yielded, total = 0, -1
        while yielded != total:
            item = early.pop(yielded, None) or self.ended.get()
            if run.stopped:
                raise Stopped
            if isinstance(item, int):
                total = item
            elif item.number != yielded and run.ordered:
                early[item.number] = item
            else:
                yielded += 1
                yield item
                release()

    def _fail_stage(self, error: BaseException) -> None:
        self._run.stop(stage_error(self._stage.name, error))

    def _stop(self) -> None:
        self.scheduler.abort()
        self._limit.add_permits(1)  # This wakes the feeder, and the next line wakes the consumer.
        self.ended.put(-1)
