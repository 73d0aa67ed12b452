"""From a URL to a store. A URL can hold a password, so no message here repeats one."""

from pathlib import Path

from treadle import _checks
from treadle._store.protocol import Store
from treadle._store.sqlite.url import SqliteUrl
from treadle.errors import InvalidOption

SCHEMES = ("sqlite",)


def check_url(option: str, value: object, folder: Path | None = None) -> str:
    """The URL in a form that means the same from any folder."""
    scheme, separator, rest = value.strip().partition("://") if isinstance(value, str) else ("", "", "")
    if not separator or not scheme.replace("+", "").isalnum():
        raise InvalidOption(f"{option} must be a store's URL. For a SQLite file, write sqlite:///path/to/jobs.db.")
    if scheme.lower() not in SCHEMES:
        raise InvalidOption(f"{option} has the unknown scheme {scheme!r}. {_checks.suggest(scheme, SCHEMES)}")
    return str(SqliteUrl.parse(option, rest, folder))


def open_store(url: str, namespace: str) -> Store:
    """The store at a checked URL. It connects at its first call."""
    from treadle._store.sqlite.store import SqliteStore

    return SqliteStore(SqliteUrl.parse("url", url.partition("://")[2]), namespace)
