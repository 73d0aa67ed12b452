"""Users' text, made safe to store and to print."""

import reprlib
from datetime import date, timedelta


def storable(text: str) -> str:
    """Escape NUL and lone surrogates, since not every store accepts them."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Escape control characters, so that the text can neither forge a log line nor steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shown(value: object) -> str:
    """Return a short repr, unless it may contain a password: a URL is easily pasted into the wrong place."""
    for text in value if isinstance(value, list | tuple) else [value]:
        if isinstance(text, str) and ("://" in text or (":" in text and "@" in text)):
            return "<a URL>"
    return str(value) if isinstance(value, date | timedelta) else reprlib.repr(value)


def shorten(text: str, limit: int) -> str:
    """Cut out the middle of a long text. A traceback needs both its start and its end."""
    return text if len(text) <= limit else f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
