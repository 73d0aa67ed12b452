"""The floor on SQLite: one worker, one flushed commit for each exchange, and a datagram to wake it."""

import socket
import sqlite3
from contextlib import suppress

from benchmarks.peers.floor import BATCH, POLL, new_id, payload, run
from benchmarks.peers.stopwatch import URL

WORKERS = [f"python -m {__name__}"]
BACKLOG = 200_000
PATH = URL.removeprefix("sqlite:///")

db = sqlite3.connect(PATH, isolation_level="IMMEDIATE", timeout=10)
db.executescript("""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS jobs (
        seq INTEGER PRIMARY KEY, id BLOB UNIQUE, queue, tenant, task, priority, state, payload, token, result
    );
    CREATE INDEX IF NOT EXISTS ready ON jobs (queue, tenant, priority DESC, seq) WHERE state = 'pending';
""")
wakeups = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)

INSERT = "INSERT OR IGNORE INTO jobs VALUES (NULL, ?, 'default', 'default', 'task', 0, 'pending', ?, NULL, NULL)"
SETTLE = "UPDATE jobs SET state = 'completed', result = ?, token = NULL WHERE seq = ? AND token = ?"
CLAIM = f"""
UPDATE jobs SET state = 'running', token = ? WHERE seq IN (
    SELECT seq FROM jobs WHERE state = 'pending' AND queue = 'default' AND tenant = 'default'
    ORDER BY priority DESC, seq LIMIT {BATCH}
) RETURNING seq, payload
"""


def enqueue_many(numbers):
    with db:
        db.executemany(INSERT, [(new_id(), payload(n)) for n in numbers])
    with suppress(OSError):  # Nobody may be listening.
        wakeups.sendto(b".", socket.MSG_DONTWAIT, f"{PATH}-wakeups")


def connect():
    return lambda n: enqueue_many([n]), enqueue_many


if __name__ == "__main__":
    wakeups.bind(f"{PATH}-wakeups")
    wakeups.settimeout(POLL)
    done = []
    while True:
        token = new_id()
        with db:
            db.executemany(SETTLE, done)
            jobs = db.execute(CLAIM, [token]).fetchall()
        if not (done := [(run(arguments), seq, token) for seq, arguments in sorted(jobs)]):
            with suppress(TimeoutError):
                wakeups.recv(1)
