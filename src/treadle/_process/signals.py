"""The signals that ask a worker or a server to stop."""

import asyncio
import signal
from collections.abc import Callable

from treadle._worker.threads import post

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def on_stop_signal(stop: Callable[[], object]) -> None:
    """Call `stop` on the running event loop at each of them."""
    loop = asyncio.get_running_loop()
    for number in STOP_SIGNALS:
        try:
            loop.add_signal_handler(number, stop)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: post(loop, stop))
