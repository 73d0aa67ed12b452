"""One run of a pipeline: starting its threads, waiting for them, and cleaning up."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError, InvalidStateError
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from treadle._base.futures import PromptFuture
from treadle._local.exits import unfinished
from treadle._local.pipeline import inline
from treadle._local.pipeline.concurrent_stage import ConcurrentStage
from treadle._local.pipeline.progress import Display
from treadle._local.pipeline.report import PipelineError, Report
from treadle._local.pipeline.stage_thread import Chain, StageThread
from treadle._local.pipeline.stages import Kind, Stage
from treadle._local.pipeline.state import RunState

_current: ContextVar["Run | None"] = ContextVar("treadle.run", default=None)


class Run:
    """Each stage with workers has a feeder thread, which runs the inline stages before it.

    The stages after the last of those, and so the sink, run on `main`: the caller's thread, or that of a `RunFuture`.
    """

    def __init__(self, state: RunState, progress: bool | None) -> None:
        self.state, self.main = state, StageThread(state)
        state.context.run(_current.set, self)
        self._concurrent: list[ConcurrentStage] = []
        self._display = Display(state.report, state.stages[0].given, progress)

    def complete(self) -> Report:
        with self.running() as items:
            deque(items, maxlen=0)
        return self.state.report()

    @contextmanager
    def running(self) -> Iterator[Iterator[Any]]:
        """Give the last stage's items. Whatever ends the block, everything has stopped when it is left."""
        unfinished.setdefault(self)
        try:
            with self.main.running(self._start) as items:
                yield items
        finally:
            self._clean_up()
        if isinstance(error := self.state.error, PipelineError):
            error.report = self.state.report()
        if error:
            raise error

    def cancel(self) -> None:
        self.state.stop(CancelledError())

    def join(self) -> None:
        """Wait for a run that is in the background."""
        self.main.join(self._clean_up)

    def at_exit(self, interrupted: bool) -> None:
        """Let a run in the background go on to its end. Stop an iteration that was given up, which would never end."""
        if interrupted or self.main.thread is None:
            self.cancel()
        if self.main.thread is None:
            self._clean_up()
        self.join()

    def _start(self, main: StageThread) -> Iterator[Any]:
        self._display.open()
        stages = self.state.stages
        chain: Chain = partial(_source, stages[0])
        for position, stage in enumerate(stages[1:], 1):
            if stage.workers:
                batch_size = next((later.given for later in stages[position:] if later.kind is Kind.BATCH), 0)
                self._concurrent.append(ConcurrentStage(main, stage, chain, batch_size))
                chain = partial(_outputs, self._concurrent[-1])
            else:
                chain = partial(_inline, stage, chain)
        items = chain(main)  # This comes first, so that nothing is taken from the source if the sink cannot be entered.
        for concurrent in self._concurrent.copy():
            concurrent.start()
        return items

    def _clean_up(self) -> None:
        self.main.exiting = True
        try:
            with self.main.stop_on_error():
                self._join_stages()
            if self.state.stopped:  # Ctrl-C may have interrupted that wait. A second one gives up waiting.
                self._join_stages()
        finally:
            self.main.exit_managers()
            self.state.loop.join()
            self._display.close()
            unfinished.pop(self, None)

    def _join_stages(self) -> None:
        while self._concurrent:
            stage = self._concurrent[0]
            stage.feeder.join(stage.feeder.exit_managers)
            stage.scheduler.join()
            self._concurrent.remove(stage)


def _source(stage: Stage, thread: StageThread) -> Iterator[Any]:
    return thread.generators.enter_context(closing(inline.source(thread, stage)))


def _outputs(stage: ConcurrentStage, thread: StageThread) -> Iterator[Any]:
    return thread.generators.enter_context(closing(stage.outputs(thread)))


def _inline(stage: Stage, upstream: Chain, thread: StageThread) -> Iterator[Any]:
    items = inline.reporting(thread.run, stage, upstream(thread))
    if stage.kind is Kind.BATCH:
        return inline.batches(items, stage.given, thread.run.stats[stage.name])
    return thread.generators.enter_context(closing(inline.InlineStage(thread, stage).apply(items)))


class RunFuture(PromptFuture[Report]):
    """A run on a thread of its own. Unlike other futures, it can be cancelled while it runs."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        unfinished[run] = None
        run.main.start(self._complete, "treadle-pipeline")

    def running(self) -> bool:
        return not self.done()

    def cancel(self) -> bool:
        """Stop the run, and wait until it has cleaned up."""
        if not self.done():
            self._run.cancel()
            if _current.get() is self._run:  # A stage that cancels cannot wait for itself.
                return True
            self._run.join()
        return super().cancel()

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
