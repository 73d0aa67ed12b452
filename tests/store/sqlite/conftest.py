import sqlite3
from contextlib import ExitStack, closing

import pytest

from tests.store.conformance.kit import Worker
from treadle._store.open import open_store


@pytest.fixture
def path(tmp_path):
    """The file of the `store` fixture."""
    return tmp_path / "jobs.db"


@pytest.fixture
def worker(store):
    return Worker(store)


@pytest.fixture
def open_at():
    with ExitStack() as handles:
        yield lambda path, timeout=10, namespace="treadle": handles.enter_context(
            closing(open_store(f"sqlite:///{path}?timeout={timeout}", namespace))
        )


@pytest.fixture
def outsider(path):
    """Another program's connection to the file."""
    with closing(sqlite3.connect(path, isolation_level=None, timeout=30, check_same_thread=False)) as connection:
        yield connection
