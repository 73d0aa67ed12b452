"""Files and disks that cannot be used, and what the doctor says of them."""

import sys
import tempfile
from pathlib import Path

import pytest

from tests.store.conformance.kit import add, found, new, record, state, totals
from treadle._model.records import Exchange, State, Topic
from treadle._store.sqlite import doctor
from treadle.errors import StoreError, StoreUnavailable

pytestmark = pytest.mark.stores("sqlite")

UNPRIVILEGED = """
    import os, sys
    from treadle._model.records import NewJob
    from treadle._store.open import open_store
    from treadle.errors import StoreError

    store = open_store(f"sqlite:///{sys.argv[1]}", "treadle")
    if os.geteuid() == 0:  # Permissions do not bind root.
        os.setgid(65534)
        os.setuid(65534)
    try:
        store.insert([NewJob("id", "task", b"")])
    except StoreError as error:
        print(error)
    print([finding.blocking for finding in store.diagnose()].count(True))
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def problems(store):
    return [finding for finding in store.diagnose() if finding.level != "ok" and not finding.text.startswith("SQLite")]


@pytest.mark.parametrize(
    ("name", "message"),
    [("notes.txt", "is not a SQLite database"), ("folder", "is a folder"), ("missing/jobs.db", "does not exist")],
)
def test_a_path_that_cannot_be_a_store_is_explained_and_left_alone(open_at, tmp_path, name, message):
    (tmp_path / "notes.txt").write_text("Nothing here is a database.\n")
    (tmp_path / "folder").mkdir()
    store, before = open_at(tmp_path / name), contents(tmp_path)
    for call in (lambda: add(store), store.counts, store.migrate, lambda: store.listen([Topic.JOBS])):
        with pytest.raises(StoreError, match=message) as raised:
            call()
        assert raised.type is StoreError and str(tmp_path) in str(raised.value)
    assert problems(store)[0].blocking
    assert contents(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file_mode", "folder_mode"), [(0o444, 0o777), (0o666, 0o555), (None, 0o555), (0o000, 0o777)], ids=str
)
def test_a_read_only_file_or_folder_is_explained_and_left_alone(open_at, project, file_mode, folder_mode):
    with tempfile.TemporaryDirectory() as name:  # Another user cannot reach pytest's own folders.
        folder = Path(name)
        if file_mode is not None:
            add(store := open_at(folder / "jobs.db"))
            store.close()
        before = contents(folder)
        if file_mode is not None:
            (folder / "jobs.db").chmod(file_mode)
        folder.chmod(folder_mode)
        done = project.run(sys.executable, project.write("write.py", UNPRIVILEGED), folder / "jobs.db")
        for path in (folder, *folder.iterdir()):
            path.chmod(0o700)
        assert done.stdout.endswith("needs to write to both the file and its folder.\n1\n"), done.stdout + done.stderr
        assert contents(folder) == before


def test_on_a_full_disk_a_call_fails_whole_and_can_be_repeated(store, worker):
    job_id = worker.start()
    writer, _ = store._db._writer
    writer.value("PRAGMA max_page_count = 1")  # SQLite takes this as the present size, and then reports a full disk.
    jobs = [new(), new(payload=bytes(100_000), queue="other")]
    exchange = Exchange([worker.settlement(job_id, result=bytes(100_000))])
    for call in (lambda: store.insert(jobs), lambda: store.exchange(exchange)):
        with pytest.raises(StoreUnavailable, match=r"is full\. Free some space"):
            call()
    assert totals(store) == {State.RUNNING: 1}
    writer.value("PRAGMA max_page_count = 100000")
    store.insert(jobs)
    assert store.exchange(exchange).refused == []
    assert (state(store, job_id), len(found(store))) == (State.COMPLETED, 3)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [0, 20_000, 400_000])
def test_when_the_system_refuses_to_write_no_accepted_job_is_lost_and_work_resumes(store, project, limit):
    script = f"""
        import resource
        from treadle import App, StoreUnavailable

        send, accepted = App().ref("task").enqueue, []
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, usual[1]))
        try:
            while True:
                accepted.append(send("x" * 5000).id)
        except StoreUnavailable as error:
            assert "full" in str(error), error
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        print(*accepted, send().id)
    """
    done = project.run(sys.executable, project.write("fill.py", script))
    assert (done.stderr, done.stdout.split()) == ("", found(store)[::-1])


@pytest.mark.parametrize("replaced", [False, True])
def test_no_job_is_accepted_into_a_file_that_has_been_deleted(store, open_at, path, replaced):
    add(store)
    for file in path.parent.glob("jobs.db*"):
        if file.is_file():
            file.unlink()
    kept = [add(open_at(path))] if replaced else []
    with pytest.raises(StoreError, match="deleted or replaced while in use"):
        add(store)
    store.close()
    assert [add(store), *kept] == found(store)


def test_a_damaged_file_is_called_damaged(store, path):
    job_id = add(store)
    store.close()
    pages = path.read_bytes()
    start = pages.index(job_id.encode()) // 2048 * 2048
    path.write_bytes(pages[:start] + b"\xff" * 2048 + pages[start + 2048 :])
    with pytest.raises(StoreError, match=r"is damaged\. Restore a backup"):
        record(store, job_id)
    assert problems(store)[0].level == "error" and "damaged" in problems(store)[0].text


def test_the_doctor_creates_no_file_and_no_namespace(store, open_at, path):
    assert "There is no store at" in problems(store)[0].text
    assert contents(path.parent) == {}
    add(store)
    other = open_at(path, namespace="other")
    assert "no store in this namespace" in problems(other)[0].text
    assert other.migrate()[0] == 0


def test_the_doctor_reports_a_held_write_lock(open_at, path, outsider):
    add(store := open_at(path, timeout=0.1))
    outsider.execute("BEGIN IMMEDIATE")
    assert "stayed locked for 0.1 s" in problems(store)[0].text


@pytest.mark.parametrize(("threshold", "value", "remedy"), [("LOW_DISK", 2**62, "Free"), ("LARGE_LOG", 0, "End the")])
def test_the_doctor_warns_of_a_low_disk_and_a_long_log(store, monkeypatch, threshold, value, remedy):
    add(store)
    monkeypatch.setattr(doctor, "LOW_DISK", 0)
    assert problems(store) == []
    monkeypatch.setattr(doctor, threshold, value)
    [finding] = problems(store)
    assert (finding.level, finding.blocking) == ("warning", False) and remedy in finding.text
