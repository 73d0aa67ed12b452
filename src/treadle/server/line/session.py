"""The verbs, as one connection's caller may use them."""

import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import msgspec

from treadle import _checks
from treadle._service import Caller, Unauthorized, WrongState, explain
from treadle._service.callers import require_admin
from treadle._service.orders import SMALL_ORDER
from treadle._service.service import Service
from treadle._store.records import Filter, State
from treadle.errors import InvalidOption, JobNotFound, StoreError, TreadleError
from treadle.info import JobInfo
from treadle.server.line.objects import STATUSES, derived_id, home, shown_id, task_object
from treadle.server.line.submitting import prepare, read_request

R = TypeVar("R")
Args = TypeVarTuple("Args")

log = logging.getLogger("treadle.server")

DEFAULT_LIST = 1_000
MAX_LIST = 10_000
MAX_REPLY = 64 * 2**20
_PART = 200  # Jobs in one read of a list. Between the reads, other callers get the threads.
_OK = {"status": "ok"}


def refusal(message: str) -> bytes:
    return msgspec.json.encode({"error": message})


class Session:
    def __init__(self, service: Service, shut_down: Callable[[], None]) -> None:
        self._service, self._shut_down = service, shut_down
        self._key: str | None = None
        self._verbs: dict[str, Callable[[Caller, str], Awaitable[Any]]] = {
            "SUBMIT": self._submit,
            "STATUS": self._status,
            "LIST": self._list,
            "LIST_DLQ": self._list_dead,
            "CANCEL": self._cancel,
            "REPLAY": self._replay,
            "STATS": self._stats,
            "SHUTDOWN": self._shutdown,
        }

    @property
    def signed_in(self) -> bool:
        return self._key is not None or not self._service.auth

    async def answer(self, command: str) -> bytes:
        """The reply to a line that is not blank. It never raises."""
        word, *rest = command.split(None, 1)
        verb, argument, caller = word.upper(), "".join(rest), None
        try:
            if verb == "AUTH":
                return msgspec.json.encode(await self._auth(argument))
            if verb not in self._verbs:
                return refusal("unknown command")
            if not self.signed_in:
                raise Unauthorized("This needs a key. Send AUTH KEY first; `treadle keys create` makes one.")
            caller = await self._service.identify(self._key)  # Every time, so that a revoked key stops working.
            return msgspec.json.encode(await self._verbs[verb](caller, argument))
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
        await self._service.identify(key)
        self._key = key
        return _OK

    async def _submit(self, caller: Caller, text: str) -> Any:
        request, tenant = read_request(text), home(caller.tenant)
        checked = partial(prepare, self._service, caller, request)
        job = checked() if len(text) < SMALL_ORDER else await self._call(caller, checked)
        if request.task_id:
            with suppress(JobNotFound):  # It may be the UUID of a job, which it must not hide.
                await self._call(caller, self._service.jobs.get, Caller(tenant), request.task_id)
                return _OK | {"taskId": request.task_id}
        [receipt] = await self._service.submit(caller, tenant, [job])
        return _OK | {"taskId": shown_id(receipt.job, tenant)}

    async def _status(self, caller: Caller, task_id: str) -> Any:
        return self._object(caller, await self._find(caller, "STATUS", task_id))

    async def _cancel(self, caller: Caller, task_id: str) -> Any:
        job = await self._find(caller, "CANCEL", task_id)
        try:
            await self._change(caller, self._service.jobs.cancel, job.id)
        except WrongState:
            return {"status": "already_running"}
        return _OK

    async def _replay(self, caller: Caller, task_id: str) -> Any:
        try:
            job = await self._change(
                caller, self._service.jobs.replay, (await self._find(caller, "REPLAY", task_id)).id
            )
        except JobNotFound:
            return {"status": "error", "message": "not found"}
        except WrongState:
            return {"status": "error", "message": "Only a FAILED job can be replayed. LIST_DLQ shows those."}
        return _OK | {"taskId": shown_id(job, home(caller.tenant))}

    async def _list(self, caller: Caller, count: str) -> Any:
        return await self._newest(caller, Filter(), _how_many(count))

    async def _list_dead(self, caller: Caller, count: str) -> Any:
        return await self._newest(caller, Filter(frozenset({State.DEAD})), _how_many(count))

    async def _stats(self, caller: Caller, argument: str) -> Any:
        _require_nothing("STATS", argument)
        stats = await self._call(caller, self._service.jobs.stats, caller)
        counts = dict.fromkeys(("pending", "running", "done", "failed", "cancelled"), 0)
        for state, status in STATUSES.items():
            counts[status.lower()] += stats.counts[state]
        return {"total": stats.total, **counts}

    async def _shutdown(self, caller: Caller, argument: str) -> Any:
        require_admin(caller)
        _require_nothing("SHUTDOWN", argument)
        log.info("A client of the line protocol has sent SHUTDOWN")
        self._shut_down()
        return _OK | {"message": "Server shutting down..."}

    async def _find(self, caller: Caller, verb: str, task_id: str) -> JobInfo:
        if not task_id:
            raise InvalidOption(f"{verb} needs a job's ID, as SUBMIT and LIST give it.")
        with suppress(JobNotFound):
            return await self._call(caller, self._service.jobs.get, caller, task_id)
        return await self._call(caller, self._service.jobs.get, caller, derived_id(home(caller.tenant), task_id))

    async def _newest(self, caller: Caller, where: Filter, count: int) -> list[msgspec.Raw]:
        def read(limit: int, before: int | None) -> tuple[list[bytes], str | None]:
            page = self._service.jobs.page(caller, where, limit, before)
            return [msgspec.json.encode(self._object(caller, job)) for job in page], page.next_cursor

        objects: list[bytes] = []
        before = None
        while len(objects) < count:
            part, cursor = await self._call(caller, read, min(_PART, count - len(objects)), before)
            objects += part
            if sum(map(len, objects)) > MAX_REPLY:
                raise InvalidOption(f"These jobs come to over {MAX_REPLY // 2**20} MiB. Ask for fewer, as in LIST 10.")
            if cursor is None:
                break
            before = int(cursor)
        return [*map(msgspec.Raw, reversed(objects))]

    async def _call(self, caller: Caller, blocking: Callable[[*Args], R], *args: *Args) -> R:
        async with self._service.turn(caller):
            return await self._service.call(blocking, *args)

    async def _change(self, caller: Caller, write: Callable[[Caller, str], JobInfo], job_id: str) -> JobInfo:
        async with self._service.turn(caller):
            return await self._service.change(write, caller, job_id)

    def _object(self, caller: Caller, job: JobInfo) -> dict[str, Any]:
        return task_object(job, home(caller.tenant), self._service.app._client.registry.tasks)


def _how_many(text: str) -> int:
    number = int(text) if re.fullmatch("[0-9]{1,18}", text) else text
    return DEFAULT_LIST if number == "" else _checks.count("The number of jobs", number, 0, MAX_LIST)


def _require_nothing(verb: str, argument: str) -> None:
    if argument:
        raise InvalidOption(f"{verb} takes nothing after it.")
