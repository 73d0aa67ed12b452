"""Users' text, made safe to store and to print."""

import reprlib
from datetime import date, timedelta


def storable(text: str) -> str:
    """NUL and lone surrogates as escapes, since not every store can hold them."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """One line with no control characters, so that it can neither forge a log line nor steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shown(value: object) -> str:
    """A short repr, unless it may hold a password: a URL is easily pasted into the wrong place."""
    for text in value if isinstance(value, list | tuple) else [value]:
        if isinstance(text, str) and ("://" in text or (":" in text and "@" in text)):
            return "<a URL>"
    return str(value) if isinstance(value, date | timedelta) else reprlib.repr(value)


def shorten(text: str, limit: int) -> str:
    """The start and the end: a traceback needs both."""
    return text if len(text) <= limit else f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
