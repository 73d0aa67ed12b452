"""The routes of the dashboard that an admin has under /api/admin/, and that a tenant has, for itself, under /api/own/.

Reads are shared between everyone who asks the same, so the store's load does not grow with the open dashboards.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec import Struct

from treadle._client.client import Client
from treadle._model import checks
from treadle._model.records import NewJob, State
from treadle._ops import bulk, catalogue, overview, preview, reports, rows
from treadle._ops.bulk import Changed
from treadle._ops.callers import Caller, narrowed
from treadle.server.http import bodies, events, tenant
from treadle.server.http.context import Anyone, RequestContext
from treadle.server.http.filters import Selection, Where
from treadle.server.http.openapi import described
from treadle.server.http.replies import Json
from treadle.server.http.shapes import JobRequest, Name

MAX_ROWS = 200


class TenantsJobRequest(JobRequest):
    tenant: Name | None = None


class Tally(Struct):
    total: int
    counts: dict[State, int]


router = APIRouter()


@router.get("/overview", **described(overview.Overview))
async def get_overview(visit: Anyone) -> Response:
    return Json(await visit.share(overview.overview, visit.client, visit.caller))


@router.get("/events", **described("text/event-stream", 429))
async def follow_events(visit: Anyone) -> Response:
    """Each second an `overview` event, or `unavailable` while the store is away. After `again`, connect again."""
    return events.Stream(visit)


@router.get("/jobs", **described(rows.JobRows))
async def find_jobs(
    visit: Anyone,
    where: Where,
    limit: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 50,
    cursor: Annotated[str, Query(pattern="^[0-9]{0,18}$", description="An earlier page's next_cursor.")] = "",
) -> Response:
    """Newest first."""
    return Json(await visit.share(rows.page, visit.client, visit.caller, where, limit, int(cursor) if cursor else None))


@router.get("/jobs/count", **described(Tally))
async def count_jobs(visit: Anyone, where: Where) -> Response:
    counts = await visit.share(visit.service.jobs.tally, visit.caller, where)
    return Json(Tally(counts.total(), dict(counts)))


@router.get("/jobs/{id}", **described(rows.JobDetail, 404))
async def show_job(visit: Anyone, id: str) -> Response:
    return Json(await visit.share(rows.detail, visit.client, visit.caller, id))


@router.post("/jobs", **described(rows.JobDetail, 404, 429, body=TenantsJobRequest, statuses={201: "The job."}))
async def add_job(visit: Anyone) -> Response:
    def build(body: bytearray) -> NewJob:
        asked = bodies.parse(body, TenantsJobRequest)
        return tenant.prepare(replace(visit, caller=narrowed(visit.caller, asked.tenant)), asked)

    job, _ = await tenant.submit(visit, build)
    return Json(await visit.change(rows.detail, visit.client, visit.caller, job.info.id), 201)


@router.post("/jobs/preview", **described(preview.Preview, body=Selection))
async def preview_jobs(visit: Anyone, dependents: bool = False) -> Response:
    """Counts the selected jobs, and on request those that wait for them. It changes nothing."""
    jobs = (await bodies.read(visit.request, Selection)).checked()
    return Json(await visit.call(preview.preview, visit.client, visit.caller, jobs, dependents))


@router.post("/jobs/retry", **described(Changed, 409, 429, body=Selection))
async def retry_jobs(visit: Anyone) -> Response:
    """Runs dead and cancelled jobs again, and delayed ones now. Narrow that with the filter's `state`."""
    return await _act(visit, bulk.retry)


@router.post("/jobs/cancel", **described(Changed, body=Selection))
async def cancel_jobs(visit: Anyone) -> Response:
    """Running ones too."""
    return await _act(visit, bulk.cancel)


@router.post("/jobs/delete", **described(Changed, body=Selection))
async def delete_jobs(visit: Anyone) -> Response:
    return await _act(visit, bulk.delete)


@router.get("/failures", **described(list[reports.Failure]))
async def list_failures(visit: Anyone) -> Response:
    return Json(await visit.share(reports.failures, visit.client, visit.caller))


@router.get("/tenants", **described(list[reports.Tenant]))
async def list_tenants(visit: Anyone) -> Response:
    return Json(await visit.share(reports.tenants, visit.client, visit.caller))


@router.get("/tasks", **described(list[catalogue.Task]))
async def list_tasks(visit: Anyone) -> Response:
    return Json(await visit.share(catalogue.tasks, visit.client, visit.caller))


async def _act(
    visit: RequestContext, action: Callable[[Client, Caller, bulk.Selection, float | None], Changed]
) -> Response:
    asked = await bodies.read(visit.request, Selection)
    as_of = checks.moment("as_of", asked.as_of) if asked.as_of else None
    return Json(await visit.change(action, visit.client, visit.caller, asked.checked(), as_of))
