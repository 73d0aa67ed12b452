"""Creating and upgrading the schema. Each migration is a numbered folder of scripts, and they only go forward."""

import re
import time
from functools import lru_cache
from pathlib import Path

from treadle._store.postgres.connection import Connection, Statement, milliseconds
from treadle._store.postgres.errors import Fault

OLDEST_SERVER = 14
MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("[0-9]*"))
BEGIN: Statement = (b"BEGIN ISOLATION LEVEL READ COMMITTED", ())
COMMIT: Statement = (b"COMMIT", ())

# This avoids `to_regclass`, whose cache may not know of a table that a concurrent migration has just made.
_EXISTS = """
EXISTS (
    SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname || '.' = 'treadle.' AND relname = 'meta'
)
"""
_INSPECT = f"SELECT {_EXISTS}, current_setting('server_version_num')::integer / 10000, getdatabaseencoding()"
_META = "SELECT format, oldest_release, id::text FROM treadle.meta"
_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended('treadle.meta', 0))::text"
# The schema may have been made for a user who cannot create one, and IF NOT EXISTS would still ask for that right.
_UPGRADE = f"""
DO $upgrade$
DECLARE
    stored integer := 0;
BEGIN
    IF {_EXISTS} THEN
        SELECT format INTO stored FROM treadle.meta;
    ELSIF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname || '.' = 'treadle.') THEN
        EXECUTE format('CREATE SCHEMA %I', rtrim('treadle.', '.'));
    END IF;
    PERFORM set_config('migration.found', stored::text, true);
    {{steps}}
END $upgrade$
"""
_STEP = "IF stored < {0} THEN EXECUTE $script${1}$script$; UPDATE treadle.meta SET format = {0}; END IF;"


@lru_cache(maxsize=1024)
def in_namespace(sql: str, namespace: str) -> bytes:
    """Put the namespace in place of `treadle.`. It may be a keyword, so it is quoted unless it starts a string."""
    return re.sub(r"\btreadle\.", f'"{namespace}".', sql).replace(f'\'"{namespace}".', f"'{namespace}.").encode()


def read_meta(connection: Connection, namespace: str, deadline: float) -> tuple[int, str, str] | None:
    """Return the store's format, its oldest release and its id, or `None` if there is no store."""
    [[(exists, version, encoding)]] = connection.run([(in_namespace(_INSPECT, namespace), ())], deadline)
    if version < OLDEST_SERVER:
        raise Fault(f"it is on PostgreSQL {version}, and Treadle needs {OLDEST_SERVER} or later")
    # One character that the encoding lacks, in a task's error, would fail every exchange of the worker that ran it.
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise Fault(f"its database's encoding is {encoding}, which cannot hold all text")
    return connection.run([(in_namespace(_META, namespace), ())], deadline)[0][0] if exists else None


def upgrade(connection: Connection, namespace: str, deadline: float) -> tuple[int, int]:
    """Apply what is missing, all or nothing. The loser of a race waits for the lock, and finds nothing to do."""
    steps = (
        _STEP.format(number, "\n".join(script.read_text("utf-8") for script in sorted(folder.glob("*.sql"))))
        for number, folder in enumerate(MIGRATIONS, 1)
    )
    outcome = "SELECT current_setting('migration.found')::integer, format FROM treadle.meta"
    work = [(in_namespace(sql, namespace), ()) for sql in (_LOCK, _UPGRADE.format(steps="\n".join(steps)), outcome)]
    # All other calls queue behind a migration that waits for a table, so it must give up when its caller does.
    limit_wait = b"SET LOCAL lock_timeout = %d" % milliseconds(deadline - time.monotonic())
    *_, [(before, after)], _ = connection.run([BEGIN, (limit_wait, ()), *work, COMMIT], deadline)
    return before, after
