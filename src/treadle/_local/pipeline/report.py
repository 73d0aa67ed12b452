"""What a run of a pipeline reports: its figures, its error and its log."""

import logging
import re
import reprlib
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from treadle._base.text import printable, shorten
from treadle.errors import TreadleError

log = logging.getLogger("treadle.pipeline")
_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 2_000
_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/\s]*(?=@)|(password=)[^&\s'\"]*", re.IGNORECASE)


@dataclass(slots=True)
class StageStats:
    """`passed` counts what came out. `seconds` is the time spent in the stage's function, over all its workers."""

    name: str
    workers: int = 0
    received: int = 0
    passed: int = 0
    dropped: int = 0
    failed: int = 0
    seconds: float = 0.0

    def __str__(self) -> str:
        counts = f"{self.received:,} received, {self.passed:,} passed, {self.dropped:,} dropped, {self.failed:,} failed"
        return f"{self.name}: {counts}, {self.seconds:.2f} s"


@dataclass(frozen=True)
class Report:
    """The stages by name and in order, from the source to the sink, and how long the run took."""

    stages: Mapping[str, StageStats]
    seconds: float

    @property
    def slowest(self) -> str:
        """The name of the stage that was busy for the longest, for each of its workers."""
        return max(self.stages.values(), key=lambda stage: stage.seconds / (stage.workers or 1)).name

    def __str__(self) -> str:
        ending = f"{self.seconds:.2f} s in all. The slowest stage is {self.slowest}."
        return "\n".join([*map(str, self.stages.values()), ending])


class PipelineError(TreadleError):
    """A stage failed, and the run stopped. `__cause__` is the stage's own error.

    `item` is None if there was none: the source failed, or a context manager did.
    """

    stage: str
    item: Any
    report: Report


NO_ITEM: Any = object()


def stage_error(stage: str, cause: BaseException, item: object = NO_ITEM) -> PipelineError:
    where = "" if item is NO_ITEM else f" on {_brief(_repr.repr(item), 120)}"
    summary = traceback.TracebackException(type(cause), cause, None, compact=True)
    summary.__notes__ = [note for note in summary.__notes__ or () if "\n" not in str(note)]  # Drop tracebacks.
    why = _brief(" ".join(line.strip() for line in summary.format_exception_only()), 500)
    error = PipelineError(f"Stage {stage!r} failed{where}: {why}")
    error.stage, error.item, error.__cause__ = stage, None if item is NO_ITEM else item, cause
    return error


def show(message: str) -> None:
    """Log what the user asked to see. A script that has not set up `logging` would show nothing at this level."""
    if log.hasHandlers():
        log.info("%s", printable(message))
    else:
        print(printable(message), file=sys.stderr)


def _brief(text: str, limit: int) -> str:
    return printable(shorten(_PASSWORD.sub(r"\1\2***", text), limit))
