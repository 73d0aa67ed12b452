"""`treadle jobs`."""

import sys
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
from treadle._model.filters import Filters
from treadle._ops.callers import ADMIN
from treadle._ops.jobs import change, read
from treadle._ops.jobs.selection import Selection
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
            aside(f"No {'matching ' if _any(filters) else ''}jobs in {target.location(app)}")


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


@dataclass(frozen=True)
class ChangeCommand:
    """`retry`, `cancel` or `delete`, of jobs that are chosen by id or by filter."""

    action: change.Action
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
        action = self.action
        if not ids and not _any(filters):
            choices = "ids, or --state, --queue, --tenant, --task or --group"
            raise InvalidOption(f"Say which jobs to {action.verb}: {choices}.")
        with target.opened(spec, url, namespace) as app, named_as_flags():
            if ids:
                changed, refusal = self._by_id(app, ids)
            else:
                selection = action.select(filters, limit)
                if self.asks and not yes and sys.stdin and sys.stdin.isatty():
                    self._confirm(app, selection.within(action.states))
                changed, refusal = action.apply(app._client, ADMIN, selection)
        if as_json:
            print_json({action.done: changed})
        elif changed or not refusal:
            say(f"{action.done.capitalize()} {counted(changed, 'job')}.")
        if refusal:
            raise refusal

    def _by_id(self, app: App, ids: list[str]) -> change.Change:
        # All the jobs are found first, so that a mistyped id changes nothing.
        states, allowed = {job.id: job.info().state for job in map(app.job, ids)}, self.action.states
        fitting = [job for job, state in states.items() if state in allowed]
        changed, refusal = self.action.apply(app._client, ADMIN, Selection(fitting))
        if changed < len(fitting) and not refusal:
            refusal = TreadleError(f"{counted(len(fitting) - changed, 'job')} had changed state meanwhile.")
        if which := ", ".join(f"{job} is {state}" for job, state in states.items() if state not in allowed):
            names = ", ".join(state for state in State if state in allowed)
            refusal = TreadleError(
                f"Job {which}. Only these can be {self.action.done}: {names}. {refusal or ''}".strip()
            )
        return change.Change(changed, refusal)

    def _confirm(self, app: App, selection: Selection) -> None:
        most = min(selection.limit or MOST_COUNTED, MOST_COUNTED)
        jobs, more = read.page(app._client, ADMIN, selection.where, most)
        amount = f"{'more than ' if more and most != selection.limit else ''}{counted(len(jobs), 'job')}"
        question = f"{self.action.verb.capitalize()} {amount} in {target.location(app)}?"
        if jobs and not typer.confirm(printable(question), err=True):
            aside("Nothing was changed.")
            raise typer.Exit(FAILED)


def _any(filters: Filters) -> bool:
    return any(value is not None for value in filters.values())


_retry = ChangeCommand(change.RETRY, asks=False)
_cancel, _delete = ChangeCommand(change.CANCEL), ChangeCommand(change.DELETE)
cli.command("retry", help="Run jobs again, or now. Filters choose among dead jobs, unless --state says otherwise.")(
    _retry.command
)
cli.command("cancel", help="Cancel jobs, and stop those that are running.")(_cancel.command)
cli.command("delete", help="Remove jobs for good, and stop those that are running.")(_delete.command)
