import os
import sys
from contextlib import closing

import psutil
import pytest

from tests.store.conformance.kit import add, found, totals
from tests.support.waiting import until
from treadle._model.records import State, Topic
from treadle._store.sqlite.turnstile import Turnstile
from treadle.errors import StoreUnavailable

pytestmark = pytest.mark.stores("sqlite")


@pytest.mark.slow
def test_eight_processes_on_a_new_file_all_get_their_turns(store, project):
    script = """
        import os, sys
        from treadle import App
        from treadle._client.connection import store_of

        app = App()
        children = []
        for number in range(8):
            if not (pid := os.fork()):
                # Nobody stops before everybody has had forty turns, so a starved writer would time out.
                while len(counts := store_of(app._client).counts()) < 8 or min(count.jobs for count in counts) < 40:
                    app.ref(f"task{number}").enqueue()
                sys.exit()
            children.append(pid)
        sys.exit(any([os.waitpid(pid, 0)[1] for pid in children]))
    """
    done = project.run(sys.executable, project.write("eight.py", script))
    assert (done.returncode, done.stderr) == (0, "")
    assert [count.jobs >= 40 for count in store.counts()] == [True] * 8


@pytest.mark.slow
def test_a_child_that_outlives_its_parent_loses_nothing(store, project):
    script = """
        import os
        from treadle import App

        app = App()
        send = app.ref("task").enqueue
        send("parent").info()
        (child_wrote, tell_parent), (parent_gone, held_by_parent) = os.pipe(), os.pipe()
        if os.fork():
            os.read(child_wrote, 1)
            send("parent")
            app.close()
        else:
            os.close(held_by_parent)
            send("child")
            os.write(tell_parent, b".")
            os.read(parent_gone, 1)
            for number in range(10):
                send(number)
            os._exit(0)
    """
    done = project.run(sys.executable, project.write("daemon.py", script))
    assert (done.returncode, done.stderr) == (0, "")
    assert totals(store) == {State.PENDING: 13}


@pytest.mark.slow
def test_a_fork_beside_a_writing_thread_leaves_no_lock_held(store, project):
    script = """
        import os, threading
        from treadle import App

        send, stop, sent = App().ref("task").enqueue, threading.Event(), []

        def write():
            while not stop.is_set():
                sent.append(send())

        sent.append(send())  # Python cannot fork safely while another thread imports, as a first use does.
        (thread := threading.Thread(target=write)).start()
        codes = []
        for _ in range(5):
            if not (pid := os.fork()):
                send()
                os._exit(0)
            codes.append(os.waitpid(pid, 0)[1])
        stop.set()
        thread.join()
        print(len(sent) + codes.count(0), codes.count(0))
    """
    done = project.run(sys.executable, project.write("threaded.py", script))
    assert done.stdout.split() == [str(totals(store)[State.PENDING]), "5"], done.stderr


def test_while_another_program_holds_the_write_lock_reads_work_and_writes_say_why_not(open_at, path, outsider):
    first = add(store := open_at(path, timeout=0.2))
    outsider.execute("BEGIN IMMEDIATE")
    for handle in (store, open_at(path, timeout=0.2)):
        with pytest.raises(StoreUnavailable, match=r"stayed locked for 0\.2 s\. End the program"):
            add(handle)
        assert found(handle) == [first]
    outsider.rollback()
    assert [add(store), first] == found(store)


def test_a_new_file_that_another_program_has_locked_is_usable_afterwards(open_at, path, outsider):
    store = open_at(path, timeout=0.1)
    outsider.execute("BEGIN EXCLUSIVE")
    for call in (store.counts, store.migrate):
        with pytest.raises(StoreUnavailable, match="stayed locked"):
            call()
    outsider.rollback()
    assert [add(store)] == found(store)


def test_a_writer_that_stalls_in_its_turn_delays_others_for_a_bounded_time(open_at, path):
    first = add(store := open_at(path, timeout=0.1))
    with closing(Turnstile(path.with_name("jobs.db-sync"))) as stalled:
        assert stalled.enter(deadline=0)
        with pytest.raises(StoreUnavailable, match="resume the one that is paused"):
            add(store)
    assert [add(store), first] == found(store)


def test_a_turnstile_that_is_dropped_closes_its_files(tmp_path):
    Turnstile(tmp_path)
    assert [file.path for file in psutil.Process().open_files() if file.path.startswith(f"{tmp_path}/")] == []


def test_a_commit_notifies_its_own_topics_and_removes_the_pipes_of_dead_listeners(store, path):
    with closing(store.listen(list(Topic))) as listener:
        os.mkfifo(stale := path.with_name("jobs.db-sync") / "j-dead.bell")
        add(store)
        assert until(lambda: listener.wait(1)) == {Topic.JOBS}
    assert list(stale.parent.glob("*.bell")) == []
