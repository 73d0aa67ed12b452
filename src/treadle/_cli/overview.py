"""`treadle stats` and `treadle workers`."""

from typing import Annotated

from typer import Option

from treadle import App, WorkerInfo
from treadle._cli import flags, target
from treadle._cli.failures import named_as_flags
from treadle._cli.output import Row, Styled, age, print_listing


@target.on_store
def stats(
    tenant: Annotated[str | None, Option(metavar="NAME", help="Only this tenant's jobs.")] = None,
    as_json: flags.Json = False,
    *,
    app: App,
) -> None:
    """Count the jobs in each state."""
    with named_as_flags():
        stats = app.admin.stats(tenant=tenant)
    summary = {"counts": stats.counts, "total": stats.total, "queues": stats.queues}
    rows: list[Row] = [*stats.counts.items(), (Styled("total", "bold"), stats.total)] if stats.total else []
    if_empty = f"No {'' if tenant is None else 'matching '}jobs in {target.location(app)}"
    print_listing(as_json, summary, ("state", "jobs"), rows, if_empty)


@target.on_store
def workers(as_json: flags.Json = False, *, app: App) -> None:
    """List the workers that are in touch with the store."""
    found = app.admin.workers()
    if_empty = f"No worker is in touch with {target.location(app)}. Start one with `{app._client.worker_command}`."
    print_listing(as_json, found, ("worker", "running", "up", "seen", "version", "queues"), map(_row, found), if_empty)


def _row(worker: WorkerInfo) -> Row:
    running, queues = f"{worker.running} of {worker.concurrency}", ", ".join(worker.queues or ["all"])
    return worker.id, running, age(worker.started_at), f"{age(worker.seen_at)} ago", worker.version, queues
