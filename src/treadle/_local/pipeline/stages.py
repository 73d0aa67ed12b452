"""What a pipeline is made of."""

import inspect
import sys
from collections.abc import AsyncIterable, Callable
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, _GeneratorContextManagerBase
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from types import CoroutineType
from typing import Any

from treadle._local.pool.calls import Policy, is_async

_MANAGER_MAKERS = ("contextmanager.<locals>.helper", "asynccontextmanager.<locals>.helper")


class Kind(Enum):
    SOURCE = "source"
    MAP = "map"
    FILTER = "filter"
    FLAT_MAP = "flat_map"
    BATCH = "batch"
    SINK = "sink"


@dataclass(frozen=True)
class Stage:
    kind: Kind
    name: str
    given: Any  # The user's source, function or context manager, or the size of a batch.
    workers: int = 0
    processes: bool = False
    executor: Executor | None = None
    report_every: int = 0
    policy: Policy = field(default_factory=Policy)


def is_task(function: Any) -> bool:
    return hasattr(function.func if isinstance(function, partial) else function, "_template")


def is_managed(given: object) -> bool:
    return isinstance(given, AbstractContextManager | AbstractAsyncContextManager)


def is_uncalled_manager(given: object) -> bool:
    """A `@contextmanager` function, as against what it returns."""
    return inspect.isfunction(given) and given.__code__.co_qualname in _MANAGER_MAKERS


def is_generator_function(given: object) -> bool:
    return inspect.isgeneratorfunction(given) or inspect.isasyncgenfunction(given)


def opener(manager: Any) -> Callable[[], Any]:
    """Makes another of what a `@contextmanager` function returned, which can be entered once and cannot be pickled."""
    function = manager.func
    named = getattr(sys.modules.get(function.__module__), function.__qualname__, function)
    if getattr(named, "__wrapped__", None) is function:  # In a process it then has its module's globals, not copies.
        return partial(named, *manager.args, **manager.kwds)
    return partial(manager.__class__, function, manager.args, manager.kwds)


def function_of(given: Any, entered: object) -> Any:
    if callable(entered):
        return entered
    # What `@contextmanager` makes can be called, but as a decorator.
    if is_managed(given) and (not callable(given) or isinstance(given, _GeneratorContextManagerBase)):
        raise TypeError(f"its context manager must give a function that takes an item, not {type(entered).__name__}.")
    return given


def prepared(function: Callable[[Any], Any], kind: Kind) -> Callable[[Any], Any]:
    """The function as a worker or a retry calls it. A generator's work must be done, and must fail, in the call."""
    if kind is not Kind.FLAT_MAP:
        return function
    return partial(_alist if is_async(function) or inspect.isasyncgenfunction(function) else _list, function)


def _list(function: Callable[[Any], Any], item: object) -> object:
    outputs = function(item)
    if isinstance(outputs, CoroutineType | AsyncIterable) and not hasattr(outputs, "__iter__"):
        return _alist(lambda _: outputs, item)
    return None if outputs is None else list(outputs)


async def _alist(function: Callable[[Any], Any], item: object) -> object:
    outputs = function(item)
    outputs = await outputs if isinstance(outputs, CoroutineType) else outputs
    if isinstance(outputs, AsyncIterable):
        return [output async for output in outputs]
    return None if outputs is None else list(outputs)
