"""The signals that ask a worker or a server to stop."""

import asyncio
import signal
from collections.abc import Callable

from treadle._base.system import HANG_UP, STOP_SIGNALS
from treadle._base.threads import post


def stop_handler(stop: Callable[[], object]) -> Callable[..., None]:
    """A second signal ends the grace. A hang-up does not count as one, since a terminal that closes sends two."""
    is_stopping = False

    def handle(number: int, *_: object) -> None:
        nonlocal is_stopping
        if not (is_stopping and number == HANG_UP):
            is_stopping = True
            stop()

    return handle


def on_stop_signal(stop: Callable[[], object]) -> None:
    """Call `stop` on the running event loop at each of them."""
    loop, handle = asyncio.get_running_loop(), stop_handler(stop)
    for number in STOP_SIGNALS:
        try:
            loop.add_signal_handler(number, handle, number)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda received, _: post(loop, handle, received))
