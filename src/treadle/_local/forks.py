"""A process that a user's function forks exits when it leaves that function, or it would go on with the parent's work.

A caller takes `this_process()` before it calls the function. In a fork, that object's `forked` is true afterwards.
"""

import os
import sys
import traceback
from collections.abc import Awaitable
from contextlib import suppress
from typing import NoReturn, TypeVar

from treadle._base.system import register_at_fork

T = TypeVar("T")


class ProcessMarker:
    """A pipeline tests `forked` for every item, where a call of `os.getpid` would be too slow."""

    def __init__(self) -> None:
        self.forked = False


_process = ProcessMarker()


def this_process() -> ProcessMarker:
    return _process


def exit_fork(error: BaseException | None = None) -> NoReturn:
    """Exit with the status that a program would have, and skip the pending clean-up, which belongs to the parent."""
    status = 1
    try:
        if isinstance(error, SystemExit) and not isinstance(error.code, int | None):
            sys.stderr.write(f"{error.code}\n")
        elif error is None or isinstance(error, SystemExit):
            status = int(getattr(error, "code", None) or 0)
        else:
            traceback.print_exception(error)
        for stream in sys.stdout, sys.stderr:
            with suppress(Exception):
                stream.flush()
    finally:
        os._exit(status & 0xFF)


def exit_if_forked(before: ProcessMarker, error: BaseException | None = None) -> None:
    if before.forked:
        exit_fork(error)


async def await_and_exit_if_forked(awaitable: Awaitable[T]) -> T:
    before = this_process()
    try:
        result = await awaitable
    except BaseException as error:
        exit_if_forked(before, error)
        raise
    exit_if_forked(before)
    return result


def _after_fork() -> None:
    global _process
    _process.forked = True
    _process = ProcessMarker()


register_at_fork(after_in_child=_after_fork)
