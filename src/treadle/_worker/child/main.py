"""The entry point of a child process."""

import io
import signal
import sys
from collections.abc import Callable

import msgspec

from treadle._base.system import STOP_SIGNALS, in_forked_child, inherit, kill_own_tree
from treadle._client.client import Client
from treadle._model.settings import Settings
from treadle._worker.child.runner import Runner
from treadle._worker.logs import configure_logs
from treadle._worker.messages import Broken, Marks, frame
from treadle.errors import TreadleError


class ChildConfig(msgspec.Struct):
    """What a child needs in order to see the app as its supervisor does."""

    app: str
    path: list[str]
    settings: Settings
    log_level: int
    log_json: bool


def run_child(load: Callable[[str], Client]) -> None:
    _leave_signals_to_the_supervisor()
    channel, memory, text = inherit(sys.argv[-2], sys.argv[-1], Marks.SIZE)
    briefing = msgspec.json.decode(text, type=ChildConfig)
    del sys.argv[1:]
    sys.path[:] = briefing.path
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # What a task printed should not be lost when it is killed.
    try:
        client = load(briefing.app)
    except TreadleError as error:
        channel.sendall(frame([Broken(str(error))]))
        sys.exit(1)
    client.adopt(briefing.settings)
    configure_logs(briefing.log_level, briefing.log_json)
    if not Runner(client, channel, Marks(memory), replaceable=True).run():
        kill_own_tree()
    channel.detach()  # Its closing tells the supervisor that this process is over, so it must outlast `atexit`.


def _leave_signals_to_the_supervisor() -> None:
    """systemd signals every process of a service. A handler, unlike ignoring, does not pass to tasks' subprocesses."""

    def restore() -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    in_forked_child(restore)
