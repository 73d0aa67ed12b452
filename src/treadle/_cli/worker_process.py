"""A checked command line, carried out in a process that dies with this one."""

import os
import socket
import sys
import threading
from contextlib import suppress

import msgspec

from treadle._base.spawn import ProcessTree, Program, inherit, kill_own_tree
from treadle._cli.failures import guarded

_PATH = [*map(os.path.abspath, sys.path)]  # As the command began with it: `manage.py` adds its project's folder.


class WorkerProcess:
    """It has a session of its own, so Ctrl-C reaches it once, through its parent."""

    def __init__(self, program: msgspec.Struct, folder: str | None = None) -> None:
        self._channel, theirs = socket.socketpair()
        config = msgspec.json.encode(program)
        with theirs:
            self._tree = ProcessTree(Program(__name__, "treadle-worker", _PATH, folder or ".", config), theirs)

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

    channel, _, config = inherit()
    threading.Thread(target=_follow, args=(channel,), name="treadle-lifeline", daemon=True).start()
    program = msgspec.json.decode(config, type=Launch | Run)
    sys.exit(guarded(program.work))


def _follow(parent: socket.socket) -> None:
    """Die with the parent, also where the kernel does not see to that."""
    with suppress(OSError):
        parent.recv(1)
    kill_own_tree()
