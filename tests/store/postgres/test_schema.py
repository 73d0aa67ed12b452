from contextlib import suppress

import pytest

from tests.store.conformance.kit import HOUR, Worker, add, catch_up, drain, found, limited, totals
from tests.store.postgres.kit import problems
from treadle._base.version import __version__
from treadle._model.records import State
from treadle._store.postgres import schema
from treadle.errors import StoreError

pytestmark = pytest.mark.stores("postgres")


@pytest.fixture
def next_release(monkeypatch, tmp_path):
    """Adds a migration, as a later release would."""

    def install(script):
        (tmp_path / "next.sql").write_text(script)
        monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, tmp_path])

    return install


def test_a_store_that_needs_a_newer_release_is_refused_by_name(store, open_at, sql):
    add(store)
    sql("UPDATE {}.meta SET format = format + 1, oldest_release = '99.0.0'")
    message = f"needs Treadle 99.0.0 or later, and this is {__version__}"
    for call in (lambda: add(open_at()), open_at().counts, store.migrate):
        with pytest.raises(StoreError, match=message):
            call()
    assert any(finding.blocking and message in finding.text for finding in store.diagnose())


def test_a_newer_format_that_admits_this_release_is_used(store, open_at, sql):
    _, current = store.migrate()
    sql("UPDATE {}.meta SET format = format + 1")
    assert [add(open_at())] == found(store)
    assert store.migrate() == (current + 1, current + 1)


def test_an_older_format_waits_for_a_migration_which_keeps_its_jobs(store, open_at, next_release):
    job_id, current = add(store), len(schema.MIGRATIONS)
    next_release("ALTER TABLE treadle.jobs ADD COLUMN colour text;")
    with pytest.raises(StoreError, match="Run `treadle migrate`"):
        add(open_at())
    assert open_at().migrate() == (current, current + 1)
    assert Worker(store).claim() == [job_id]


def test_a_migration_that_fails_changes_nothing(store, sql, next_release):
    store.set_paused("mail", True)
    next_release("DROP TABLE treadle.paused; DROP TABLE treadle.absent;")
    with pytest.raises(StoreError, match="absent"):
        store.migrate()
    assert sql("TABLE {}.paused") == [("mail",)]


@pytest.mark.parametrize("table", ["jobs", "meta"])
def test_a_schema_that_holds_someone_elses_tables_is_left_alone(store, sql, table):
    sql(f"CREATE SCHEMA {{}}; CREATE TABLE {{}}.{table} (title text)")
    with pytest.raises(StoreError, match="TREADLE_NAMESPACE"):
        add(store)
    assert sql("SELECT tablename FROM pg_tables WHERE schemaname = '{}'") == [(table,)]


def test_a_namespace_may_be_a_keyword(open_at, sql):
    store = open_at(namespace="order")
    try:
        worker = Worker(store)
        assert worker.settle(worker.start())
        assert problems(store) == []
    finally:
        sql('DROP SCHEMA "order" CASCADE')


def test_a_database_that_publishes_all_its_tables_can_hold_a_store(open_at, postgres_server):
    postgres_server.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    store = open_at(postgres_server.url)
    add(store, after=(add(store),))
    drain(limited(store, concurrency=1))
    catch_up(store, retention=HOUR)
    assert totals(store) == {State.COMPLETED: 2}


def test_a_dropped_schema_is_made_anew(store, sql):
    Worker(store).start()
    sql("DROP SCHEMA {} CASCADE")
    with suppress(StoreError):  # The first call may come before the next look at the format.
        store.counts()
    assert [Worker(store).start()] == found(store)
