"""Running the Lua files. Each is one operation, and names the files that it needs.

`--include name` stands for `shared/name.lua`. `--lazy name` defines `name()`, which runs `lazy/name.lua` at its first
call and returns what that does. Each file is put in once, where it is first named.
"""

import hashlib
import logging
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from redis.exceptions import NoScriptError, ResponseError

from treadle._store.formats import check_format
from treadle._store.redis.connection import FAILURES, Call, Check, Server
from treadle._store.redis.durability import require_durable
from treadle._store.redis.errors import explain
from treadle._store.redis.notify import channel_prefix
from treadle.errors import StoreError

log = logging.getLogger("treadle.store")

FORMAT = 1
OLDEST_RELEASE = "0.1.0"
_FOLDER = Path(__file__).with_name("lua")
_INCLUDE = re.compile(r"^--(include|lazy) (\w+)$", re.MULTILINE)
_ENQUEUES = frozenset({"insert", "insert_dependents", "stage", "submit"})
_encode = msgspec.msgpack.encode


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def load(name: str) -> Script:
    included: set[str] = set()

    def include(line: re.Match[str]) -> str:
        how, part = line.groups()
        if part in included:
            return ""
        included.add(part)
        if how == "include":
            return _INCLUDE.sub(include, (_FOLDER / "shared" / f"{part}.lua").read_text())
        module = (_FOLDER / "lazy" / f"{part}.lua").read_text()
        needs = "\n".join(map(include, _INCLUDE.finditer(module)))
        return f"{needs}\nlocal {part} = lazily(function()\n{_INCLUDE.sub('', module)}end)"

    source = _INCLUDE.sub(include, (_FOLDER / f"{name}.lua").read_text()).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


class Scripts:
    """The scripts of one namespace on one server. Raises only the store's errors.

    With `durable`, a server that can lose jobs is refused. If one that was accepted becomes so, only new jobs are
    refused: a worker that stopped would leave its jobs to run twice, and the waiting ones at risk for longer.
    """

    def __init__(self, server: Server, namespace: str, location: str, *, durable: bool) -> None:
        self._server, self._namespace, self._location = server, namespace, location
        self._meta = f"{{{namespace}}}:meta".encode()
        self._channels = channel_prefix(namespace, server.url.db).encode()
        self._format = f"{FORMAT} {OLDEST_RELEASE}".encode()
        self._permitted = False
        self._durable, self._server_accepted = durable, False

    def read(self, name: str, request: object = None) -> Any:
        checked = self._durable and (name in _ENQUEUES or not self._server_accepted)
        try:
            return self._run(load(name), _encode(request), self._check_server if checked else None)
        except FAILURES as error:
            raise explain(error, self._server.url, self._namespace) from None

    def write(self, name: str, request: object = None) -> Any:
        if not self._permitted:
            self.read("permissions")
            self._permitted = True
        result, damaged, evicted = self.read(name, request)
        for job_id in damaged:
            log.error("Job %r has lost its record in the store, and is now dead. Run `treadle doctor`.", text(job_id))
        for key in evicted:
            log.error("The key %r was evicted or deleted, so its jobs cannot run. Run `treadle doctor`.", text(key))
        return result

    def _check_server(self, call: Call) -> bool:
        accepted = require_durable(self._server.url.location, call)
        self._server_accepted |= accepted
        return accepted

    def _run(self, script: Script, request: bytes, check: Check | None) -> Any:
        try:
            return self._evaluate(script, request, check)
        except ResponseError as error:
            if not str(error).startswith("FORMAT "):
                raise
            self._accept(str(error).removeprefix("FORMAT "))
        return self._evaluate(script, request, check)

    def _evaluate(self, script: Script, request: bytes, check: Check | None) -> Any:
        arguments = b"1", self._meta, self._format, request, self._channels
        try:
            return self._server.call(b"EVALSHA", script.sha, *arguments, check=check)
        except NoScriptError:
            return self._server.call(b"EVAL", script.source, *arguments, check=check)

    def _accept(self, recorded: str) -> None:
        """A script stops before it reads or writes anything if the store's format is not the one that it was given."""
        if not (parts := re.fullmatch(r"([0-9]+) ([0-9]+(?:\.[0-9]+)*)", recorded)):
            raise StoreError(f"The store at {self._location} has a damaged format. Delete the key {text(self._meta)}.")
        check_format(self._location, int(parts[1]), FORMAT, parts[2])
        self._format = recorded.encode()


def text(reply: bytes) -> str:
    return reply.decode(errors="replace")
