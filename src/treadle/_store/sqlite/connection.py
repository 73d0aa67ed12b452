"""One connection to the file, and SQLite's errors in Treadle's words."""

import os
import sqlite3
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from treadle.errors import StoreError, StoreUnavailable

OLDEST_SQLITE = (3, 33)


class Connection:
    """Runs statements that are written for the default namespace, in its own."""

    def __init__(self, path: Path, namespace: str, timeout: float) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StoreError(f"This Python has SQLite {sqlite3.sqlite_version}. Use one with SQLite 3.33 or later.")
        if os.path.isfile(path) and not os.access(path, os.W_OK):
            # SQLite would open it, and leave read-only files beside it that keep failing once this one is mended.
            raise _read_only(path)
        self.raw = sqlite3.connect(
            path, timeout=timeout, isolation_level=None, check_same_thread=False, cached_statements=512
        )
        # One damaged text would otherwise fail the whole statement that reads it.
        self.raw.text_factory = lambda text: text.decode("utf-8", "replace")
        self.localize = cache(partial(localize, namespace=namespace))
        self.path, self._file = str(path), os.stat(path)
        self._flush: bool | None = None
        self._patience = timeout

    def execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        return self.raw.execute(self.localize(sql), parameters)

    def value(self, sql: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(sql, *parameters).fetchall()
        return rows[0][0] if rows else None

    def begin(self, flush: bool, deadline: float) -> None:
        """Take the write lock. Only another program can hold it, since Treadle's own writers have taken turns."""
        self._require_same_file()
        if flush is not self._flush:
            self.raw.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
            self._flush = flush
        if abs((left := deadline - time.monotonic()) - self._patience) > 0.1:
            self.raw.execute(f"PRAGMA busy_timeout = {int(left * 1000)}")
            self._patience = left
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


def damaged(path: Path | str) -> StoreError:
    return StoreError(f"The store at {path} is damaged. Restore a backup, or use `.recover` in sqlite3.")


def _read_only(path: Path) -> StoreUnavailable:
    return StoreUnavailable(
        f"The store at {path} is read-only or cannot be opened. "
        "This user needs to write to both the file and its folder."
    )


def locked(path: Path, timeout: float) -> StoreUnavailable:
    return StoreUnavailable(
        f"The store at {path} stayed locked for {timeout:g} s. "
        "End the program that has a transaction open on it, or resume the one that is paused."
    )


def explain(error: sqlite3.Error | OSError, path: Path, timeout: float) -> StoreError:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED | sqlite3.SQLITE_PROTOCOL:
            return locked(path, timeout)
        case sqlite3.SQLITE_NOTADB:
            return StoreError(f"{path} is not a SQLite database. Point the URL at a store, or at a new file.")
        case sqlite3.SQLITE_CORRUPT:
            return damaged(path)
        case sqlite3.SQLITE_FULL:
            return StoreUnavailable(f"The disk that holds {path} is full. Free some space.")
        case sqlite3.SQLITE_IOERR:
            return StoreUnavailable(f"Reading or writing {path} failed. Check that its disk is not full or failing.")
        case sqlite3.SQLITE_CANTOPEN if not os.path.isdir(path.parent):
            return StoreError(
                f"The folder {path.parent} does not exist for this user. Create it, or correct the store's URL."
            )
        case sqlite3.SQLITE_CANTOPEN if os.path.isdir(path):
            return StoreError(f"{path} is a folder. Point the URL at a file.")
        case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
            return _read_only(path)
    if isinstance(error, OSError):
        return StoreUnavailable(f"The store at {path} cannot be used: {error}. Check its disk and permissions.")
    return StoreError(f"The store at {path} failed: {error}. Run `treadle doctor`.")
