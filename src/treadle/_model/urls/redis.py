"""`redis://user:password@host:6379/0?timeout=5`, and `rediss://` for TLS.

A mistyped password can land in any part of a URL, so no message here repeats a value.
"""

import os
import re
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl, quote, unquote, urlencode

from treadle._model import checks
from treadle.errors import InvalidOption

_ADDRESS = re.compile(r"(?P<host>[\w.-]*|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{1,5}))?(?:/(?P<db>[0-9]{0,9})/?)?", re.I)
_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_CHOICES = {"ssl_cert_reqs": ("required", "none"), "ssl_check_hostname": ("true", "false")}
_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), "true") | dict.fromkeys(("false", "no", "off", "0"), "false")
_FORM = "redis://user:password@host:6379/0"


@dataclass(frozen=True)
class RedisUrl:
    tls: bool
    host: str
    port: int
    db: int
    username: str = field(repr=False)
    password: str = field(repr=False)
    options: dict[str, str]

    @classmethod
    def parse(cls, option: str, url: str) -> Self:
        scheme, _, rest = url.partition("://")
        login, _, rest = rest.rpartition("@")
        address, _, query = rest.partition("?")
        if "?" in login:
            raise InvalidOption(f"{option} has a ? before an @. Write ? in a password as %3F, and @ after it as %40.")
        if not (parts := _ADDRESS.fullmatch(address)) or not 0 < (port := int(parts["port"] or 6379)) < 65_536:
            raise InvalidOption(f"{option} has a host, port or database number that is not one. Write {_FORM}.")
        if login and ":" not in login:
            raise InvalidOption(f"{option} needs a colon before its password. Write {_FORM}, with or without the user.")
        username, _, password = login.partition(":")
        tls, host = scheme == "rediss", _host(option, parts["host"])
        options = {
            name.lower(): _option(option, name.lower(), value.strip(), tls)
            for name, value in parse_qsl(query, keep_blank_values=True)
        }
        return cls(tls, host, port, int(parts["db"] or 0), unquote(username), unquote(password), options)

    @property
    def timeout(self) -> float:
        """The longest that a call waits for a server that does not answer."""
        return float(self.options.get("timeout", 10))

    @property
    def durable(self) -> bool:
        """Whether a server that can lose jobs is refused."""
        return self.options.get("durable") != "false"

    @property
    def location(self) -> str:
        return self._format(login="")

    def in_full(self) -> str:
        login = f"{quote(self.username, safe='')}:{quote(self.password, safe='')}@"
        return self._format("" if login == ":@" else login) + (f"?{urlencode(self.options)}" if self.options else "")

    def for_driver(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"host": self.host.strip("[]"), "port": self.port, "db": self.db}
        settings |= {"username": self.username or None, "password": self.password}
        if self.tls:
            settings["ssl_cert_reqs"] = "required"
            settings |= {name: value for name, value in self.options.items() if name.startswith("ssl_")}
            settings["ssl_check_hostname"] = not {"false", "none"} & {self.options.get(name) for name in _CHOICES}
        return settings

    def _format(self, login: str) -> str:
        return f"{'rediss' if self.tls else 'redis'}://{login}{self.host}:{self.port}/{self.db}"


def _host(option: str, host: str) -> str:
    try:
        return host.lower().encode("idna").decode() or "localhost"
    except UnicodeError:
        raise InvalidOption(f"{option} has a host name with an empty or overlong part. Write {_FORM}.") from None


def _option(option: str, name: str, value: str, tls: bool) -> str:
    if name == "timeout":
        return _timeout(option, value)
    if name == "durable":
        if value.lower() not in _SWITCHES:
            raise InvalidOption(f"{option} must set durable to true or false.")
        return _SWITCHES[value.lower()]
    if name in ("ssl", "tls"):
        raise InvalidOption(f"{option} sets {name}. Remove that: rediss:// uses TLS, and redis:// does not.")
    if name not in (*_FILES, *_CHOICES):
        known = ("timeout", "durable", *_FILES, *_CHOICES)
        raise InvalidOption(f"{option} has an unknown option after its ?. {checks.suggest(name, known)}")
    if not tls:
        raise InvalidOption(f"{option} sets {name}, which needs TLS. Start it with rediss://.")
    if name in _FILES:
        if not os.path.isfile(path := os.path.abspath(os.path.expanduser(value))):
            raise InvalidOption(f"{option} sets {name} to a file that does not exist. Give its full path.")
        return path
    if (word := value.lower().removeprefix("cert_")) not in _CHOICES[name]:
        raise InvalidOption(f"{option} must set {name} to {' or '.join(_CHOICES[name])}.")
    return word


def _timeout(option: str, value: str) -> str:
    try:
        seconds = checks.parse_duration("timeout", value)
    except InvalidOption:
        seconds = 0
    if not 0.001 <= seconds <= 86_400:
        raise InvalidOption(f"{option} must set timeout to between 1ms and 1d, as in ?timeout=5s.")
    return f"{seconds:f}".rstrip("0").rstrip(".")
