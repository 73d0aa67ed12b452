"""The calls that a stage with `processes=True` makes in each of its processes."""

import decimal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

from treadle._local.pipeline.stages import Kind, eager, function_of
from treadle._local.pool.child import child

_function: Callable[[Any], Any]


def enter_stage(given: Any, kind: Kind, decimal_context: decimal.Context) -> None:
    """The first call, by which the function travels only once and each process enters its own copy of a manager."""
    global _function
    decimal.setcontext(decimal_context)
    entered = None
    if isinstance(given, AbstractAsyncContextManager):
        entered = child.wait(given.__aenter__())
        child.managers.push(lambda *failure: child.wait(given.__aexit__(*failure)))
    elif isinstance(given, AbstractContextManager):
        entered = child.managers.enter_context(given)
    _function = eager(function_of(given, entered), kind)


def run_stage(item: object) -> object:
    return _function(item)


def exit_stage() -> None:
    """The last call. The process would exit the manager anyway, but a failure would then not reach the pipeline."""
    child.managers.close()
