"""A checked command line, carried out in a process that dies with this one."""

import os
import socket
import sys
import threading
from contextlib import suppress

import msgspec

from treadle._base.system import ProcessTree, inherit, kill_own_tree
from treadle._cli.failures import guarded

_COMMAND = (sys.executable, "-P", "-c", "from treadle._cli.worker_process import main; main()", "treadle-worker")
_SHARED_BYTES = 1  # None are used, but a mapping cannot be empty.
_PATH = [*map(os.path.abspath, sys.path)]  # As the command began with it: `manage.py` adds its project's folder.


class WorkerProcess:
    """It has a session of its own, so Ctrl-C reaches it once, through its parent."""

    def __init__(self, program: msgspec.Struct, folder: str | None = None) -> None:
        self._channel, theirs = socket.socketpair()
        briefing = msgspec.json.encode((_PATH, program))
        with theirs:
            self._tree = ProcessTree(_COMMAND, folder or ".", theirs, _SHARED_BYTES, briefing)

    def stop(self) -> None:
        self._tree.process.terminate()

    def reap(self) -> int | None:
        """The exit code, once there is one."""
        return None if self._tree.process.poll() is None else self.wait()

    def wait(self) -> int:
        code = self._tree.process.wait()
        self._tree.close()
        self._channel.close()
        return code


def main() -> None:
    from treadle._cli.serve import Run
    from treadle._cli.worker import Launch

    channel, _, briefing = inherit(sys.argv[-2], sys.argv[-1], _SHARED_BYTES)
    del sys.argv[1:]
    threading.Thread(target=_follow, args=(channel,), name="treadle-lifeline", daemon=True).start()
    sys.path[:], program = msgspec.json.decode(briefing, type=tuple[list[str], Launch | Run])
    sys.exit(guarded(program.work))


def _follow(parent: socket.socket) -> None:
    """Die with the parent, also where the kernel does not see to that."""
    with suppress(OSError):
        parent.recv(1)
    kill_own_tree()
