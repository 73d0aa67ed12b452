"""The verbs, as one connection's caller may use them."""

import logging
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar, TypeVarTuple

import msgspec

from treadle._model import checks
from treadle._model.records import Filter, NewJob, State
from treadle._ops.callers import ADMIN, Caller, explain, require_admin
from treadle._ops.errors import Unauthorized, WrongState
from treadle._ops.jobs import find
from treadle._ops.preview import preview
from treadle._ops.reading import JobView, parts
from treadle.errors import InvalidOption, JobNotFound, StoreError, TreadleError
from treadle.server.line.objects import STATUSES, derived_id, home, shown_id, task_object
from treadle.server.line.submitting import prepare, read_request
from treadle.server.service import Service

R = TypeVar("R")
Args = TypeVarTuple("Args")
Reply = bytes | AsyncIterator[bytes]

log = logging.getLogger("treadle.server")

DEFAULT_LIST = 1_000
MAX_LIST = 10_000
MAX_IDS = 1_000
_OK = {"status": "ok"}


def refusal(message: str) -> bytes:
    return msgspec.json.encode({"error": message})


class Session:
    def __init__(self, service: Service, shut_down: Callable[[], None]) -> None:
        self._service, self._shut_down = service, shut_down
        self._key: str | None = None
        self.caller = None if service.auth else ADMIN  # As it was at AUTH. Each verb checks the key again.
        self._verbs: dict[str, Callable[[Caller, str], Awaitable[dict[str, Any] | Reply]]] = {
            "SUBMIT": self._submit,
            "STATUS": self._status,
            "LIST": self._list,
            "LIST_DLQ": self._list_dead,
            "CANCEL": self._cancel,
            "DEPENDENTS": self._dependents,
            "REPLAY": self._replay,
            "STATS": self._stats,
            "SHUTDOWN": self._shutdown,
        }

    async def answer(self, command: str) -> Reply:
        """The reply to a line that is not blank. It never raises, though a reply that comes in parts may."""
        word, *rest = command.split(None, 1)
        verb, argument, caller = word.upper(), "".join(rest), None
        try:
            if verb == "AUTH":
                return msgspec.json.encode(await self._auth(argument))
            if verb not in self._verbs:
                return refusal("unknown command")
            if not self.caller:
                raise Unauthorized("This needs a key. Send AUTH KEY first; `treadle keys create` makes one.")
            caller = await self._service.identify(self._key)  # Every time, so that a revoked key stops working.
            reply = await self._verbs[verb](caller, argument)
            return msgspec.json.encode(reply) if isinstance(reply, dict) else reply
        except JobNotFound:
            return refusal("not found")
        except StoreError as error:
            return refusal(explain(caller, error))
        except TreadleError as error:
            return refusal(str(error))
        except Exception:
            log.exception("The line protocol's %s failed", verb)
            return refusal("The server failed. Its log says why.")

    async def _auth(self, key: str) -> Any:
        if self._service.auth:  # A client that goes on after a refusal must not act for the holder of its last key.
            self._key = self.caller = None
        self.caller, self._key = await self._service.identify(key), key
        return _OK

    async def _submit(self, caller: Caller, text: str) -> Any:
        def build() -> tuple[str | None, NewJob]:
            request = read_request(text)
            return request.task_id, prepare(self._service, caller, request)

        tenant = home(caller.tenant)
        task_id, job = await self._service.check(caller, len(text), build)
        if task_id:
            with suppress(JobNotFound):  # It may be the UUID of a job, which it must not hide.
                await self._call(caller, self._service.jobs.get, Caller(tenant, caller.admin), task_id)
                return _OK | {"taskId": task_id}
        stored, _ = await self._service.submit_one(caller, job)
        return _OK | {"taskId": shown_id(stored.info, tenant)}

    async def _status(self, caller: Caller, task_id: str) -> Any:
        return self._object(caller, await self._find(caller, "STATUS", task_id))

    async def _cancel(self, caller: Caller, task_id: str) -> Any:
        job = await self._find(caller, "CANCEL", task_id)
        try:
            await self._change(caller, self._service.jobs.cancel, job.info.id)
        except WrongState:
            return {"status": "already_running"}
        return _OK

    async def _replay(self, caller: Caller, task_id: str) -> Any:
        try:
            job = await self._change(
                caller, self._service.jobs.replay, (await self._find(caller, "REPLAY", task_id)).info.id
            )
        except JobNotFound:
            return {"status": "error", "message": "not found"}
        except WrongState:
            return {"status": "error", "message": "Only a FAILED job can be replayed. LIST_DLQ shows those."}
        return _OK | {"taskId": shown_id(job.info, home(caller.tenant))}

    async def _list(self, caller: Caller, count: str) -> Any:
        return await self._newest(caller, Filter(), _how_many(count))

    async def _list_dead(self, caller: Caller, count: str) -> Any:
        return await self._newest(caller, Filter(frozenset({State.DEAD})), _how_many(count))

    async def _dependents(self, caller: Caller, text: str) -> Any:
        ids = []
        for task_id in _task_ids(text):
            with suppress(JobNotFound):
                ids.append((await self._find(caller, "DEPENDENTS", task_id)).info.id)
        counted = await self._call(caller, preview, self._service.app._client, caller, ids, True)
        return {"dependents": counted.dependents, "allCounted": counted.all_counted}

    async def _stats(self, caller: Caller, argument: str) -> Any:
        _require_nothing("STATS", argument)
        queues = await self._call(caller, self._service.jobs.counts_by_queue, caller)
        by_state = sum(queues.values(), Counter())
        counts = dict.fromkeys(("pending", "running", "done", "failed", "cancelled"), 0)
        for state, status in STATUSES.items():
            counts[status.lower()] += by_state[state]
        return {"total": by_state.total(), **counts}

    async def _shutdown(self, caller: Caller, argument: str) -> Any:
        require_admin(caller)
        _require_nothing("SHUTDOWN", argument)
        log.info("A client of the line protocol has sent SHUTDOWN")
        self._shut_down()
        return _OK | {"message": "Server shutting down..."}

    async def _find(self, caller: Caller, verb: str, task_id: str) -> JobView:
        if not task_id:
            raise InvalidOption(f"{verb} needs a job's ID, as SUBMIT and LIST give it.")
        with suppress(JobNotFound):
            return await self._call(caller, self._service.jobs.get, caller, task_id)
        return await self._call(caller, self._service.jobs.get, caller, derived_id(home(caller.tenant), task_id))

    async def _newest(self, caller: Caller, where: Filter, count: int) -> Reply:
        if not count:
            return b"[]"
        page = await self._call(caller, find, self._service.app._client, caller, where, count)
        page.require_bounded("LIST 10")
        return await self._service.array(
            caller,
            parts(reversed(page.jobs), lambda job: job.size),
            lambda part: [self._object(caller, job) for job in self._service.jobs.read(caller, where, part)],
        )

    async def _call(self, caller: Caller, blocking: Callable[[*Args], R], *args: *Args) -> R:
        async with self._service.turn(caller):
            return await self._service.call(blocking, *args)

    async def _change(self, caller: Caller, write: Callable[[Caller, str], JobView], job_id: str) -> JobView:
        async with self._service.turn(caller):
            return await self._service.change(write, caller, job_id)

    def _object(self, caller: Caller, job: JobView) -> dict[str, Any]:
        return task_object(job, home(caller.tenant), self._service.app._client.registry.tasks)


def _how_many(text: str) -> int:
    number = int(text) if re.fullmatch("[0-9]{1,18}", text) else text
    return DEFAULT_LIST if number == "" else checks.count("The number of jobs", number, 0, MAX_LIST)


def _task_ids(text: str) -> list[str]:
    with suppress(ValueError):
        if len(ids := msgspec.json.decode(text, type=list[str])) <= MAX_IDS:
            return ids
    raise InvalidOption(f'DEPENDENTS takes a JSON array of up to {MAX_IDS:,} IDs, as in DEPENDENTS ["ten"].')


def _require_nothing(verb: str, argument: str) -> None:
    if argument:
        raise InvalidOption(f"{verb} takes nothing after it.")
