import pytest

from tests.store.conformance.kit import add, found
from treadle._base.version import __version__
from treadle._store.sqlite import schema
from treadle.errors import StoreError

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def next_release(monkeypatch, tmp_path):
    """Adds a migration, as a later release would."""

    def install(script):
        (migration := tmp_path / "next.sql").write_text(script)
        monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, migration])

    return install


@pytest.mark.parametrize("release", ["99.0.0", "99.0.0rc1"])
def test_a_store_that_needs_a_newer_release_is_refused_by_name(store, open_at, path, outsider, release):
    add(store)
    outsider.execute("UPDATE treadle_meta SET format = format + 1, oldest_release = ?", [release])
    message = f"needs Treadle {release} or later, and this is {__version__}"
    for call in (lambda: add(store), store.counts, store.migrate, open_at(path).counts):
        with pytest.raises(StoreError, match=message):
            call()
    assert any(finding.blocking and message in finding.text for finding in store.diagnose())
    assert outsider.execute("SELECT count(*) FROM treadle_jobs").fetchall() == [(1,)]


def test_a_newer_format_that_admits_this_release_is_used(store, outsider):
    _, current = store.migrate()
    outsider.execute("UPDATE treadle_meta SET format = format + 1")
    assert [add(store)] == found(store)
    assert store.migrate() == (current + 1, current + 1)


def test_an_older_format_waits_for_a_migration_which_keeps_its_jobs(store, next_release):
    job_id, current = add(store), len(schema.MIGRATIONS)
    store.close()
    next_release("ALTER TABLE treadle_jobs ADD COLUMN colour TEXT;\n")
    for call in (lambda: add(store), store.counts):
        with pytest.raises(StoreError, match="Run `treadle migrate`"):
            call()
    assert store.migrate() == (current, current + 1)
    assert found(store) == [job_id]


def test_a_migration_that_fails_changes_nothing(store, outsider, next_release):
    add(store)
    before = list(outsider.iterdump())
    next_release("DROP TABLE treadle_paused;\nDROP TABLE treadle_absent;\n")
    with pytest.raises(StoreError, match="no such table"):
        store.migrate()
    assert list(outsider.iterdump()) == before
