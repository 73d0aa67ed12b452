import os
from contextlib import ExitStack, closing

import pytest

from tests.store.conformance.kit import Worker
from tests.support.proxy import Proxy
from treadle._model.urls import check_url
from treadle._store.open import open_store


@pytest.fixture
def worker(store):
    return Worker(store)


@pytest.fixture
def open_at(place):
    """Opens a handle on the test's namespace, at any URL."""
    with ExitStack() as handles:
        yield lambda url=place.url, wakeup_url=None, namespace=place.namespace: handles.enter_context(
            closing(open_store(check_url("url", url), namespace, wakeup_url))
        )


@pytest.fixture
def sql(shared_postgres, place):
    """Runs a statement as an outsider, with `{}` for the test's schema."""
    return lambda statement: shared_postgres.sql(statement.replace("{}", place.namespace))


@pytest.fixture
def role(shared_postgres):
    """A user with no privileges, whose password is `sesame`."""
    name = f"user_{os.urandom(4).hex()}"
    shared_postgres.sql(f"CREATE ROLE {name} LOGIN PASSWORD 'sesame'")
    yield name
    shared_postgres.sql(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


@pytest.fixture
def proxy(shared_postgres):
    with Proxy(shared_postgres.port) as proxy:
        proxy.url = f"postgresql://postgres@127.0.0.1:{proxy.port}/postgres"
        yield proxy
