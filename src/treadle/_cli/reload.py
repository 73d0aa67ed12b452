"""`--reload`: restarting the worker at each edit. This process never imports the app, so a mistake cannot end it."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from treadle._base.signals import stop_handler
from treadle._base.spawn import act_as_init
from treadle._base.system import STOP_SIGNALS, describe_exit
from treadle._cli.worker_process import Launch, WorkerProcess
from treadle._worker.logs import configure_logs
from treadle.errors import WorkerError

log = logging.getLogger("treadle.worker")

WATCH_INTERVAL_MS = 200


class Reloader:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._worker: WorkerProcess | None = None
        self._stopping = False

    def run(self) -> None:
        configure_logs(self._launch.logs)
        act_as_init()
        handle = stop_handler(self._stop)
        for number in STOP_SIGNALS:
            signal.signal(number, handle)
        edited: set[str] = set()
        wanted = True
        # The first worker starts inside this loop, when the watch is in place, so that no edit is missed.
        for files in _edits(self._folders()):
            if files and not wanted and not self._stopping:
                log.info("%s changed. Restarting the worker.", os.path.relpath(min(files)))
                wanted = True
                if self._worker:
                    self._worker.stop()
            edited |= files
            if self._worker and (code := self._worker.poll()) is not None:
                self._worker = None
                if not wanted and code == 0:  # It was asked to stop, as by the line protocol's SHUTDOWN.
                    return
                if not wanted and not self._stopping:
                    log.warning("The worker %s. It starts again when a Python file changes.", describe_exit(code))
            if self._stopping and not self._worker:
                return
            if wanted and not self._worker:
                _forget_bytecode(edited)
                self._worker, edited, wanted = WorkerProcess(self._launch), set(), False
                if self._stopping:  # The signal came while there was no worker to pass it to.
                    self._worker.stop()

    def _stop(self) -> None:
        self._stopping = True
        if self._worker:
            self._worker.stop()

    def _folders(self) -> set[Path]:
        file = Path(self._launch.app.strip().partition(".py:")[0].removesuffix(".py") + ".py")
        return {Path.cwd(), file.resolve().parent} if file.is_file() else {Path.cwd()}


def _edits(folders: set[Path]) -> Iterator[set[str]]:
    """Yield the Python files that have changed, which may be none, at regular intervals."""
    from watchfiles import PythonFilter, watch

    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    is_python = PythonFilter()
    # With the filter, `watch` would yield nothing for as long as other files, such as a SQLite store, keep changing.
    batches = watch(
        *folders,
        watch_filter=None,
        debounce=WATCH_INTERVAL_MS,
        rust_timeout=WATCH_INTERVAL_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    try:
        for changes in batches:
            yield {path for change, path in changes if is_python(change, path)}
    except OSError as error:
        raise WorkerError(f"--reload cannot watch {os.getcwd()}: {error}. Run it from a smaller folder.") from None


def _forget_bytecode(files: set[str]) -> None:
    """Python would use stale bytecode if an edit kept the file's size and came within the same second."""
    for file in files:
        with suppress(OSError):
            os.unlink(cache_from_source(file))
