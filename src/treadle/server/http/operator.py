"""The routes under /api/admin/ that no tenant has a view of."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec import UNSET, Meta, Struct, UnsetType, to_builtins

from treadle._client.connection import store_of
from treadle._model import checks
from treadle._ops import history, reports, schedules
from treadle._ops.tenants import MAX_WEIGHT
from treadle.server.http import bodies
from treadle.server.http.context import AsAdmin
from treadle.server.http.openapi import described
from treadle.server.http.replies import Json
from treadle.server.http.shapes import Name

Most = Annotated[int, Meta(ge=1, le=checks.MAX_COUNT)]


class Named(Struct, forbid_unknown_fields=True):
    name: Name


class TenantSettings(Named):
    """A setting that is left out stays as it is, and null returns it to its default."""

    weight: Annotated[int, Meta(ge=1, le=MAX_WEIGHT)] | UnsetType | None = UNSET
    max_concurrent: Most | UnsetType | None = UNSET
    max_per_minute: Most | UnsetType | None = UNSET
    max_pending: Most | UnsetType | None = UNSET


class ScheduleRun(Named):
    """A repeat with the same `idempotency_key` gives the first job, for as long as that is kept."""

    idempotency_key: Name | None = None


class Enqueued(Struct):
    id: str


_DONE = {204: "Done."}

router = APIRouter()


@router.get("/history", **described(history.History))
async def get_history(visit: AsAdmin, minutes: Annotated[int, Query(ge=1, le=history.MAX_MINUTES)] = 60) -> Response:
    return Json(await visit.share(history.history, visit.client, minutes))


@router.get("/workers", **described(list[reports.Worker]))
async def list_workers(visit: AsAdmin) -> Response:
    return Json(await visit.share(reports.workers, visit.client, visit.caller))


@router.post("/queues/pause", **described(None, body=Named, statuses=_DONE))
async def pause_queue(visit: AsAdmin) -> Response:
    await visit.change(visit.service.app.admin.pause, (await bodies.read(visit.request, Named)).name)
    return Response(status_code=204)


@router.post("/queues/resume", **described(None, body=Named, statuses=_DONE))
async def resume_queue(visit: AsAdmin) -> Response:
    await visit.change(visit.service.app.admin.resume, (await bodies.read(visit.request, Named)).name)
    return Response(status_code=204)


@router.post("/tenants", **described(None, body=TenantSettings, statuses=_DONE))
async def set_tenant(visit: AsAdmin) -> Response:
    settings = to_builtins(await bodies.read(visit.request, TenantSettings))
    await visit.change(partial(visit.service.app.admin.set_tenant, settings.pop("name"), **settings))
    return Response(status_code=204)


@router.get("/schedules", **described(list[reports.Schedule]))
async def list_schedules(visit: AsAdmin) -> Response:
    return Json(await visit.share(reports.schedules, visit.service.app.admin))


@router.post("/schedules/run", **described(Enqueued, body=ScheduleRun, statuses={201: "The job that it made."}))
async def run_schedule(visit: AsAdmin) -> Response:
    asked = await bodies.read(visit.request, ScheduleRun)
    name = checks.name("A schedule's name", asked.name)
    key = asked.idempotency_key and checks.key("idempotency_key", asked.idempotency_key)
    return Json(Enqueued(await visit.change(schedules.run_now, store_of(visit.client), name, key)), 201)
