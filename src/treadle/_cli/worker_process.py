"""Running `treadle worker` or `treadle run` in a child process. `worker_process_main.py` is the child's side."""

import os
import socket
import sys

import msgspec

from treadle._base.spawn import ProcessTree, Program

_PATH = [*map(os.path.abspath, sys.path)]  # Read before an app can change it. `manage.py` has added its project to it.


class WorkerProcess:
    """The process dies with this one. It has a session of its own, so Ctrl-C reaches it once, through its parent."""

    def __init__(self, command: msgspec.Struct, folder: str = ".") -> None:
        config = msgspec.json.encode(command)
        program = Program("treadle._cli.worker_process_main", "treadle-worker", _PATH, folder, config)
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._tree = ProcessTree(program, theirs)

    def stop(self) -> None:
        self._tree.process.terminate()

    def poll(self) -> int | None:
        """Return the exit code, or None while the process runs."""
        return None if self._tree.process.poll() is None else self.wait()

    def wait(self) -> int:
        code = self._tree.process.wait()
        self._tree.close()
        self._channel.close()
        return code
