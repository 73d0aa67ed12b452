"""A new store of each kind, and the table that compares them."""

import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import redis

from tests.support.postgres import PostgresServer
from tests.support.redis import RedisServer
from treadle import App

KINDS = ("sqlite", "postgres", "redis")
PEERS_BIN = Path(".venv/peers/bin").absolute()  # `make bench` installs the peers there, with Treadle beside them.


@contextmanager
def new_store(kind):
    """SQLite and PostgreSQL flush every commit, and Redis its log every second."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if kind == "sqlite":
            yield f"sqlite:///{folder}/jobs.db"
        elif kind == "postgres":
            with closing(PostgresServer()) as server:
                server.create()
                server.start(fsync="on", shared_buffers="128MB")
                yield server.url
        else:
            with RedisServer(Path(folder, "redis"), appendonly="yes", appendfsync="everysec") as server:
                yield server.url


@contextmanager
def new_app(kind, **settings):
    with new_store(kind) as url, closing(App(url, **settings)) as app:
        yield app


def stored_bytes(app):
    """SQLite's files, PostgreSQL's database without its log, or Redis's memory."""
    if (url := app.settings.url).startswith("sqlite"):
        path = Path(url.removeprefix("sqlite:///"))
        return sum(each.stat().st_size for each in path.parent.glob(f"{path.name}*"))
    if url.startswith("redis"):
        with redis.Redis.from_url(url) as client:
            return client.info("memory")["used_memory"]
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT pg_database_size(current_database())").fetchone()[0]


def report(measure, targets, usage):
    """Print what `measure(kind)` returns for each kind of store on the command line, or for all."""
    kinds, columns = sys.argv[1:] or KINDS, []
    if not set(kinds) <= set(KINDS):
        sys.exit(f"usage: {usage}")
    for kind in kinds:
        print(f"Measuring {kind}...", file=sys.stderr)
        columns.append(measure(kind))
    width = max(map(len, columns[0])) + 2
    print(" " * width + "".join(f"{kind:>10}" for kind in kinds) + "   target")
    for name in columns[0]:
        values = "".join(f"{column[name]:>10,.{0 if column[name] > 20 else 2}f}" for column in columns)
        print(f"{name:{width}}{values}   {targets.get(name, '')}".rstrip())
