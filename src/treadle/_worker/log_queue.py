"""Writing the log on a thread of its own, so that a pipe which nobody reads delays neither a lease nor a signal."""

import asyncio
import logging
import os
import threading
import time
from queue import SimpleQueue
from typing import Self

from treadle._model.context import running

LOGGERS = ("treadle.worker", "treadle.job", "treadle.store")
MAX_QUEUED = 5_000
BEHIND_AT = 1_000  # With more records queued than this, the writer counts as behind.
CATCH_UP_TIMEOUT = 0.25
CLOSE_TIMEOUT = 2.0
_WRITER = "treadle-log"


class LogQueue(logging.Filter):
    """Diverts records to the writer thread. It is a filter and not a handler, so it also covers the app's handlers.

    With `owns_process`, leaving the block ends the process if the log is stalled, or Python's exit would wait for it.
    """

    def __init__(self, *more_loggers: str, owns_process: bool = False) -> None:
        super().__init__()
        self._loggers = [logging.getLogger(name) for name in (*LOGGERS, *more_loggers)]
        self._owns_process = owns_process
        self._records: SimpleQueue[logging.LogRecord | None] = SimpleQueue()
        self._writer = threading.Thread(target=self._write, name=_WRITER, daemon=True)
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._dropped = 0
        self._wrote_at = 0.0

    def __enter__(self) -> Self:
        self._writer.start()
        for logger in self._loggers:
            logger.addFilter(self)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        for logger in self._loggers:
            logger.removeFilter(self)
        self._records.put(None)
        self._writer.join(CLOSE_TIMEOUT)
        if self._owns_process and self._writer.is_alive():
            os._exit(1 if error_type else 0)

    def filter(self, record: logging.LogRecord) -> bool:
        # A task's record stays on its thread, where the formatters can see its job. A fork has no writer.
        if threading.current_thread().name == _WRITER or running.get() or os.getpid() != self._pid:
            return True
        if self._records.qsize() < MAX_QUEUED:
            self._records.put(record)
        else:
            with self._lock:
                self._dropped += 1
        return False

    async def catch_up(self) -> None:
        """Wait briefly if the writer is behind but making progress, so that a fast worker loses no lines."""
        began = time.monotonic()
        while self._records.qsize() > BEHIND_AT and time.monotonic() < min(began, self._wrote_at) + CATCH_UP_TIMEOUT:
            await asyncio.sleep(0.002)

    def _write(self) -> None:
        while record := self._records.get():
            try:
                logging.getLogger(record.name).handle(record)
            except Exception:  # One of the app's filters or handlers is faulty, and the other lines may still pass.
                with self._lock:
                    self._dropped += 1
                continue
            self._wrote_at = time.monotonic()
            if self._dropped and self._records.qsize() <= 1:
                with self._lock:
                    dropped, self._dropped = self._dropped, 0
                self._loggers[0].warning("%s lines of this log were dropped, as it took no more", f"{dropped:,}")
