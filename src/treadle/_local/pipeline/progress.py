"""A live table of a run's stages, on stderr."""

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from treadle._local.pipeline.report import Report

if TYPE_CHECKING:
    from rich.table import Table

REFRESH_INTERVAL = 0.25
SHOW_DELAY = 1.0  # A run that ends sooner shows no table, unless one was asked for.
RATE_SAMPLES = 20  # A rate is the average over this many refreshes.


class Display:
    """If `wanted` is None, the table is shown only on a terminal."""

    def __init__(self, report: Callable[[], Report], source: object, wanted: bool | None) -> None:
        self._report, self._wanted = report, wanted
        self._total = None
        # Any other `len` may read the whole source, as that of a Django queryset does.
        if isinstance(source, list | tuple | set | dict | range):
            with suppress(OverflowError):
                self._total = len(source)
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def open(self) -> None:
        if self._wanted or (self._wanted is None and sys.stderr and sys.stderr.isatty()):
            self._thread = threading.Thread(target=self._show, name="treadle-progress", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join()

    def _show(self) -> None:
        if not self._wanted and self._closed.wait(SHOW_DELAY):
            return
        from rich.console import Console
        from rich.live import Live

        recent = deque([self._report()], maxlen=RATE_SAMPLES)
        # Lines that are printed meanwhile go above the table, but only if they were bound for the terminal.
        with Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=sys.stdout.isatty()) as live:
            while not self._closed.wait(REFRESH_INTERVAL):
                recent.append(self._report())
                live.update(self._table(recent[-1], recent[0]), refresh=True)
            live.update(self._table(self._report(), None))
        if not live.console.is_terminal:
            live.console.line()

    def _table(self, now: Report, before: Report | None) -> "Table":
        from rich.table import Table
        from rich.text import Text

        table = Table("Stage", box=None, pad_edge=False)
        for heading in ("Workers", "Received", "Passed", "Dropped", "Failed", "Items/s", "Busy"):
            table.add_column(heading, justify="right")
        table.add_column()
        for position, stage in enumerate(now.stages.values()):
            count, seconds = (before.stages[stage.name].received, before.seconds) if before else (0, 0.0)
            rate = (stage.received - count) / (now.seconds - seconds)
            counts = [f"{each:,}" for each in (stage.received, stage.passed, stage.dropped, stage.failed)]
            if position == 0 and self._total is not None:
                counts[0] += f" of {self._total:,}"
            busy = min(1, stage.seconds / (stage.workers or 1) / now.seconds)
            figures = [str(stage.workers or ""), *counts, f"{rate:,.{0 if rate > 20 else 1}f}", f"{busy:.0%}"]
            table.add_row(Text(stage.name), *figures, "slowest" if stage.name == now.slowest else "")
        return table
