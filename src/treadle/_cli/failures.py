"""A user's mistake is one line on stderr, in the words that they typed, and an exit code."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from treadle._text import printable
from treadle.errors import InvalidJob, InvalidOption, TreadleError

FAILED, MISUSED = 1, 2


def guarded(command: Callable[[], int | None]) -> int:
    """Run a command for its exit code. Only a fault of Treadle's own gets a traceback."""
    try:
        code = command() or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return FAILED
    except typer.Abort:
        return FAILED
    except typer.TyperException as error:
        complain(_usage(error))
        return MISUSED
    except TreadleError as error:
        complain(str(error))
        return MISUSED if isinstance(error, InvalidOption | InvalidJob) else FAILED
    return code


def complain(message: str) -> None:
    # A URL that was typed in the wrong place comes back in the message.
    line = re.sub(r"(://[^\s:/@]*:)\S*@|(password=)[^\s&'\")]*", _mask, re.sub(r"\s*\n\s*", " ", message))
    print(f"Error: {printable(line)}", file=sys.stderr)


@contextmanager
def named_as_flags() -> Iterator[None]:
    """The library's checks start their messages with an option's Python name. Make that the flag."""
    try:
        yield
    except InvalidOption as error:
        message = re.sub(r"^[a-z_]+(?=,? )", lambda name: f"--{name[0].replace('_', '-')}", str(error))
        raise InvalidOption(message) from None


def _mask(secret: re.Match[str]) -> str:
    return f"{secret[1]}***@" if secret[1] else f"{secret[2]}***"


def _usage(error: typer.TyperException) -> str:
    context = getattr(error, "ctx", None)
    message = error.format_message().rstrip(".")
    return f"{message}{'' if message.endswith('?') else '.'} See `{context.command_path if context else 'treadle'} --help`."
