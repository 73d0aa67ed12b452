"""Redis as the carrier of wake-ups, its own or another store's."""

import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from tests.store.conformance.kit import ANY_STATE, add
from tests.support.proxy import Proxy
from tests.support.redis import free_port
from tests.support.waiting import PATIENCE, until
from treadle._model.records import Topic
from treadle._store.redis.notify import RedisNotifier

pytestmark = [pytest.mark.stores("redis"), pytest.mark.usefixtures("kind")]


@pytest.fixture
def carrier(place):
    with ExitStack() as carriers:
        yield lambda url=place.url: carriers.enter_context(closing(RedisNotifier(url, place.namespace)))


def test_database_numbers_share_neither_jobs_nor_wakeups(serve, connect):
    url = serve().url
    zero, one = connect(url), connect(f"{url}/1")
    job_id = add(zero)
    with closing(zero.listen([Topic.JOBS, Topic.RESULTS])) as listener:
        add(one)
        assert one.get([job_id]) == []
        zero.cancel([job_id], ANY_STATE)
        assert listener.wait(PATIENCE) == {Topic.RESULTS}


def test_a_ring_is_heard_by_those_who_listen_for_its_topic(carrier):
    with closing(carrier().listen([Topic.RESULTS])) as listener:
        carrier().notify([Topic.JOBS, Topic.RESULTS])
        assert listener.wait(PATIENCE) == {Topic.RESULTS}
    assert [finding.level for finding in carrier().diagnose()] == ["ok"]


def test_ringing_works_again_after_a_close(carrier, store):
    wakeups = carrier()
    with closing(store.listen(list(Topic))) as listener:
        for topic in Topic:
            wakeups.notify([topic])
            wakeups.close()
            assert listener.wait(PATIENCE) == {topic}


def test_a_dead_server_fails_nobody_and_is_logged_once(carrier, caplog):
    wakeups = carrier(f"redis://:hunter2@127.0.0.1:{free_port()}")
    wakeups.notify(list(Topic))
    with closing(wakeups.listen([Topic.JOBS])) as listener:
        assert listener.wait(0) == set()
    [finding] = wakeups.diagnose()
    assert finding.level == "warning" and "polling" in finding.text and not finding.blocking
    assert len(until(lambda: caplog.records)) == 1
    assert "hunter2" not in finding.text + caplog.text


def test_a_stalled_server_keeps_nobody_waiting(carrier, shared_redis):
    """A ring that waited for its answer would outlast the test."""
    with Proxy(shared_redis.port) as proxy:
        proxy.stall()
        wakeups = carrier(f"redis://127.0.0.1:{proxy.port}?timeout=1d")
        with closing(wakeups.listen([Topic.JOBS])) as listener:
            for _ in range(10_000):
                wakeups.notify([Topic.JOBS])
            assert listener.wait(0) == set()
            proxy.resume()
            assert listener.wait(PATIENCE) == {Topic.JOBS}


def test_a_listener_that_starts_before_the_server_hears_it_later(carrier, redis_server):
    redis_server.kill()
    wakeups = carrier(redis_server.url)
    with closing(wakeups.listen([Topic.JOBS, Topic.RESULTS])) as listener:
        redis_server.start()
        assert listener.wait(PATIENCE) == {Topic.JOBS, Topic.RESULTS}
        wakeups.notify([Topic.JOBS])
        assert listener.wait(PATIENCE) == {Topic.JOBS}


@pytest.mark.slow
def test_a_program_that_rings_and_exits_at_once_is_heard(store, place):
    code = f"import {RedisNotifier.__module__} as m; m.RedisNotifier{place.url, place.namespace}.notify(['jobs'])"
    with closing(store.listen([Topic.JOBS])) as listener:
        subprocess.run([sys.executable, "-c", code], check=True)
        assert listener.wait(PATIENCE) == {Topic.JOBS}
