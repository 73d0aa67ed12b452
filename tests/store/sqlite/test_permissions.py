"""Who may use the files of a store, and where they may be."""

import os
import stat
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.store.conformance.kit import add, found
from treadle._model.records import Topic
from treadle.errors import StoreError

pytestmark = pytest.mark.stores("sqlite")

GROUP, ANN, BOB = 60_000, 60_001, 60_002
ENQUEUE_AS = f"""
    import os, sys
    from treadle._model.records import NewJob
    from treadle._store.open import open_store

    store, user = open_store(f"sqlite:///{{sys.argv[1]}}", "treadle"), int(sys.argv[2])
    os.umask(int(sys.argv[3], 8))
    os.setgroups([{GROUP}])
    os.setgid(user)
    os.setuid(user)
    store.insert([NewJob(os.urandom(8).hex(), "task", b"")])
    store.close()
"""


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


@pytest.fixture
def enqueue_as(project):
    if os.geteuid():
        pytest.skip("only root can run programs as other users")

    def enqueue_as(user, path, umask="022"):
        done = project.run(sys.executable, project.write("send.py", ENQUEUE_AS), path, str(user), umask)
        assert done.returncode == 0, done.stderr

    return enqueue_as


@pytest.fixture
def shared_path():
    with tempfile.TemporaryDirectory() as name:  # Another user cannot reach pytest's own folders.
        os.chown(name, ANN, GROUP)
        os.chmod(name, 0o775)
        yield Path(name, "jobs.db")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(("mask", "expected"), [(0o022, 0o640), (0o002, 0o660), (0o000, 0o660), (0o077, 0o600)])
@pytest.mark.parametrize("first_use", [add, found])
def test_no_file_of_a_new_store_is_open_to_everyone(store, path, umask, first_use, mask, expected):
    path.parent.chmod(0o777)
    umask(mask)
    first_use(store)
    with closing(store.listen([Topic.JOBS])):
        modes = {file.name: mode(file) for file in path.parent.rglob("*")}
    assert len(modes) == 7
    assert modes.pop("jobs.db-sync") & 0o007 == 0
    assert set(modes.values()) == {expected}


def test_a_file_that_exists_keeps_its_mode(store, path, umask):
    path.touch()
    path.chmod(0o666)
    add(store)
    assert mode(path) == mode(path.with_name("jobs.db-wal")) == mode(path.with_name("jobs.db-sync") / "lock") == 0o666


@pytest.mark.slow
def test_a_group_shares_a_new_store_in_a_setgid_folder(enqueue_as, shared_path, open_at):
    shared_path.parent.chmod(0o2775)
    enqueue_as(ANN, shared_path, "002")
    enqueue_as(BOB, shared_path)
    assert len(found(open_at(shared_path))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, BOB])
def test_whoever_comes_first_shuts_out_none_who_may_use_the_file(enqueue_as, shared_path, open_at, first):
    shared_path.touch()
    os.chown(shared_path, ANN, GROUP)
    shared_path.chmod(0o660 if first else 0o600)
    enqueue_as(first, shared_path, "077")
    enqueue_as(ANN, shared_path)
    assert len(found(open_at(shared_path))) == 2


@pytest.mark.parametrize("file_system", ["nfs4", "cifs"])
def test_a_network_file_system_is_refused(open_at, tmp_path, monkeypatch, file_system):
    """A test cannot mount one, so the table of mounts is the test's own."""
    (share := tmp_path / "our share").mkdir()
    (table := tmp_path / "mounts").write_text(
        f"/dev/vda / ext4 rw 0 0\nfiles:/ {tmp_path}/our\\040share {file_system} rw 0 0\n"
    )
    monkeypatch.setattr("treadle._store.sqlite.files.MOUNTS", table)
    store = open_at(share / "jobs.db")
    with pytest.raises(StoreError, match=rf"network file system \({file_system}\).*local disk"):
        add(store)
    assert list(share.iterdir()) == []
    assert add(open_at(tmp_path / "jobs.db"))
