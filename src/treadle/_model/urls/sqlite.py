"""`sqlite:///relative.db`, `sqlite:////absolute.db`, and `?timeout=`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, quote, unquote

from treadle._model import checks
from treadle.errors import InvalidOption

_LONGEST_TIMEOUT = 86_400  # SQLite counts milliseconds in 32 bits, and takes an overflow as no wait at all.


@dataclass(frozen=True)
class SqliteUrl:
    path: Path
    timeout: float = 10.0  # The longest that a write waits for its turn.

    @classmethod
    def parse(cls, option: str, rest: str, folder: Path | None = None) -> Self:
        """Read what follows `sqlite://`. A relative path starts from `folder`, or else the current one."""
        location, _, query = rest.partition("?")
        name = unquote(location.removeprefix("/"))
        if name in ("", ":memory:"):
            raise InvalidOption(f"{option} must name a file, for workers to share: write sqlite:///jobs.db.")
        if "\0" in name:
            raise InvalidOption(f"{option} has a NUL in its path, which no file's name can have. Remove it.")
        if not location.startswith("/"):
            raise InvalidOption(
                f"{option} needs three slashes before a relative path, as in sqlite:///jobs.db, "
                "or four before an absolute one."
            )
        given = dict(parse_qsl(query, keep_blank_values=True))
        # Links are resolved so that every process finds the same lock files.
        path = Path(os.path.realpath(Path(folder or "", os.path.expanduser(name))))
        return cls(path, **checks.options("A SQLite URL", given, {"timeout": _timeout}))

    def __str__(self) -> str:
        query = "" if self.timeout == SqliteUrl.timeout else f"?timeout={self.timeout:f}"
        return f"sqlite:///{quote(self.path.as_posix(), safe='/: ')}{query}"


def _timeout(option: str, text: str) -> float:
    if (seconds := checks.parse_duration(option, text)) > _LONGEST_TIMEOUT:
        raise checks.refuse(option, "at most a day", text)
    return seconds
