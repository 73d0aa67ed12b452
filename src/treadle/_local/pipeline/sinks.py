"""Sinks that keep nothing."""

from collections.abc import Callable
from string import Formatter

from treadle._local.pipeline.report import show
from treadle._model import checks


def discard(item: object) -> None:
    """A sink that does nothing, for a pipeline whose stages do the work."""


def log_sink(template: str = "{}") -> Callable[[object], None]:
    """A sink that logs each item through `str.format`, as in `log_sink("got {}")` or `log_sink("{0.url}")`."""
    if not isinstance(template, str) or not _takes_one_item(template):
        hint = 'Write .sink(log_sink("got {}")).'
        raise checks.refuse("log_sink's template", "text with {}, {0.name} or {0[key]} for the item", template, hint)
    return lambda item: show(template.format(item))


def _takes_one_item(template: str) -> bool:
    try:
        fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
    except ValueError:
        return False
    roots = [field.partition(".")[0].partition("[")[0] for field in fields]
    return roots == [""] or set(roots) <= {"0"}
