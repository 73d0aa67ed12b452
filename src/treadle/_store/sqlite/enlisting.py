"""New jobs on a caller's connection. The caller may hold the write lock, so Treadle's own connections stay out."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from treadle._store.protocol import Steps
from treadle._store.records import NewJob
from treadle._store.sqlite import inserting, schema
from treadle._store.sqlite.connection import localize
from treadle.errors import InvalidOption

# A transaction that has read cannot wait for the write lock: it fails at once if another writer is at work. So the
# first statement has to write, without knowing of any table. This one frees at most one unused page.
_TAKE_WRITE_LOCK = "PRAGMA main.incremental_vacuum(1)"


def enlist(jobs: Sequence[NewJob], path: Path, namespace: str) -> Steps:
    [(_, _, file), *_] = yield "PRAGMA database_list", ()
    _require_same_file(os.fsdecode(file), path)
    yield _TAKE_WRITE_LOCK, ()
    if not (yield localize(schema.EXISTS, namespace), ()):
        for statement in schema.statements(after=0):
            yield localize(statement, namespace), ()
    now = schema.check((yield localize(schema.META, namespace), ()), str(path))
    for sql, parameters in inserting.statements(jobs, now):
        yield localize(sql, namespace), parameters
    ids = []
    for job in jobs:
        if lookup := inserting.lookup(job):
            [(job_id,)] = yield localize(inserting.STANDS_FOR, namespace), lookup
            ids.append(os.fsdecode(job_id))  # The caller's connection may be set to give text as bytes.
        else:
            ids.append(job.id)
    return ids


def _require_same_file(file: str, path: Path) -> None:
    with suppress(OSError):
        if file and path.samefile(file):
            return
    raise InvalidOption(
        f"connection is to {file or 'a temporary database'}, and the store is at {path}. "
        "Use a connection to that file, or enqueue after the commit."
    )
