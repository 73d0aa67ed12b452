"""`treadle jobs`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer
from typer import Argument, Option

from treadle import App, State, TreadleError
from treadle._base.text import printable
from treadle._cli import flags, target
from treadle._cli.failures import FAILED, named_as_flags
from treadle._cli.job_views import print_job, print_jobs
from treadle._cli.output import aside, counted, print_json, say
from treadle._model.rules.transitions import CANCELLABLE, RETRYABLE
from treadle.admin import Admin, Filters
from treadle.errors import InvalidOption

MOST_COUNTED = 1000

States = Annotated[
    list[str] | None, Option("--state", metavar="STATES", help=f"Any of {', '.join(State)}. Use commas, or repeat.")
]
Queue = Annotated[str | None, Option("--queue", metavar="NAME", help="Only this queue's jobs.")]
Tenant = Annotated[str | None, Option("--tenant", metavar="NAME", help="Only this tenant's jobs.")]
TaskName = Annotated[str | None, Option("--task", metavar="NAME", help="Only this task's jobs.")]
Group = Annotated[str | None, Option("--group", metavar="NAME", help="Only this group's jobs.")]

cli = typer.Typer(cls=flags.ListsByDefault, help="List, show, retry, cancel and delete jobs.")


@cli.command("list")
def list_jobs(
    state: States = None,
    queue: Queue = None,
    tenant: Tenant = None,
    task: TaskName = None,
    group: Group = None,
    limit: Annotated[int, Option(metavar="N", help="The most jobs to list.")] = 20,
    cursor: Annotated[str | None, Option("--cursor", metavar="CURSOR", help="Go on after an earlier page.")] = None,
    as_json: flags.Json = False,
    url: target.Url = None,
    namespace: target.Namespace = None,
    spec: target.AppSpec = None,
) -> None:
    """List jobs, newest first. This is the default."""
    filters = Filters(state=flags.separated(state), queue=queue, tenant=tenant, task=task, group=group)
    with target.opened(spec, url, namespace) as app, named_as_flags():
        page = app.admin.jobs(limit=limit, cursor=cursor, **filters)
        if as_json:
            print_json({"jobs": list(page), "next_cursor": page.next_cursor})
            return
        if page:
            print_jobs(page)
        if page.next_cursor:
            aside(f"There are more. Raise --limit, or add --cursor {page.next_cursor}")
        elif not page:
            aside(f"No {'matching ' if _any(filters) else ''}jobs in {app.admin._location}")


@cli.command()
def show(
    id: Annotated[str, Argument(metavar="ID", help="The job's id.")],
    as_json: flags.Json = False,
    url: target.Url = None,
    namespace: target.Namespace = None,
    spec: target.AppSpec = None,
) -> None:
    """Show a job, with its attempts, tracebacks and logs."""
    with target.opened(spec, url, namespace) as app:
        (print_json if as_json else print_job)(app.job(id).info())


Answer = tuple[int, str | None]  # How many jobs were changed, and why others were not.


@dataclass(frozen=True)
class Action:
    """Something that is done to jobs, chosen by id or by filter."""

    verb: str
    done: str
    states: frozenset[State]
    by_id: Callable[[Admin, list[str]], Answer]
    by_filter: Callable[[Admin, int | None, Filters], Answer]
    asks: bool = True

    def command(
        self,
        ids: Annotated[list[str] | None, Argument(metavar="ID", help="The jobs, unless filters choose them.")] = None,
        state: States = None,
        queue: Queue = None,
        tenant: Tenant = None,
        task: TaskName = None,
        group: Group = None,
        limit: Annotated[int | None, Option(metavar="N", help="Only the newest N that match.")] = None,
        yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
        as_json: flags.Json = False,
        url: target.Url = None,
        namespace: target.Namespace = None,
        spec: target.AppSpec = None,
    ) -> None:
        filters = Filters(state=flags.separated(state), queue=queue, tenant=tenant, task=task, group=group)
        if ids and (_any(filters) or limit is not None):
            raise InvalidOption("Choose jobs by their ids or by filters, not both.")
        if not ids and not _any(filters):
            raise InvalidOption(
                f"Say which jobs to {self.verb}: ids, or --state, --queue, --tenant, --task or --group."
            )
        with target.opened(spec, url, namespace) as app, named_as_flags():
            if not ids and self.asks and not yes and sys.stdin and sys.stdin.isatty():
                self._confirm(app.admin, filters, limit)
            changed, refusal = self._by_id(app, ids) if ids else self.by_filter(app.admin, limit, filters)
        if as_json:
            print_json({self.done: changed})
        elif changed or not refusal:
            say(f"{self.done.capitalize()} {counted(changed, 'job')}.")
        if refusal:
            raise TreadleError(refusal)

    def _by_id(self, app: App, ids: list[str]) -> Answer:
        # All are found first, so that a mistyped id changes nothing.
        states = {job.id: job.info().state for job in map(app.job, ids)}
        fitting = [job for job, state in states.items() if state in self.states]
        changed, refusal = self.by_id(app.admin, fitting)
        if changed < len(fitting) and not refusal:
            refusal = f"{counted(len(fitting) - changed, 'job')} had changed state meanwhile."
        if which := ", ".join(f"{job} is {state}" for job, state in states.items() if state not in self.states):
            allowed = ", ".join(state for state in State if state in self.states)
            refusal = f"Job {which}. Only these can be {self.done}: {allowed}. {refusal or ''}".strip()
        return changed, refusal

    def _confirm(self, admin: Admin, filters: Filters, limit: int | None) -> None:
        spared = frozenset(State) - self.states
        if not (states := [state for state in filters["state"] or State if state.lower() not in spared]):
            return  # The action itself will refuse.
        most = MOST_COUNTED if limit is None else min(limit, MOST_COUNTED)
        page = admin.jobs(limit=most, **(filters | Filters(state=states)))
        if not page:
            return
        amount = f"{'more than ' if page.next_cursor and most != limit else ''}{counted(len(page), 'job')}"
        if not typer.confirm(printable(f"{self.verb.capitalize()} {amount} in {admin._location}?"), err=True):
            aside("Nothing was changed.")
            raise typer.Exit(FAILED)


def _any(filters: Filters) -> bool:
    return any(value is not None for value in filters.values())


_retry = Action(
    "retry",
    "retried",
    RETRYABLE,
    by_id=lambda admin, ids: admin._retry_jobs(ids),
    by_filter=lambda admin, limit, filters: admin._retry(limit=limit, **filters),
    asks=False,
)
_cancel = Action(
    "cancel",
    "cancelled",
    CANCELLABLE,
    by_id=lambda admin, ids: (admin._cancel_jobs(ids), None),
    by_filter=lambda admin, limit, filters: (admin.cancel(limit=limit, **filters), None),
)
_delete = Action(
    "delete",
    "deleted",
    frozenset(State),
    by_id=lambda admin, ids: (sum(map(admin._delete_job, ids)), None),
    by_filter=lambda admin, limit, filters: (admin.delete(limit=limit, **filters), None),
)

cli.command("retry", help="Run jobs again, or now. Filters choose among dead jobs, unless --state says otherwise.")(
    _retry.command
)
cli.command("cancel", help="Cancel jobs, and stop those that are running.")(_cancel.command)
cli.command("delete", help="Remove jobs for good, and stop those that are running.")(_delete.command)
