"""Tying new jobs to their upstream jobs."""

from collections.abc import Iterator, Sequence

from treadle._model.records import NewJob
from treadle._store.sqlite.codec import LISTED, as_list
from treadle._store.sqlite.database import Script, Statement
from treadle._store.sqlite.duplicates import kept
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
_TIE = f"UPDATE treadle_jobs SET tied = 1 WHERE NOT tied AND id IN {LISTED}"


def check(jobs: Sequence[NewJob]) -> Script[list[NewJob]]:
    """The dependents that are not kept already. It writes nothing, since a caller's transaction outlives a refusal."""
    dependents = []
    earlier: dict[str, str] = {}
    for job in jobs:
        if job.after and job.id not in earlier and not (yield kept(job)):
            stored = [upstream for upstream in job.after if earlier.get(upstream) != job.tenant]
            if missing := (yield _MISSING, (as_list(stored), job.tenant)):
                raise missing_upstream(stored[missing[0][0]])
            dependents.append(job)
        earlier.setdefault(job.id, job.tenant)
    return dependents


def statements(job: NewJob) -> Iterator[Statement]:
    yield _WAIT, (int(job.allow_failed), len(job.after), job.id)
    yield _EDGES, (as_list(job.after), job.id)
    yield _TIE, [as_list((job.id, *job.after))]
