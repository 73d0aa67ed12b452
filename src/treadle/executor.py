"""The queue as a `concurrent.futures.Executor`."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, InvalidStateError, wait
from contextlib import ExitStack, closing, suppress
from functools import partial
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, overload

from treadle._client.bulk import Bulk
from treadle._client.client import Client
from treadle._client.describe import batches, surroundings
from treadle._rules.transitions import CANCELLABLE
from treadle._rules.waiting import is_waiting
from treadle._store.protocol import Listener
from treadle._store.records import FINAL, JobRecord, NewJob, State, Topic
from treadle.errors import InvalidOption, JobNotFound, StoreUnavailable
from treadle.job import Deadline, Job, slot_lent
from treadle.local.futures import PromptFuture
from treadle.task import TaskRef

P = ParamSpec("P")
R = TypeVar("R")

TICK = 0.05
PATIENCE = 3.0  # Seconds before it asks whether a job can run at all. A worker may be starting.

log = logging.getLogger("treadle.executor")


class JobFuture(PromptFuture[R]):
    """The outcome of `job`. It is pending until that is final, since a job can be cancelled even while it runs."""

    def __init__(self, job: Job[R]) -> None:
        super().__init__()
        self.job = job
        # A task that submits lends its slot from now on, since `wait` and `as_completed` do not say when they block.
        loan = ExitStack()
        loan.enter_context(slot_lent())
        self.add_done_callback(lambda _: loan.close())

    def result(self, timeout: float | None = None) -> R:
        if not self.done() and wait([self], timeout).not_done:
            raise self.job._timed_out(self.job._record(), Deadline(max(0, timeout or 0)))
        return super().result()

    def cancel(self) -> bool:
        if not self.done() and self.job.cancel():
            super().cancel()
        return self.cancelled()

    def _conclude(self, record: JobRecord | None) -> None:
        with suppress(InvalidStateError):  # Its caller has cancelled it meanwhile.
            if record is None:
                self.set_exception(JobNotFound(f"Job {self.job.id} was deleted before it ended."))
            elif record.state is State.CANCELLED:
                super().cancel()
            else:
                try:
                    result = self.job._conclude(record)
                except Exception as error:
                    self.set_exception(error)
                else:
                    self.set_result(result)


class TaskExecutor(Executor):
    """Runs an app's tasks on its workers. A job is stored by the time that `submit` returns."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._pending: dict[str, list[JobFuture[Any]]] = {}  # Calls of a `unique` task may share a job.
        self._unseen: list[str] = []
        self._lock = threading.Lock()
        self._collector: threading.Thread | None = None
        self._collecting = self._closed = False
        self._obstacle: str | None = None

    @overload  # type: ignore[override]
    def submit(self, task: TaskRef[P, R], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[R]: ...
    @overload
    def submit(self, task: partial[R], /, *args: Any, **kwargs: Any) -> JobFuture[R]: ...
    def submit(self, task: Any, /, *args: Any, **kwargs: Any) -> JobFuture[Any]:
        """Enqueue a job for a task, what its `using` returns, `app.ref(name)`, or a `partial` of a task."""
        return self._enqueue([self._builder(task)(args, kwargs)])[0]

    def map(  # type: ignore[override]
        self,
        task: TaskRef[..., R] | partial[R],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[R]:
        """Enqueue all the jobs now, in bulk, and yield their results in order. Stopping early cancels the rest."""
        build, deadline = self._builder(task), Deadline(timeout)
        futures = self._enqueue([build(args, {}) for args in zip(*iterables, strict=False)])

        def results() -> Iterator[R]:
            futures.reverse()
            try:
                while futures:
                    yield futures[-1].result(deadline.left)
                    futures.pop()
            finally:
                self._cancel([future.job.id for future in futures if not future.done()], CANCELLABLE)

        return results()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more jobs. `cancel_futures` cancels those that are not running."""
        with self._lock:
            self._closed, ids = True, list(self._pending)
        if cancel_futures:
            self._cancel(ids, CANCELLABLE - {State.RUNNING})
        if wait and self._collector:
            self._collector.join()

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        """After Ctrl-C nobody will read the results, so the jobs are cancelled, as a pool's are."""
        if error is None or isinstance(error, Exception):
            return self.shutdown()
        self.shutdown(wait=False)
        self._cancel(list(self._pending), CANCELLABLE)

    def _builder(self, task: object) -> Callable[[tuple[Any, ...], dict[str, Any]], NewJob]:
        bound = task if isinstance(task, partial) else None
        task = bound.func if bound else task
        if not isinstance(task, TaskRef):
            raise InvalidOption(
                f"app.executor() runs only tasks, and {getattr(task, '__name__', type(task).__name__)} is not one: a "
                "worker finds code by its name. Register it with @app.task, or run it here in a treadle.Pool."
            )
        if task._client is not self._client:
            raise InvalidOption(f"{task.name} is a task of another app. Use that app's executor.")
        if task._connection is not None:
            raise InvalidOption("app.executor() cannot wait for a job in an open transaction. Leave out connection=.")
        first, named = (bound.args, bound.keywords) if bound else ((), {})
        return lambda args, kwargs: task._build(first + args, named | kwargs)

    def _enqueue(self, jobs: Sequence[NewJob]) -> list[JobFuture[Any]]:
        if self._closed:
            raise RuntimeError("This executor is shut down, and takes no more jobs. Call app.executor() for a new one.")
        ids = Bulk(self._client, ((job, None) for job in jobs), None).insert()
        futures = [JobFuture[Any](Job(self._client, job_id)) for job_id in ids]
        with self._lock:
            for future in futures:
                self._pending.setdefault(future.job.id, []).append(future)
            self._unseen += ids
            if not self._collecting:
                self._collector = threading.Thread(target=self._collect, name="treadle-executor", daemon=True)
                self._collector.start()
                self._collecting = True
        return futures

    def _cancel(self, ids: list[str], states: frozenset[State]) -> None:
        for batch in batches(ids):
            self._client.store.cancel(batch, states)
        self._look(ids)

    def _collect(self) -> None:
        try:
            with closing(self._client.store.listen({Topic.RESULTS})) as listener:
                self._watch(listener)
        except Exception as error:
            with self._lock:
                pending, self._pending, self._collecting = self._pending, {}, False
            for future in (future for futures in pending.values() for future in futures):
                with suppress(InvalidStateError):
                    future.set_exception(error)

    def _watch(self, listener: Listener) -> None:
        """A new job is looked at once unasked, since it may have ended before it was on the list."""
        polled = asked = time.monotonic()
        while True:
            rung = listener.wait(TICK)
            began = time.monotonic()
            with self._lock:
                if not self._pending:
                    self._collecting = False
                    return
                ids, self._unseen, oldest = self._unseen, [], next(iter(self._pending))
                if rung or began - polled > self._client.settings.poll_interval:
                    ids, polled = list(self._pending), began
            with suppress(StoreUnavailable):  # The jobs are safe, and the next poll finds them.
                self._look(ids)
                if began - asked > PATIENCE:
                    asked = began
                    self._warn_if_stuck(oldest)
            time.sleep(min(time.monotonic() - began, 1))  # So that a long list does not keep the store busy.

    def _warn_if_stuck(self, job_id: str) -> None:
        for job in filter(is_waiting, self._client.store.get([job_id])):
            obstacle = surroundings(self._client.store).obstacle(job.queue, job.task)
            if obstacle and obstacle != self._obstacle:
                log.warning("Jobs of %s are waiting: %s.", job.task, obstacle)
            self._obstacle = obstacle

    def _look(self, ids: list[str]) -> None:
        store = self._client.store
        for batch in batches(ids):
            states = store.states(batch)
            ended = [job_id for job_id in batch if job_id not in states or states[job_id] in FINAL]
            records = {record.id: record for record in store.get(ended)} if ended else {}
            for job_id in ended:
                if (record := records.get(job_id)) is None or record.state in FINAL:
                    with self._lock:
                        futures = self._pending.pop(job_id, [])
                    for future in futures:
                        future._conclude(record)
