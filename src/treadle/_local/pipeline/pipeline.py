"""`Pipeline`: a source, stages and a sink."""

import asyncio
import copy
import inspect
import itertools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypedDict, TypeGuard, TypeVar, Unpack, overload

from treadle._base.system import cpu_count
from treadle._local.functions import is_manager, is_manager_function
from treadle._local.loops import Loop, run_to_completion
from treadle._local.pipeline.inline import is_source
from treadle._local.pipeline.report import Report
from treadle._local.pipeline.run import Run, RunFuture
from treadle._local.pipeline.stages import Kind, Stage, is_task
from treadle._local.pipeline.state import RunState
from treadle._local.pool.policy import RETRY_CHECKS, Policy, RetryOptions
from treadle._local.pool.processes import check_processes
from treadle._model import checks
from treadle.errors import InvalidOption

T = TypeVar("T")
R = TypeVar("R")
T_co = TypeVar("T_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)

EXECUTOR_WORKERS = 64

Managed: TypeAlias = T | AbstractContextManager[T] | AbstractAsyncContextManager[T]
Many: TypeAlias = Iterable[T] | AsyncIterable[T]
Coro: TypeAlias = Coroutine[Any, Any, T]


class Returns(Protocol[T_co]):
    def result(self) -> T_co: ...


class Enqueues(Protocol[T_contra, T_co]):
    """What `task.using(...)` and `app.ref(...)` return, which only `executor=app.executor()` can run."""

    def enqueue(self, item: T_contra, /) -> Returns[T_co]: ...


class SinkOptions(RetryOptions, total=False):
    name: str | None
    report_every: int | None


class StageOptions(SinkOptions, total=False):
    workers: int | None
    processes: bool
    executor: Executor | None


class RunOptions(TypedDict, total=False):
    on_error: Literal["raise", "skip"]
    ordered: bool
    progress: bool | None


class Runnable:
    """A pipeline that can be run, as often as its source can be read."""

    _stages: tuple[Stage, ...]

    def run(self, **options: Unpack[RunOptions]) -> Report:
        """Run to the end of the source.

        A failure stops the run with `PipelineError`, unless `on_error="skip"`. With `ordered=False` no item waits for a
        slower one. `progress` shows a live table, by default if stderr is a terminal.
        """
        return self._prepare("run()", options).complete()

    async def arun(self, **options: Unpack[RunOptions]) -> Report:
        """`run`, with coroutines on the caller's event loop and all else off it. Cancelling stops the run."""
        run = self._prepare("arun()", options, asyncio.get_running_loop())
        future = RunFuture(run)
        await run_to_completion(run.join, on_cancel=run.cancel)
        return future.result()

    def start(self, **options: Unpack[RunOptions]) -> Future[Report]:
        """`run` in the background. The future's `cancel` stops it."""
        return RunFuture(self._prepare("start()", options))

    def __repr__(self) -> str:
        return f"<Pipeline {' | '.join(stage.name for stage in self._stages)}>"

    def _prepare(self, where: str, options: RunOptions, loop: asyncio.AbstractEventLoop | None = None) -> Run:
        checked = checks.options(where, options, _RUN_CHECKS)
        progress = checked.pop("progress", None)
        return Run(RunState(self._stages, Loop(loop), **checked), progress)


class Pipeline(Runnable, Generic[T_co]):
    """Items from an iterable, an async iterable, or a function that is called until it returns None.

    Each method returns a new pipeline. One that has no sink is an iterable and an async iterable.
    """

    @overload
    def __init__(self, source: Many[T_co]) -> None: ...
    @overload
    def __init__(
        self, source: AbstractContextManager[Many[T_co]] | AbstractAsyncContextManager[Many[T_co]]
    ) -> None: ...
    @overload
    def __init__(self, source: Callable[[], Iterator[T_co] | AsyncIterator[T_co]]) -> None: ...
    @overload
    def __init__(self, source: Managed[Callable[[], Coro[T_co | None]]]) -> None: ...
    @overload
    def __init__(self, source: Managed[Callable[[], T_co | None]]) -> None: ...
    def __init__(self, source: Any) -> None:
        if not (is_source(source) or is_manager(source)):
            wanted = "an iterable, an async iterable, or a function that returns None at the end"
            raise checks.refuse("A pipeline's source", wanted, source)
        _refuse_if_lazy(Kind.SOURCE, source)
        self._stages = (Stage(Kind.SOURCE, "source", source),)

    @overload
    def map(
        self, function: Managed[Callable[[T_co], Coro[R | None]]], /, **options: Unpack[StageOptions]
    ) -> "Pipeline[R]": ...
    @overload
    def map(
        self, function: Managed[Callable[[T_co], R | None]], /, **options: Unpack[StageOptions]
    ) -> "Pipeline[R]": ...
    @overload
    def map(self, function: Enqueues[T_co, R | None], /, **options: Unpack[StageOptions]) -> "Pipeline[R]": ...
    def map(self, function: Any, /, **options: Unpack[StageOptions]) -> "Pipeline[Any]":
        """Pass on what the function returns for each item, unless that is None."""
        return self._then(self._stage(Kind.MAP, function, options, _STAGE_CHECKS))

    @overload
    def filter(self, function: Callable[[T_co], TypeGuard[R]], /, **options: Unpack[StageOptions]) -> "Pipeline[R]": ...
    @overload
    def filter(
        self, function: Managed[Callable[[T_co], object]] | Enqueues[T_co, object], /, **options: Unpack[StageOptions]
    ) -> "Pipeline[T_co]": ...
    def filter(self, function: Any, /, **options: Unpack[StageOptions]) -> "Pipeline[Any]":
        """Pass on the items for which the function returns something true."""
        return self._then(self._stage(Kind.FILTER, function, options, _STAGE_CHECKS))

    @overload
    def flat_map(
        self, function: Managed[Callable[[T_co], Coro[Many[R] | None]]], /, **options: Unpack[StageOptions]
    ) -> "Pipeline[R]": ...
    @overload
    def flat_map(
        self, function: Managed[Callable[[T_co], Many[R] | None]], /, **options: Unpack[StageOptions]
    ) -> "Pipeline[R]": ...
    @overload
    def flat_map(
        self, function: Enqueues[T_co, Iterable[R] | None], /, **options: Unpack[StageOptions]
    ) -> "Pipeline[R]": ...
    def flat_map(self, function: Any, /, **options: Unpack[StageOptions]) -> "Pipeline[Any]":
        """Pass on each of the things that the function returns or yields for an item."""
        return self._then(self._stage(Kind.FLAT_MAP, function, options, _STAGE_CHECKS))

    def batch(self, size: int, *, name: str | None = None) -> "Pipeline[list[T_co]]":
        """Pass on lists of `size` items. The last may be shorter."""
        given = None if name is None else checks.name("name", name)
        return self._then(Stage(Kind.BATCH, self._name(given, "batch"), checks.count("A batch's size", size, least=1)))

    def sink(self, function: Managed[Callable[[T_co], object]], /, **options: Unpack[SinkOptions]) -> Runnable:
        """End with a function that takes each item, always on the same thread."""
        runnable = Runnable()
        runnable._stages = (*self._stages, self._stage(Kind.SINK, function, options, _SINK_CHECKS))
        return runnable

    def __iter__(self) -> Generator[T_co, None, None]:
        with self._prepare("iter()", {"progress": False}).running() as items:
            yield from items

    async def __aiter__(self) -> AsyncIterator[T_co]:
        queue: asyncio.Queue[tuple[T_co] | None] = asyncio.Queue()

        async def put_and_wait(item: Any) -> None:
            queue.put_nowait((item,))
            await queue.join()

        running = asyncio.create_task(self.sink(put_and_wait).arun(progress=False))
        running.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while wrapped := await queue.get():
                yield wrapped[0]
                queue.task_done()
            running.result()
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    def _then(self, stage: Stage) -> "Pipeline[Any]":
        longer = copy.copy(self)
        longer._stages = (*self._stages, stage)
        return longer

    def _stage(self, kind: Kind, function: Any, options: Mapping[str, Any], known: dict[str, checks.Check]) -> Stage:
        checked = checks.options(f"{kind.value}()", options, known)
        if not (callable(function) or is_manager(function) or ("executor" in checked and is_task(function))):
            hint = "Add executor=app.executor()." if is_task(function) else "Pass the function without calling it."
            raise checks.refuse(f"{kind.value}()'s argument", "a function that takes an item", function, hint)
        _refuse_if_lazy(kind, function)
        if "executor" in checked:
            if checked.get("processes"):
                raise InvalidOption(f"{kind.value}() was given both processes and executor. Keep one.")
            checked.setdefault("workers", EXECUTOR_WORKERS)
        elif checked.get("processes"):
            checked.setdefault("workers", cpu_count())
        policy = Policy(**{option: checked.pop(option) for option in RETRY_CHECKS if option in checked})
        name = self._name(checked.pop("name", None), _default_name(kind, function))
        return Stage(kind, name, function, policy=policy, **checked)

    def _name(self, given: str | None, default: str) -> str:
        taken = {stage.name for stage in self._stages}
        if given in taken:
            raise InvalidOption(f"This pipeline has a stage named {given!r} already. Give one another name=.")
        numbered = (f"{default}_{number}" for number in itertools.count(2))
        return given or next(name for name in itertools.chain([default], numbered) if name not in taken)


def _refuse_if_lazy(kind: Kind, function: Any) -> None:
    """Refuse a function whose call runs none of its code, since every item would seem to have passed."""
    if is_manager_function(function):
        name = function.__name__
        raise InvalidOption(f"{name} makes a context manager. Give the pipeline {name}(...), and not {name}.")
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if yields and kind in (Kind.FILTER, Kind.SINK):
        raise InvalidOption(f"{kind.value}()'s function has a yield, so it would never run. Use flat_map(), or return.")


def _default_name(kind: Kind, function: Any) -> str:
    while isinstance(function, partial) or (is_manager(function) and hasattr(function, "func")):
        function = function.func  # What a `@contextmanager` function returns has a `func` too.
    name = function.name.rpartition(".")[2] if is_task(function) else getattr(function, "__name__", None)
    name = name if isinstance(name, str) else type(function).__name__
    return name if name.isidentifier() and kind is not Kind.SINK else kind.value


def _executor(option: str, value: object) -> Executor:
    if not isinstance(value, Executor):
        raise checks.refuse(option, "a concurrent.futures.Executor, such as app.executor() or a Pool", value)
    return value


def _on_error(option: str, value: object) -> str:
    if (word := str(value).strip().lower()) not in ("raise", "skip"):
        raise checks.refuse(option, "'raise' or 'skip'", value)
    return word


_SINK_CHECKS: dict[str, checks.Check] = RETRY_CHECKS | {
    "name": checks.name,
    "report_every": partial(checks.count, least=1),
}
_STAGE_CHECKS: dict[str, checks.Check] = _SINK_CHECKS | {
    "workers": partial(checks.count, least=1),
    "processes": check_processes,
    "executor": _executor,
}
_RUN_CHECKS: dict[str, checks.Check] = {"on_error": _on_error, "ordered": checks.flag, "progress": checks.flag}
