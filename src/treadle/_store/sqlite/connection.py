"""One connection to the store's file."""

import os
import sqlite3
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from treadle._store.sqlite.errors import read_only
from treadle.errors import StoreError

OLDEST_SQLITE = (3, 33)


class Connection:
    """Runs statements, after replacing the prefix `treadle_` in them with that of its own namespace."""

    def __init__(self, path: Path, namespace: str, timeout: float) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StoreError(f"This Python has SQLite {sqlite3.sqlite_version}. Use one with SQLite 3.33 or later.")
        if os.path.isfile(path) and not os.access(path, os.W_OK):
            # SQLite would open it, and leave read-only files beside it that keep failing after its mode is fixed.
            raise read_only(path)
        self.raw = sqlite3.connect(
            path, timeout=timeout, isolation_level=None, check_same_thread=False, cached_statements=512
        )
        # Without this, one value that is not valid UTF-8 would fail the whole statement that reads it.
        self.raw.text_factory = lambda text: text.decode("utf-8", "replace")
        self.localize = cache(partial(localize, namespace=namespace))
        self.path, self._file = str(path), os.stat(path)
        self._flush: bool | None = None
        self._busy_timeout = timeout

    def execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        return self.raw.execute(self.localize(sql), parameters)

    def value(self, sql: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.execute(sql, *parameters).fetchall()
        return rows[0][0] if rows else None

    def begin(self, flush: bool, deadline: float) -> None:
        """Take the write lock. Only another program can hold it, since Treadle's writers pass the turnstile first."""
        self._require_same_file()
        if flush is not self._flush:
            self.raw.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
            self._flush = flush
        if abs((left := deadline - time.monotonic()) - self._busy_timeout) > 0.1:
            self.raw.execute(f"PRAGMA busy_timeout = {int(left * 1000)}")
            self._busy_timeout = left
        self.raw.execute("BEGIN IMMEDIATE")

    def _require_same_file(self) -> None:
        # SQLite would go on committing to a file that nobody else can open.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self.path), self._file):
                return
        raise StoreError(
            f"The store at {self.path} was deleted or replaced while in use. Restart the programs that use it."
        )


def localize(sql: str, namespace: str) -> str:
    return sql.replace("treadle_", f"{namespace}_")
