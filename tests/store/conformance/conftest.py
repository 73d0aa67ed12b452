"""The one suite that every store passes, through the protocol alone. It asserts only what the protocol promises."""

from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.store.conformance.kit import Worker
from tests.support.waiting import until
from treadle._store.open import open_store


@pytest.fixture
def worker(store):
    return Worker(store)


@pytest.fixture
def reopen(app):
    """Opens another handle on the test's store, or on another namespace beside it."""
    settings = app._client.settings
    with ExitStack() as handles:
        yield lambda namespace=settings.namespace: handles.enter_context(
            closing(open_store(settings.url, namespace, settings.wakeup_url))
        )


@pytest.fixture
def ringing(reopen):
    """Asserts that another handle hears a topic from what is done inside it."""

    @contextmanager
    def ringing(topic):
        with closing(reopen().listen([topic])) as listener:
            yield
            assert until(lambda: listener.wait(0.1), f"the topic {topic}") == {topic}

    return ringing
