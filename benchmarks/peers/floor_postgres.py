"""The floor on PostgreSQL: two workers, one statement for each exchange, COPY for batches, and NOTIFY."""

import psycopg

from benchmarks.peers.floor import BATCH, POLL, new_id, payload, run
from benchmarks.peers.stopwatch import URL

WORKERS = 2 * [f"python -m {__name__}"]
BACKLOG = 120_000

# Without statistics, the planner would settle by scanning the table.
db = psycopg.connect(URL, autocommit=True, options="-c enable_seqscan=off")

SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (
    id bytea PRIMARY KEY, payload bytea, queue text DEFAULT 'default', tenant text DEFAULT 'default',
    task text DEFAULT 'task', priority smallint DEFAULT 0, state text DEFAULT 'pending', token bytea, result bytea
);
CREATE INDEX IF NOT EXISTS ready ON jobs (queue, tenant, priority DESC, id) WHERE state = 'pending'
"""
INSERT = "WITH new AS (INSERT INTO jobs VALUES (%b, %b) ON CONFLICT DO NOTHING) SELECT pg_notify('jobs', '')"
EXCHANGE = f"""
WITH settled AS (
    UPDATE jobs SET state = 'completed', result = done.result, token = NULL
    FROM unnest(%b::bytea[], %b::bytea[]) AS done (id, result) WHERE jobs.id = done.id AND token = %b
), next AS MATERIALIZED (
    SELECT id FROM jobs WHERE state = 'pending' AND queue = 'default' AND tenant = 'default'
    ORDER BY priority DESC, id LIMIT {BATCH} FOR UPDATE SKIP LOCKED
)
UPDATE jobs SET state = 'running', token = %b FROM next WHERE jobs.id = next.id RETURNING jobs.id, payload
"""


def connect():
    cursor = db.execute(SCHEMA)

    def enqueue_many(numbers):
        with db.transaction():
            with cursor.copy("COPY jobs (id, payload) FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(["bytea", "bytea"])
                for n in numbers:
                    copy.write_row((new_id(), payload(n)))
            cursor.execute("NOTIFY jobs")

    return lambda n: cursor.execute(INSERT, (new_id(), payload(n))), enqueue_many


if __name__ == "__main__":
    listener = psycopg.connect(URL, autocommit=True)
    listener.execute("LISTEN jobs")
    done, old = {}, new_id()
    while True:
        jobs = db.execute(EXCHANGE, ([*done], [*done.values()], old, old := new_id()), binary=True).fetchall()
        if not (done := {job_id: run(arguments) for job_id, arguments in sorted(jobs)}):
            list(listener.notifies(timeout=POLL, stop_after=1))
