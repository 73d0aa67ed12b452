"""python -m benchmarks [sqlite] [postgres] [redis]"""

import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks import claim, flow
from tests.support.postgres import PostgresServer
from tests.support.redis import RedisServer
from treadle import App

KINDS = ("sqlite", "postgres", "redis")


@contextmanager
def new_store(kind):
    """SQLite and PostgreSQL flush every commit, and Redis its log every second."""
    with tempfile.TemporaryDirectory() as folder:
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
def new_app(kind):
    with new_store(kind) as url, closing(App(url)) as app:
        yield app


def measure(kind):
    print(f"Measuring {kind}...", file=sys.stderr)
    with new_app(kind) as app:
        figures = flow.measure(app)
    with new_app(kind) as small, new_app(kind) as large:
        return figures | claim.measure(small._client.store, large._client.store)


def main(kinds):
    if not set(kinds) <= set(KINDS):
        sys.exit(f"usage: {__doc__}")
    columns = [measure(kind) for kind in kinds]
    print(f"{'':34}" + "".join(f"{kind:>10}" for kind in kinds))
    for name in columns[0]:
        values = [column[name] for column in columns]
        print(f"{name:34}" + "".join(f"{value:>10,.{0 if value > 20 else 2}f}" for value in values))


main(sys.argv[1:] or KINDS)
