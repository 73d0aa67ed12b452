"""The app: where tasks are declared, and the way to their store."""

import reprlib
from collections.abc import Callable, Coroutine, Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload
from uuid import UUID

from treadle import _checks
from treadle._client.client import Client
from treadle._options import TASK_CHECKS, TaskOptions
from treadle._store.protocol import BATCH
from treadle._store.records import NewJob
from treadle._twins import twin
from treadle._worker.options import WorkerOptions
from treadle.admin import Admin
from treadle.errors import InvalidJob, JobNotFound
from treadle.job import Job
from treadle.settings import CHECKS, SettingOptions, Settings
from treadle.task import PreparedJob, Task, TaskRef, register, template

if TYPE_CHECKING:
    from treadle._worker.embedded import EmbeddedWorker

P = ParamSpec("P")
R = TypeVar("R")
HookT = TypeVar("HookT", bound=Callable[[], Any])

CHUNK_BYTES = 8 * 2**20
_APP_CHECKS: dict[str, _checks.Check] = {**CHECKS, "include": _checks.names}


class TaskDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...


class App:
    """A set of tasks and the store for their jobs. It connects, and creates a new store, at first use.

    `include` names the modules that a worker imports to find the tasks. See `Settings` for the rest.
    """

    def __init__(
        self, url: str | None = None, *, include: str | Iterable[str] | None = None, **settings: Unpack[SettingOptions]
    ) -> None:
        self._client = Client()
        self.admin = Admin(self._client)
        self.configure(url, include=include, **settings)

    def configure(
        self, url: str | None = None, *, include: str | Iterable[str] | None = None, **settings: Unpack[SettingOptions]
    ) -> None:
        """Change what `App(...)` was given. Settings can change only until the app first uses its store."""
        checked = _checks.options("App", {"url": url, "include": include, **settings}, _APP_CHECKS)
        modules = checked.pop("include", self._client.registry.include)
        self._client.configure(checked)
        self._client.registry.include = modules

    @property
    def settings(self) -> Settings:
        return self._client.settings

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...
    def task(self, function: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Register a `def` or `async def` function, as `@app.task` or `@app.task(retries=5)`."""
        checked = _checks.options("@app.task", options, TASK_CHECKS)

        def decorate(function: Callable[..., Any]) -> Task[..., Any, Any]:
            return register(self._client, function, dict(checked))

        return decorate if function is None else decorate(function)

    def ref(self, name: str) -> TaskRef[..., Any]:
        """A task by its name alone. The worker checks the arguments, and applies the task's retries and timeout."""
        return TaskRef(self._client, template(_checks.name("A task's name", name)), None)

    def enqueue_many(self, jobs: Iterable[PreparedJob[R]]) -> list[Job[R]]:
        """Enqueue prepared jobs in order. They commit in chunks, so after an error the earlier chunks stay."""
        enqueued: list[Job[R]] = []
        try:
            for chunk in self._chunks(jobs):
                enqueued += [Job(self._client, job_id) for job_id in self._client.store.insert(chunk)]
        except Exception as error:
            error.add_note(f"enqueue_many had stored the first {len(enqueued):,} jobs.")
            raise
        return enqueued

    def job(self, id: str | UUID) -> Job[Any]:
        """The job with this id. Raises `JobNotFound`."""
        try:
            job: Job[Any] = Job(self._client, str(UUID(str(id).strip())))
        except ValueError:
            raise JobNotFound(f"{reprlib.repr(id)} is not a job's id, which is a UUID of 36 characters.") from None
        job._record()
        return job

    aenqueue_many = twin(enqueue_many)
    ajob = twin(job)

    def on_startup(self, hook: HookT) -> HookT:
        """Call `hook`, a `def` or `async def`, in each process that runs tasks, before its first job."""
        self._client.registry.on_startup.append(_hook("on_startup", hook))
        return hook

    def on_shutdown(self, hook: HookT) -> HookT:
        """Call `hook` in each process that runs tasks, after its last job. A process that is killed calls none."""
        self._client.registry.on_shutdown.append(_hook("on_shutdown", hook))
        return hook

    def worker(
        self,
        *,
        concurrency: int = WorkerOptions.concurrency,
        queues: str | Iterable[str] | None = None,
        grace: float | timedelta = WorkerOptions.grace,
    ) -> "EmbeddedWorker":
        """Run jobs in this process for the length of a `with` or `async with` block.

        At its end, running jobs get `grace` to finish and are then handed back.
        """
        from treadle._worker.embedded import EmbeddedWorker  # Producers need none of the worker's imports.

        return EmbeddedWorker(self._client, WorkerOptions.checked(concurrency=concurrency, queues=queues, grace=grace))

    def close(self) -> None:
        """Close the app's connections. It opens new ones if it is used again."""
        self._client.close()

    def _chunks(self, jobs: Iterable[PreparedJob[Any]]) -> Iterator[list[NewJob]]:
        chunk: list[NewJob] = []
        size = 0
        for prepared in jobs:
            if not isinstance(prepared, PreparedJob):
                raise InvalidJob(f"enqueue_many takes what task.prepare(...) returns, not {type(prepared).__name__}.")
            chunk.append(self._client.stamp(prepared._job))
            size += len(prepared._job.payload)
            if len(chunk) == BATCH or size >= CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk


def _hook(name: str, hook: HookT) -> HookT:
    if not callable(hook):
        raise _checks.refuse(name, "given a function with no parameters", hook)
    return hook
