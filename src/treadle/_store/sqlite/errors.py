"""Translating SQLite's errors into Treadle's, each with its remedy."""

import os
import sqlite3
from pathlib import Path

from treadle.errors import StoreError, StoreUnavailable


def damaged(path: Path | str) -> StoreError:
    return StoreError(f"The store at {path} is damaged. Restore a backup, or use `.recover` in sqlite3.")


def read_only(path: Path) -> StoreUnavailable:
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
            return read_only(path)
    if isinstance(error, OSError):
        return StoreUnavailable(f"The store at {path} cannot be used: {error}. Check its disk and permissions.")
    return StoreError(f"The store at {path} failed: {error}. Run `treadle doctor`.")
