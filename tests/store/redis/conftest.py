"""What only Redis does, and what only a look behind the protocol can show."""

from contextlib import ExitStack, closing

import pytest

from tests.support.redis import RedisServer
from treadle._model.urls import check_url
from treadle._store.open import open_store


@pytest.fixture
def raw(shared_redis):
    with shared_redis.client() as client:
        yield client


@pytest.fixture
def serve(tmp_path_factory):
    """Starts a server with the given settings."""
    with ExitStack() as servers:
        yield lambda **settings: servers.enter_context(RedisServer(tmp_path_factory.mktemp("redis"), **settings))


@pytest.fixture
def connect():
    with ExitStack() as stores:
        yield lambda url, namespace="treadle": stores.enter_context(
            closing(open_store(check_url("url", url), namespace))
        )
