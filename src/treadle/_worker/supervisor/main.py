"""The entry point of `treadle worker`."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

import msgspec

from treadle._base.init import act_as_init
from treadle._base.signals import on_stop_signal
from treadle._base.spawn import Program
from treadle._client.client import Client
from treadle._worker.log_queue import LogQueue
from treadle._worker.logs import LogOptions, configure_logs
from treadle._worker.messages import ChildConfig, TakenJobs
from treadle._worker.monkey_patches import refuse_monkey_patch
from treadle._worker.options import WorkerOptions
from treadle._worker.supervisor.health import serve_health
from treadle._worker.supervisor.launchers import ChildProcess, Launcher
from treadle._worker.supervisor.supervisor import Supervisor


def run_worker(
    spec: str, load: Callable[[str], Client], options: WorkerOptions, logs: LogOptions, health: tuple[str, int] | None
) -> None:
    """Work until a signal comes. `load` imports the app here. Each child imports `spec`, and gets our settings."""
    act_as_init()
    folder, path = os.getcwd(), [str(Path(entry).resolve()) for entry in sys.path]  # The app may change both.
    client = load(spec)
    refuse_monkey_patch()
    configure_logs(logs)
    config = msgspec.json.encode(ChildConfig(spec, client.settings, logs))
    child = Program("treadle._cli.child", "treadle-child", path, folder, config, TakenJobs.SIZE)

    async def supervise(log_queue: LogQueue) -> None:
        supervisor = Supervisor(client, options, Launcher(partial(ChildProcess, child), uses_processes=True), log_queue)
        on_stop_signal(supervisor.stop)
        with closing(await serve_health(*health, supervisor.health_problem)) if health else nullcontext():
            await supervisor.run()

    with LogQueue("asyncio", owns_process=True) as log_queue:
        asyncio.run(supervise(log_queue))
