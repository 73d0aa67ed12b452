"""The entry point of a child process."""

import signal
import sys
from collections.abc import Callable

import msgspec

from treadle._base.spawn import inherit, kill_own_tree
from treadle._base.system import STOP_SIGNALS, in_forked_child
from treadle._client.client import Client
from treadle._model.settings import Settings
from treadle._worker.child.runner import Runner
from treadle._worker.logs import configure_logs
from treadle._worker.messages import Broken, Marks, frame
from treadle.errors import TreadleError


class ChildConfig(msgspec.Struct):
    """What a child needs in order to see the app as its supervisor does."""

    app: str
    settings: Settings
    log_level: int
    log_json: bool


def run_child(load: Callable[[str], Client]) -> None:
    _leave_signals_to_the_supervisor()
    channel, memory, text = inherit()
    briefing = msgspec.json.decode(text, type=ChildConfig)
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
