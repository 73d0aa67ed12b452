"""What a pipeline is made of."""

import inspect
from collections.abc import AsyncIterable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from types import CoroutineType
from typing import Any

from treadle._local.functions import is_async, is_generator_manager, is_manager
from treadle._local.pool.policy import Policy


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


def function_of(given: Any, entered: object) -> Any:
    """Return a stage's function: what entering `given` gave if that can be called, or else `given` itself."""
    if callable(entered):
        return entered
    if is_manager(given) and (not callable(given) or is_generator_manager(given)):  # Those are callable as decorators.
        raise TypeError(f"its context manager must give a function that takes an item, not {type(entered).__name__}.")
    return given


def eager(function: Callable[[Any], Any], kind: Kind) -> Callable[[Any], Any]:
    """Make a `flat_map`'s function return a list, so that a generator works and fails within a worker or a retry."""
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
