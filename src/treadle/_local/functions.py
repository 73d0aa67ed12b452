"""Telling apart the kinds of function and context manager that users pass."""

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from functools import partial
from types import FunctionType
from typing import Any

# `contextlib` has no public names for what its two decorators make, so examples supply the code and the classes.
_EXAMPLES: list[Any] = [contextmanager(iter), asynccontextmanager(iter)]
_GENERATOR_MANAGERS = tuple(type(example(())) for example in _EXAMPLES)


def is_async(function: object) -> bool:
    if type(function) is FunctionType:  # Every job is tested, and this is five times as quick as the general test.
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def is_manager(given: object) -> bool:
    return isinstance(given, AbstractContextManager | AbstractAsyncContextManager)


def is_manager_function(given: object) -> bool:
    """Whether this is a `@contextmanager` function that has not been called."""
    return inspect.isfunction(given) and any(given.__code__ is example.__code__ for example in _EXAMPLES)


def is_generator_manager(given: object) -> bool:
    """Whether this is what a `@contextmanager` function returns. It can be entered once, and cannot be pickled."""
    return isinstance(given, _GENERATOR_MANAGERS)


def manager_factory(manager: Any) -> Callable[[], Any]:
    """Return a function that makes a new generator manager like this one, for another run or another process.

    Only the manager's `func`, `args` and `kwds` tell how it was made. `contextlib` does not document them.
    """
    function = manager.func
    named = getattr(sys.modules.get(function.__module__), function.__qualname__, function)
    if getattr(named, "__wrapped__", None) is function:  # A process imports this one, and so uses its real globals.
        return partial(named, *manager.args, **manager.kwds)
    decorator = contextmanager if isinstance(manager, AbstractContextManager) else asynccontextmanager
    return partial(_make_manager, decorator, function, manager.args, manager.kwds)


def _make_manager(decorator: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return decorator(function)(*args, **kwargs)
