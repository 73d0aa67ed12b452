"""`treadle stats` and `treadle workers`."""

from typing import Annotated

from typer import Option

from treadle import App
from treadle._cli import flags, target
from treadle._cli.failures import named_as_flags
from treadle._cli.output import Styled, age, print_json, remark, table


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
        if as_json:
            print_json({"counts": stats.counts, "total": stats.total, "queues": stats.queues})
        elif stats.total:
            table(("state", "jobs"), [*stats.counts.items(), (Styled("total", "bold"), stats.total)])
        else:
            remark(f"No {'' if tenant is None else 'matching '}jobs in {target.location(app)}")


@target.on_store
def workers(as_json: flags.Json = False, *, app: App) -> None:
    """List the workers that are in touch with the store."""
    found = app.admin.workers()
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (
                worker.id,
                f"{worker.running} of {worker.concurrency}",
                age(worker.started_at),
                f"{age(worker.seen_at)} ago",
                worker.version,
                ", ".join(worker.queues or ["all"]),
            )
            for worker in found
        ]
        table(("worker", "running", "up", "seen", "version", "queues"), rows)
    else:
        remark(f"No worker is in touch with {target.location(app)}. Start one with `{app._client.worker_command}`.")
