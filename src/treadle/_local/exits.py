"""What becomes of work that is still going on when the program ends.

All threads here are daemons, so that one stuck in a user's function cannot keep a program from ending after Ctrl-C.
"""

import atexit
import sys
from typing import Protocol

from treadle._base.system import register_at_fork

STOP_TIMEOUT = 2.0
"""Seconds that work gets to end once it was told to stop. A thread that is still in a user's function is then left."""
POLL_INTERVAL = 0.05
"""Seconds between checks for a stop, while waiting for a thread or a process."""


class Unfinished(Protocol):
    def at_exit(self, interrupted: bool) -> None: ...


unfinished: dict[Unfinished, None] = {}


@atexit.register
def _finish() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    while unfinished:  # The newest goes first, since a pipeline may be using a pool.
        unfinished.popitem()[0].at_exit(interrupted)


register_at_fork(after_in_child=unfinished.clear)
