"""Loading and running the Lua scripts. Each file in `lua/` is one operation, and names the files that it needs.

`--include name` stands for `shared/name.lua`. `--lazy name` defines the function `name()`, which runs `lazy/name.lua`
at its first call and returns the table `M` that the file has filled. Each file is put in once, where it is first named.
"""

import hashlib
import logging
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from redis.exceptions import NoScriptError, ResponseError

from treadle._store.errors import check_format
from treadle._store.redis.connection import FAILURES, Call, Check, Server
from treadle._store.redis.durability import require_durable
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
        return f"{needs}\nlocal {part} = lazy_module(function(M)\n{_INCLUDE.sub('', module)}end)"

    shebang, _, body = (_FOLDER / f"{name}.lua").read_text().partition("\n")
    source = _INCLUDE.sub(include, f"{shebang}\n--include base\n{body}").encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


class Database:
    """Runs the scripts of one namespace on one server, and raises only the store's errors.

    With `durable`, a server that can lose jobs is refused. If a server becomes unsafe after it was accepted, only new
    jobs are refused: a worker that stopped would leave its jobs to run twice, and the waiting ones at risk for longer.
    """

    def __init__(self, server: Server, *, durable: bool) -> None:
        self._server = server
        self._meta, self._channels = f"{{{server.namespace}}}:meta".encode(), server.channel_prefix.encode()
        self._format = f"{FORMAT} {OLDEST_RELEASE}".encode()
        self._permitted = False
        self._durable, self._server_accepted = durable, False

    def read(self, name: str, request: object = None) -> Any:
        checked = self._durable and (name in _ENQUEUES or not self._server_accepted)
        try:
            return self._run(load(name), _encode(request), self._check_server if checked else None)
        except FAILURES as error:
            raise self._server.explain(error) from None

    def write(self, name: str, request: object = None) -> Any:
        """Run a script that ends with `finish` of writes.lua, and log the damage that it has found."""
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
            self._accept_format(str(error).removeprefix("FORMAT "))
        return self._evaluate(script, request, check)

    def _evaluate(self, script: Script, request: bytes, check: Check | None) -> Any:
        arguments = b"1", self._meta, self._format, request, self._channels
        try:
            return self._server.call(b"EVALSHA", script.sha, *arguments, check=check)
        except NoScriptError:
            return self._server.call(b"EVAL", script.source, *arguments, check=check)

    def _accept_format(self, recorded: str) -> None:
        """Check the store's format, and name it in later calls. A script that is given another one does nothing."""
        if not (parts := re.fullmatch(r"([0-9]+) ([0-9]+(?:\.[0-9]+)*)", recorded)):
            remedy = f"Delete the key {text(self._meta)}."
            raise StoreError(f"The store at {self._server.location} has a damaged format. {remedy}")
        check_format(self._server.location, int(parts[1]), FORMAT, parts[2])
        self._format = recorded.encode()


def text(reply: bytes) -> str:
    return reply.decode(errors="replace")
