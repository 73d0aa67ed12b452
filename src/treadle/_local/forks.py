"""Ending a fork when it leaves the user's function that made it. Otherwise it would go on with its copy of the work.

A caller takes `this_process()` before it calls the function. In a fork, that object then says `forked`.
"""

import os
import sys
import traceback
from collections.abc import Awaitable
from contextlib import suppress
from typing import NoReturn, TypeVar

from treadle._base.system import in_forked_child

T = TypeVar("T")


class Process:
    """A pipeline tests `forked` for every item, where a call of `os.getpid` would be too slow."""

    __slots__ = ("forked",)

    def __init__(self) -> None:
        self.forked = False


_process = Process()


def this_process() -> Process:
    return _process


def end(error: BaseException | None = None) -> NoReturn:
    """Exit with the status that a program would have. The clean-up that is pending belongs to the parent."""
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


def end_if_forked(before: Process, error: BaseException | None = None) -> None:
    if before.forked:
        end(error)


async def in_this_process(awaitable: Awaitable[T]) -> T:
    before = this_process()
    try:
        result = await awaitable
    except BaseException as error:
        end_if_forked(before, error)
        raise
    end_if_forked(before)
    return result


def _after_fork() -> None:
    global _process
    _process.forked = True
    _process = Process()


in_forked_child(_after_fork)
