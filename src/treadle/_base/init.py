"""The duties of process 1, which a worker or a server is when a container starts it directly."""

import os
import signal
import threading
import time
from functools import cache

from treadle._base.spawn import reap_orphan
from treadle._base.system import STOP_SIGNALS

REAP_INTERVAL = 0.1


@cache
def act_as_init() -> None:
    """Call this before the app is imported. In any other process it does nothing."""
    if os.getpid() == 1:
        for number in STOP_SIGNALS:  # The kernel drops the signals for which process 1 has no handler yet.
            signal.signal(number, lambda received, _: os._exit(128 + received))
        threading.Thread(target=_reap, name="treadle-reaper", daemon=True).start()


def _reap() -> None:
    """Process 1 inherits every process whose parent has ended, and each stays a zombie until it is waited for."""
    while True:
        if not reap_orphan():
            time.sleep(REAP_INTERVAL)
