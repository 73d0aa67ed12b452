import pytest

from tests.store.conformance.kit import add
from tests.support.waiting import until

pytestmark = [pytest.mark.stores("redis"), pytest.mark.usefixtures("kind")]


def problems(store):
    return [(finding.level, finding.text) for finding in store.diagnose() if finding.level != "ok"]


def test_a_durable_server_is_in_order_and_its_version_is_named(redis_server, connect):
    store = connect(redis_server.url)
    add(store)
    assert problems(store) == []
    with redis_server.client() as raw:
        info = raw.info()
    assert store.diagnose()[0].text.endswith(info.get("valkey_version", info["redis_version"]))


@pytest.mark.parametrize(
    ("command", "level", "words"),
    [
        ("CONFIG SET appendonly no", "error", "appendonly yes"),
        ("CONFIG SET appendfsync everysec", "warning", "power cut"),
        ("CONFIG SET no-appendfsync-on-rewrite yes", "warning", "power cut"),
        ("CONFIG SET maxmemory-policy allkeys-lru", "warning", "noeviction"),
        ("CONFIG SET maxmemory-policy allkeys-lru maxmemory 1gb", "error", "noeviction"),
        ("ACL SETUSER default -config", "warning", "CONFIG is not allowed"),
        ("ACL SETUSER default -@dangerous", "warning", "+info"),
    ],
)
def test_each_dangerous_setting_is_named_with_its_remedy(redis_server, connect, command, level, words):
    store = connect(redis_server.url)
    add(store)
    with redis_server.client() as raw:
        raw.execute_command(*command.split())
    [(found_level, text)] = problems(store)
    assert found_level == level and words in text


def test_a_loss_that_the_url_accepts_is_only_a_warning(serve, connect):
    store = connect(f"{serve(appendonly='no').url}?durable=false")
    add(store)
    [(level, text)] = problems(store)
    assert level == "warning" and "appendonly yes" in text


def test_memory_that_is_nearly_full_is_a_warning(redis_server, connect):
    store = connect(redis_server.url)
    store.migrate()
    with redis_server.client() as raw:
        raw.setbit("ballast", 8 * 30_000_000, 1)
        raw.config_set("maxmemory", int(raw.info()["used_memory"] / 0.9))
    [(level, text)] = problems(store)
    assert level == "warning" and "of its maxmemory" in text


def test_a_primary_with_replicas_is_told_what_a_failover_loses(redis_server, serve, connect):
    store = connect(redis_server.url)
    add(store)
    serve(replicaof=f"127.0.0.1 {redis_server.port}")
    [(level, text)] = until(lambda: problems(store))
    assert level == "warning" and "failover can lose" in text


def test_looking_at_an_empty_server_creates_nothing(redis_server, connect):
    assert any(finding.blocking for finding in connect(redis_server.url).diagnose())
    with redis_server.client() as raw:
        assert raw.dbsize() == 0
