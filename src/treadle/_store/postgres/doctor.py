"""What can go wrong with a PostgreSQL store."""

import time
from collections.abc import Iterator
from contextlib import closing

from treadle._base.text import printable, shorten
from treadle._model.reports import Finding
from treadle._store.formats import check_format, check_mark
from treadle._store.postgres import schema
from treadle._store.postgres.codec import Row
from treadle._store.postgres.connection import Connection
from treadle._store.postgres.database import STORED_MARK, Database
from treadle._store.postgres.errors import Fault
from treadle._store.postgres.notify import POLL_INTERVAL, can_listen
from treadle.errors import StoreError

OLD_SECONDS = 60
OLD_TRANSACTIONS = 1_000

_SETTINGS = """
SELECT name, setting FROM pg_settings WHERE name IN (
    'server_version', 'fsync', 'synchronous_commit', 'autovacuum', 'track_counts', 'transaction_read_only'
)
"""
_LACKS_STANDBY = """
SELECT current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery()
    AND NOT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state IS NULL OR sync_state IN ('sync', 'quorum'))
"""
# A logical subscriber is listed too, but it is connected to one database and takes over from nobody.
_HAS_STANDBY = "SELECT EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL)"
_WAITS_FOR_NO_STANDBY = "SELECT current_setting('synchronous_standby_names') = ''"
_DANGERS = {
    "fsync": "a power cut can lose jobs and damage the database",
    "autovacuum": "dead rows pile up and the store slows down",
    "track_counts": "autovacuum does nothing, so dead rows pile up and the store slows down",
}
_UNVACUUMED = """
SELECT oid::regclass::text FROM pg_class, pg_options_to_table(reloptions)
WHERE relnamespace::regnamespace::text IN (rtrim('treadle.', '.'), quote_ident(rtrim('treadle.', '.')))
    AND CASE option_name WHEN 'autovacuum_enabled' THEN NOT option_value::boolean END
"""
_WRITABLE = (
    "SELECT bool_and(has_table_privilege('treadle.jobs', it)) FROM unnest('{INSERT, UPDATE, DELETE}'::text[]) AS it"
)
# Another role's times and statements are hidden from most users, but not the age of its snapshot. A write holds back
# the cleaning of every database, and a read only that of its own.
_OLD_TRANSACTIONS = f"""
SELECT pid, usename::text, application_name, seconds, behind, query FROM pg_stat_activity, LATERAL (
    SELECT date_part('epoch', now() - xact_start) AS seconds, greatest(age(backend_xmin), age(backend_xid)) AS behind
) AS ages
WHERE (datname = current_database() OR backend_xid IS NOT NULL) AND usename IS NOT NULL AND query !~* '^(auto)?vacuum'
    AND (behind > {OLD_TRANSACTIONS} OR behind > 0 AND seconds > {OLD_SECONDS})
ORDER BY behind DESC LIMIT 3
"""
_OTHER_HOLDERS = f"""
SELECT format('Prepared transaction %L', gid), 'Commit it or roll it back' FROM pg_prepared_xacts
WHERE prepared < now() - interval '{OLD_SECONDS} s'
UNION ALL SELECT format('Replication slot %L', slot_name), 'Drop it, or end the long query on its standby'
FROM pg_replication_slots WHERE age(xmin) > {100 * OLD_TRANSACTIONS}
"""


def diagnose(db: Database) -> Iterator[Finding]:
    deadline = time.monotonic() + db.url.timeout
    try:
        with closing(db.connect(deadline)) as connection:
            yield from Examination(db, connection, deadline).findings()
    except Fault as fault:
        yield Finding("error", str(fault.explain(db.location)), blocking=True)
    except StoreError as error:
        yield Finding("error", str(error), blocking=True)


class Examination:
    def __init__(self, db: Database, connection: Connection, deadline: float) -> None:
        self._db, self._connection, self._deadline = db, connection, deadline

    def findings(self) -> Iterator[Finding]:
        settings: dict[str, str] = dict(self._query(_SETTINGS))
        meta = schema.read_meta(self._connection, self._db.namespace, self._deadline)
        yield Finding("ok", f"PostgreSQL {settings['server_version']}")
        for name, danger in _DANGERS.items():
            if settings[name] == "off":
                yield Finding("warning", f"{name} is off: {danger}. Turn it on in the server's settings.")
        if settings["synchronous_commit"] == "off":
            yield self._flushing()
        yield from self._failover()
        if settings["transaction_read_only"] == "on":
            text = f"The server at {self._db.location} is read-only, as a standby is. Point the URL at the primary."
            yield Finding("error", text, blocking=True)
        elif not meta:
            text = f"There is no store at {self._db.location}. Check the URL, or create it with `treadle migrate`."
            yield Finding("warning", text, blocking=True)
        else:
            check_format(self._db.location, meta.format, meta.oldest_release)
            check_mark(self._db.location, self._query(STORED_MARK)[0][0], self._db.mark)
            yield Finding("ok", f"The store at {self._db.location} is in format {meta.format}")
            yield self._privileges()
            yield from self._vacuum()
            yield self._listening()

    def _flushing(self) -> Finding:
        if self._db.must_be_durable:
            return Finding("ok", "synchronous_commit is off, and Treadle turns it on for its own transactions")
        danger = "a crash of the server can lose the latest jobs and run others twice. Remove that from the URL."
        return Finding("warning", f"synchronous_commit is off: {danger}")

    def _failover(self) -> Iterator[Finding]:
        if self._query(_LACKS_STANDBY)[0][0]:
            problem = "The server's synchronous standby is not connected, so no write can finish"
            yield Finding("error", f"{problem}. Start the standby, or empty synchronous_standby_names.")
        if not self._query(_HAS_STANDBY)[0][0]:
            return
        if self._query(_WAITS_FOR_NO_STANDBY)[0][0]:
            problem = "No write waits for a standby, so a failover can lose the latest jobs and run finished ones again"
            yield Finding("warning", f"{problem}. Name a standby that may take over in synchronous_standby_names.")
        if self._connection.term is None:
            yield Finding(
                "warning",
                "This user cannot read the server's timeline, so after a failover a durable job may repeat its steps "
                "while the old primary still answers. "
                "Grant it EXECUTE on pg_control_system, pg_control_checkpoint and pg_control_recovery.",
            )

    def _privileges(self) -> Finding:
        if self._query(_WRITABLE)[0][0]:
            return Finding("ok", "It can be written")
        return Finding("error", "This user cannot write to it. Connect as the schema's owner or a member of that role.")

    def _vacuum(self) -> Iterator[Finding]:
        for (table,) in self._query(_UNVACUUMED):
            remedy = f"Run ALTER TABLE {table} RESET (autovacuum_enabled)."
            yield Finding("warning", f"autovacuum is off for {table}. {remedy}")
        for pid, user, program, seconds, behind, statement in self._query(_OLD_TRANSACTIONS):
            age = f"{behind:,} transactions" + ("" if seconds is None else f" and {seconds:,.0f} s")
            who = printable(f"process {pid} (user {user}, application {program or 'unnamed'})")
            yield Finding(
                "warning",
                f"The transaction of {who} has been open for {age}, and keeps dead rows from being cleaned up. "
                f"Its last statement: {printable(shorten(_redact(statement), 40))}. "
                f"Let it end, or run SELECT pg_terminate_backend({pid}).",
            )
        for holder, remedy in self._query(_OTHER_HOLDERS):
            yield Finding("warning", f"{printable(holder)} keeps dead rows from being cleaned up. {remedy}.")

    def _listening(self) -> Finding:
        if can_listen(self._db, self._connection, self._deadline):
            return Finding("ok", "LISTEN works")
        pace = f"every {1000 * POLL_INTERVAL:.0f} ms"
        return Finding("ok", f"LISTEN hears nothing, as behind a pooler in transaction mode, so workers poll {pace}")

    def _query(self, sql: str) -> list[Row]:
        return self._connection.run([self._db.statement(sql)], self._deadline)[0]


def _redact(statement: str) -> str:
    """Return someone else's statement only up to its first string, which may be a secret."""
    return " ".join(statement.partition("'")[0].partition("$")[0].split())
