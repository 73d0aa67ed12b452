"""The entry point of `treadle worker`."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from treadle._base.init import act_as_init
from treadle._base.signals import on_stop_signal
from treadle._base.spawn import Program
from treadle._client.client import Client
from treadle._worker.child.main import ChildConfig
from treadle._worker.child.self_checks import refuse_monkey_patch
from treadle._worker.log_queue import LogQueue
from treadle._worker.logs import configure_logs
from treadle._worker.messages import Marks
from treadle._worker.options import WorkerOptions
from treadle._worker.supervisor.health import serve_health
from treadle._worker.supervisor.launchers import ProcessLauncher
from treadle._worker.supervisor.supervisor import Supervisor


def run_worker(
    spec: str,
    load: Callable[[str], Client],
    options: WorkerOptions,
    log_level: int,
    log_json: bool,
    health: tuple[str, int] | None,
) -> None:
    """Work until a signal comes. `load` gives the app here; the children get its settings, and import `spec`."""
    act_as_init()
    folder, path = os.getcwd(), [str(Path(entry).resolve()) for entry in sys.path]  # Before the app changes them.
    client = load(spec)
    refuse_monkey_patch()
    configure_logs(log_level, log_json)
    briefing = msgspec.json.encode(ChildConfig(spec, client.settings, log_level, log_json))
    child = Program("treadle._cli.child", "treadle-child", path, folder, briefing, Marks.SIZE)

    async def supervise(log_queue: LogQueue) -> None:
        supervisor = Supervisor(client, options, ProcessLauncher(child), log_queue)
        on_stop_signal(supervisor.stop)
        with ExitStack() as stack:
            if health:
                stack.enter_context(closing(await serve_health(*health, lambda: supervisor.trouble)))
            await supervisor.run()

    with LogQueue("asyncio", owns_process=True) as log_queue:
        asyncio.run(supervise(log_queue))
