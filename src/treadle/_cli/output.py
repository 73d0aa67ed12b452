"""What commands print. All text passes through `say`, so none of it can act as markup or steer a terminal."""

import json
import shutil
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from treadle._text import printable

GAP = "  "
LEAST_NOTE_WIDTH = 24


class Styled(NamedTuple):
    text: str
    style: str = ""


Cell = str | int | Styled


def say(*parts: Cell) -> None:
    """Print one line. It is never wrapped or cut here, so an id can always be copied whole."""
    cells = [_clean(part) for part in parts]
    if not sys.stdout.isatty():
        print("".join(cell.text for cell in cells).rstrip())
        return
    from rich.console import Console
    from rich.text import Text

    line = Text.assemble(*cells)
    line.rstrip()
    Console(soft_wrap=True).print(line)


def aside(message: str) -> None:
    """A remark for the person, which a pipe does not get."""
    sys.stdout.flush()
    print(printable(message), file=sys.stderr)


def print_json(value: object, indent: int | None = 2) -> None:
    text = json.dumps(msgspec.to_builtins(value), indent=indent, ensure_ascii=not sys.stdout.isatty())
    print("\n".join(map(printable, text.split("\n"))))


def table(header: Sequence[str], rows: Sequence[Sequence[Cell]], noted: bool = False) -> None:
    """Aligned columns, with numbers to the right.

    If `noted`, the last column is free text. A terminal shows what fits of it, on a line of its own if need be.
    """
    from rich.cells import cell_len

    lines = [[Styled(title.upper(), "bold") for title in header], *([*map(_clean, row)] for row in rows)]
    widths = [max(cell_len(line[column].text) for line in lines) for column in range(len(header) - noted)]
    screen = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    room = screen - sum(widths) - len(GAP) * len(widths)
    beside = noted and room >= min(LEAST_NOTE_WIDTH, max(cell_len(line[-1].text) for line in lines))
    for line in lines:
        parts: list[Cell] = []
        for cell, width, sample in zip(line, widths, rows[0], strict=False):
            padding = " " * (width - cell_len(cell.text))
            parts += [padding, cell, GAP] if isinstance(sample, int) else [cell, padding, GAP]
        if beside:
            say(*parts, _fit(line[-1], room))
            continue
        say(*parts)
        if noted and line is not lines[0] and line[-1].text:
            say(GAP, _fit(Styled(line[-1].text, "dim"), screen - len(GAP)))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """A length of time, roughly."""
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"


def age(moment: datetime) -> str:
    return span(max(0, (datetime.now(UTC) - moment).total_seconds()))


def _clean(cell: Cell) -> Styled:
    if isinstance(cell, int):
        return Styled(f"{cell:,}", "" if cell else "dim")
    return Styled(printable(cell)) if isinstance(cell, str) else Styled(printable(cell.text), cell.style)


def _fit(cell: Styled, width: int) -> Styled:
    from rich.cells import cell_len, set_cell_size

    return cell if cell_len(cell.text) <= width else Styled(f"{set_cell_size(cell.text, width - 3)}...", cell.style)
