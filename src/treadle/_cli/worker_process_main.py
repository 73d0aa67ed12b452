"""The entry point of a `WorkerProcess`."""

import socket
import sys
import threading
from contextlib import suppress

import msgspec

from treadle._base.spawn import inherit, kill_own_tree
from treadle._cli.failures import guarded
from treadle._cli.serve import Run
from treadle._cli.worker import Launch


def main() -> None:
    channel, _, config = inherit()
    threading.Thread(target=_die_with_parent, args=(channel,), name="treadle-parent-watch", daemon=True).start()
    sys.exit(guarded(msgspec.json.decode(config, type=Launch | Run).work))


def _die_with_parent(parent: socket.socket) -> None:
    """Only Linux kills this process when its parent ends. Elsewhere, the closing of the socket is the sign."""
    with suppress(OSError):
        parent.recv(1)
    kill_own_tree()
