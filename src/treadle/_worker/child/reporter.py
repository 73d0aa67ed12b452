"""A child's voice. Tasks only ever put things in a queue; a thread sends whatever has gathered as one frame."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from treadle._worker.messages import Report, Retiring, frame

NEWS_INTERVAL = 0.1


class Reporter:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self.check: Callable[[], str | None] = lambda: None  # Says why the process should be replaced.
        self._reports: SimpleQueue[Report | None] = SimpleQueue()
        self._news: SimpleQueue[Callable[[], Report] | None] = SimpleQueue()
        self.send = self._reports.put
        self.send_throttled = self._news.put  # Takes a function, to be called for the latest when its turn comes.
        self._sender = threading.Thread(target=self._send_reports, name="treadle-reporter", daemon=True)
        self._sender.start()
        threading.Thread(target=self._send_news, name="treadle-news", daemon=True).start()

    def close(self) -> None:
        """Return once all that was reported has been sent."""
        self._news.put(None)
        self._reports.put(None)
        self._sender.join()

    def _send_reports(self) -> None:
        with suppress(OSError):  # The supervisor is gone, as the reading thread will find.
            while True:
                gathered = [self._reports.get(), *(self._reports.get() for _ in range(self._reports.qsize()))]
                reports = [report for report in gathered if report is not None]
                # In the same frame, or the supervisor would answer a job's end with another job.
                self._channel.sendall(frame([*reports, Retiring(reason)] if (reason := self.check()) else reports))
                if len(reports) < len(gathered):
                    return

    def _send_news(self) -> None:
        while True:
            for latest in [self._news.get(), *(self._news.get() for _ in range(self._news.qsize()))]:
                if latest is None:
                    return
                self.send(latest())
            time.sleep(NEWS_INTERVAL)
