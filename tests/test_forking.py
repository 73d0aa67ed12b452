import sys

import pytest


@pytest.mark.slow
def test_a_child_that_is_forked_during_another_threads_enqueue_can_enqueue(project, app):
    script = """
        import os
        import signal
        import threading

        from treadle import App

        enqueue = App().ref("task").enqueue
        enqueue()
        thread = threading.Thread(target=enqueue)
        thread.start()
        for _ in range(5):
            if not (pid := os.fork()):
                signal.alarm(30)
                enqueue()
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
        thread.join()
    """
    done = project.run(sys.executable, project.write("script.py", script))

    assert done.returncode == 0, done.stderr
    assert app.admin.stats().total == 7
