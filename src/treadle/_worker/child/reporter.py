"""Sending a child's reports. Tasks only put them in a queue, and a thread sends all that are queued as one frame."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from treadle._worker.messages import Report, Retiring, frame

PROGRESS_INTERVAL = 0.1


class Reporter:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self.check: Callable[[], str | None] = lambda: None  # It returns a reason to replace the process, if any.
        self._reports: SimpleQueue[Report | None] = SimpleQueue()
        self._updates: SimpleQueue[Callable[[], Report] | None] = SimpleQueue()
        self.send = self._reports.put
        self.send_throttled = self._updates.put  # It takes a function that returns the latest report.
        self._sender = threading.Thread(target=self._send_reports, name="treadle-reporter", daemon=True)
        self._sender.start()
        threading.Thread(target=self._send_updates, name="treadle-progress", daemon=True).start()

    def close(self) -> None:
        """Return once all that was reported has been sent."""
        self._updates.put(None)
        self._reports.put(None)
        self._sender.join()

    def _send_reports(self) -> None:
        with suppress(OSError):  # The supervisor is gone, as the reading thread will find.
            while True:
                gathered = [self._reports.get(), *(self._reports.get() for _ in range(self._reports.qsize()))]
                reports = [report for report in gathered if report is not None]
                # `Retiring` goes in the same frame, or the supervisor would answer a job's end with another job.
                self._channel.sendall(frame([*reports, Retiring(reason)] if (reason := self.check()) else reports))
                if len(reports) < len(gathered):
                    return

    def _send_updates(self) -> None:
        while True:
            for latest in [self._updates.get(), *(self._updates.get() for _ in range(self._updates.qsize()))]:
                if latest is None:
                    return
                self.send(latest())
            time.sleep(PROGRESS_INTERVAL)
