"""Users' text, made safe to store and to print."""


def storable(text: str) -> str:
    """NUL and lone surrogates as escapes, since not every store can hold them."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """One line with no control characters, so that it can neither forge a log line nor steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shorten(text: str, limit: int) -> str:
    """The start and the end: a traceback needs both."""
    return text if len(text) <= limit else f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
