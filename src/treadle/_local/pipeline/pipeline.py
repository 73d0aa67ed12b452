"""`Pipeline`: a source, stages and a sink."""

import asyncio
import copy
import itertools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypedDict, TypeGuard, TypeVar, Unpack, overload

from treadle._base.system import cpu_count
from treadle._local.loops import see_through
from treadle._local.pipeline.inline import is_source
from treadle._local.pipeline.report import Report
from treadle._local.pipeline.run import Run, Started
from treadle._local.pipeline.stages import Kind, Stage, is_generator_function, is_managed, is_task, is_uncalled_manager
from treadle._local.pool.calls import RETRY_CHECKS, Policy, RetryOptions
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
Later: TypeAlias = Coroutine[Any, Any, T]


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
        started = Started(self._prepare("arun()", options, asyncio.get_running_loop()))
        await see_through(started.join, hurry=started.stop)
        return started.result()

    def start(self, **options: Unpack[RunOptions]) -> Future[Report]:
        """`run` in the background. The future's `cancel` stops it."""
        return Started(self._prepare("start()", options))

    def __repr__(self) -> str:
        return f"<Pipeline {' | '.join(stage.name for stage in self._stages)}>"

    def _prepare(self, where: str, options: RunOptions, loop: asyncio.AbstractEventLoop | None = None) -> Run:
        checked = checks.options(where, options, _RUN_CHECKS)
        return Run(self._stages, skips=checked.pop("on_error", "raise") == "skip", loop=loop, **checked)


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
    def __init__(self, source: Managed[Callable[[], Later[T_co | None]]]) -> None: ...
    @overload
    def __init__(self, source: Managed[Callable[[], T_co | None]]) -> None: ...
    def __init__(self, source: Any) -> None:
        if not (is_source(source) or is_managed(source)):
            wanted = "an iterable, an async iterable, or a function that returns None at the end"
            raise checks.refuse("A pipeline's source", wanted, source)
        _refuse_if_idle(Kind.SOURCE, source)
        self._stages = (Stage(Kind.SOURCE, "source", source),)

    @overload
    def map(
        self, function: Managed[Callable[[T_co], Later[R | None]]], /, **options: Unpack[StageOptions]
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
        self, function: Managed[Callable[[T_co], Later[Many[R] | None]]], /, **options: Unpack[StageOptions]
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
        with Run(self._stages, progress=False).running() as items:
            yield from items

    async def __aiter__(self) -> AsyncIterator[T_co]:
        handed: asyncio.Queue[tuple[T_co] | None] = asyncio.Queue()

        async def hand_over(item: Any) -> None:
            handed.put_nowait((item,))
            await handed.join()

        running = asyncio.create_task(self.sink(hand_over).arun(progress=False))
        running.add_done_callback(lambda _: handed.put_nowait(None))
        try:
            while wrapped := await handed.get():
                yield wrapped[0]
                handed.task_done()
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
        if not (callable(function) or is_managed(function) or ("executor" in checked and is_task(function))):
            hint = "Add executor=app.executor()." if is_task(function) else "Pass the function without calling it."
            raise checks.refuse(f"{kind.value}()'s argument", "a function that takes an item", function, hint)
        _refuse_if_idle(kind, function)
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


def _refuse_if_idle(kind: Kind, function: Any) -> None:
    """Calling these runs none of their code, so every item would seem to have passed."""
    if is_uncalled_manager(function):
        name = function.__name__
        raise InvalidOption(f"{name} makes a context manager. Give the pipeline {name}(...), and not {name}.")
    if kind in (Kind.FILTER, Kind.SINK) and is_generator_function(function):
        raise InvalidOption(f"{kind.value}()'s function has a yield, so it would never run. Use flat_map(), or return.")


def _default_name(kind: Kind, function: Any) -> str:
    while isinstance(function, partial) or (is_managed(function) and hasattr(function, "func")):
        function = function.func  # The second is what a `@contextmanager` function returns.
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
