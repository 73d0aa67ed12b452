"""Storing the edges from new jobs to their upstream jobs."""

from collections.abc import Iterator, Sequence

from treadle._model.records import NewJob
from treadle._store.sqlite.codec import LISTED, as_list
from treadle._store.sqlite.database import Script, Statement
from treadle._store.upstream import missing_upstream

_MISSING = """
SELECT key FROM json_each(?) AS upstream
WHERE NOT EXISTS (SELECT 1 FROM treadle_jobs WHERE id = upstream.value AND +tenant = ?) LIMIT 1
"""
_WAIT = "INSERT INTO treadle_waits SELECT seq, ?, ?, NULL FROM treadle_jobs WHERE id = ?"
_EDGES = """
INSERT INTO treadle_edges SELECT job.seq, upstream.key, upstream.value
FROM treadle_jobs AS job CROSS JOIN json_each(?) AS upstream WHERE job.id = ?
"""
_FLAG_BOTH_ENDS = f"UPDATE treadle_jobs SET tied = 1 WHERE NOT tied AND id IN {LISTED}"


def require_upstream(ids: Sequence[str], tenant: str) -> Script[None]:
    """Raise `InvalidJob` unless each of these is a stored job of the tenant (I6)."""
    if missing := (yield _MISSING, (as_list(ids), tenant)):
        raise missing_upstream(ids[missing[0][0]])


def statements(job: NewJob) -> Iterator[Statement]:
    yield _WAIT, (int(job.allow_failed), len(job.after), job.id)
    yield _EDGES, (as_list(job.after), job.id)
    yield _FLAG_BOTH_ENDS, [as_list((job.id, *job.after))]
