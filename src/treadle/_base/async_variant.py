"""The async variants of blocking methods, such as `aresult` for `result`."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def async_variant(blocking: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """Return an async function that makes the same call on a thread."""

    @wraps(blocking)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> R:
        import asyncio  # Programs that never await should not pay for this import.

        return await asyncio.to_thread(blocking, *args, **kwargs)

    awaitable.__name__ = f"a{blocking.__name__}"
    return awaitable
