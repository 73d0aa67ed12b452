"""`treadle jobs`."""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

from treadle import App, State, StepKind, TreadleError
from treadle._base import progress
from treadle._base.text import printable
from treadle._cli import flags, target
from treadle._cli.failures import FAILED, named_as_flags
from treadle._cli.job_views import print_job, print_jobs
from treadle._cli.output import counted, print_json, print_line, remark
from treadle._model import checks
from treadle._model.filters import Filters, from_keywords, position
from treadle._ops.callers import ADMIN
from treadle._ops.jobs import change, read, steps
from treadle._ops.jobs.scanning import Reach
from treadle._ops.jobs.selection import Selection
from treadle.admin import MAX_PAGE
from treadle.errors import InvalidOption, JobNotFound

MOST_COUNTED = 1000
_RETRY_AFRESH = change.RETRY._replace(apply=partial(change.retry, fresh=True))

cli = typer.Typer(cls=flags.ListsByDefault, help="List, show, retry, cancel and delete jobs.")


def filter_flags(
    state: Annotated[
        list[str] | None, Option("--state", metavar="STATES", help=f"Any of {', '.join(State)}. Use commas, or repeat.")
    ] = None,
    queue: Annotated[str | None, Option("--queue", metavar="NAME", help="Only this queue's jobs.")] = None,
    tenant: Annotated[str | None, Option("--tenant", metavar="NAME", help="Only this tenant's jobs.")] = None,
    task: Annotated[str | None, Option("--task", metavar="NAME", help="Only this task's jobs.")] = None,
    group: Annotated[str | None, Option("--group", metavar="NAME", help="Only this group's jobs.")] = None,
    idempotency_key: Annotated[str | None, Option(metavar="KEY", help="Only the jobs with this key.")] = None,
    replace_key: Annotated[str | None, Option(metavar="KEY", help="Only the jobs with this replace key.")] = None,
    search: Annotated[
        str | None,
        Option("--search", metavar="TEXT", help="In arguments, meta, keys or the error, or a short id. Or NAME=VALUE."),
    ] = None,
    since: Annotated[
        str | None, Option("--since", metavar="TIME", help="Enqueued since then: 2h ago as 2h, or 2030-01-31T09:00Z.")
    ] = None,
    until: Annotated[str | None, Option("--until", metavar="TIME", help="Enqueued before then.")] = None,
) -> Filters:
    return Filters(
        state=flags.separated(state),
        queue=queue,
        tenant=tenant,
        task=task,
        group=group,
        idempotency_key=idempotency_key,
        replace_key=replace_key,
        search=search,
        since=flags.past_moment("--since", since),
        until=flags.past_moment("--until", until),
    )


@cli.command("list")
@flags.from_groups(filters=filter_flags, app=target.opened)
def list_jobs(
    filters: Filters,
    limit: Annotated[int, Option(metavar="N", help="The most jobs to list.")] = 20,
    cursor: Annotated[str | None, Option("--cursor", metavar="CURSOR", help="Go on after an earlier page.")] = None,
    as_json: flags.Json = False,
    *,
    app: App,
) -> None:
    """List jobs, newest first. This is the default."""
    with named_as_flags():
        where, most = from_keywords("jobs()", filters), checks.count("limit", limit, 1, MAX_PAGE)
        page = read.infos(app._client, where, most, position(cursor), as_json, _scan_reporter())
        if as_json:
            reach = {} if page.scanned is None else {"scanned": page.scanned, "scanned_to": page.scanned_to}
            print_json({"jobs": list(page), "next_cursor": page.next_cursor, **reach})
            return
        if page:
            print_jobs(page)
        if page.scanned:
            remark(f"Searched {_reach(Reach(page.scanned, page.scanned_to))}.")
        if page.next_cursor:
            remark(
                f"There {'may be' if page.scanned else 'are'} more. Raise --limit, or add --cursor {page.next_cursor}"
            )
        elif not page:
            remark(f"No {'matching ' if _any(filters) else ''}jobs in {target.location(app)}")


def _scan_reporter() -> Callable[[Reach], None]:
    said_at = time.monotonic()

    def report(reach: Reach) -> None:
        nonlocal said_at
        if time.monotonic() - said_at >= progress.INTERVAL:
            said_at = time.monotonic()
            remark(f"Searching: {_reach(reach)}")

    return report


def _reach(reach: Reach) -> str:
    back_to = f", back to {reach.back_to.astimezone():%Y-%m-%d %H:%M:%S %Z}" if reach.back_to else ""
    return counted(reach.jobs, "job") + back_to


@cli.command()
@target.on_store
def show(
    id: Annotated[str, Argument(metavar="ID", help="The job's id.")], as_json: flags.Json = False, *, app: App
) -> None:
    """Show a job, with its steps, attempts, tracebacks and logs."""
    job = app.job(id).info()
    if as_json:
        print_json(job)
    else:
        page = steps.page(app._client, ADMIN, job.id, None, 1)
        print_job(job, page.signals, page.next_signals_after is not None)


def retry_flags(
    fresh: Annotated[bool, Option("--fresh", help="Make durable jobs forget their steps, and run each again.")] = False,
) -> bool:
    return fresh


def _add_change_command(action: change.Action, help: str) -> None:
    """Add `retry`, `cancel` or `delete`, of jobs that are chosen by id or by filter."""

    @flags.from_groups(filters=filter_flags)
    def choose(
        ids: Annotated[list[str] | None, Argument(metavar="ID", help="The jobs, unless filters choose them.")] = None,
        *,
        filters: Filters,
        limit: Annotated[int | None, Option(metavar="N", help="Only the newest N that match.")] = None,
    ) -> Selection:
        if ids and (_any(filters) or limit is not None):
            raise InvalidOption("Choose jobs by their ids or by filters, not both.")
        if not ids and not _any(filters):
            *others, last = (f"--{name.replace('_', '-')}" for name in Filters.__annotations__)
            raise InvalidOption(f"Say which jobs to {action.verb}: ids, or {', '.join(others)} or {last}.")
        with named_as_flags():
            return Selection(ids) if ids else action.select(filters, limit)

    @cli.command(action.verb, help=help)
    @flags.from_groups(chosen=choose, fresh=retry_flags if action is change.RETRY else lambda: False, app=target.opened)
    def run(
        chosen: Selection,
        fresh: bool,
        yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
        as_json: flags.Json = False,
        *,
        app: App,
    ) -> None:
        wanted = _RETRY_AFRESH if fresh else action
        if chosen.ids:
            changed, refusal = _by_id(wanted, app, chosen.ids)
        else:
            if wanted is not change.RETRY and not yes and sys.stdin and sys.stdin.isatty():
                _confirm(wanted, app, chosen.within(action.states))
            changed, refusal = wanted.apply(app._client, ADMIN, chosen)
        if as_json:
            print_json({action.done: changed})
        elif changed or not refusal:
            print_line(f"{action.done.capitalize()} {counted(changed, 'job')}.")
        if refusal:
            raise refusal


def _by_id(action: change.Action, app: App, ids: Sequence[str]) -> change.Change:
    # All the jobs are found first, so that a mistyped id leaves the others alone.
    states, allowed, asleep, damaged = {}, action.states, set[str](), 0
    for job_id in dict.fromkeys(map(read.clean_id, ids)):
        try:
            record = read.own_record(app._client, job_id)
        except JobNotFound:
            # A damaged job cannot be read, so only the change itself tells it from one that is not there.
            if not action.apply(app._client, ADMIN, Selection([job_id])).jobs:
                raise
            damaged += 1
            continue
        states[record.id] = record.state
        if (wait := steps.waiting_for(record)) and wait.kind is StepKind.SLEEP:
            asleep.add(record.id)
    fitting = [job for job, state in states.items() if state in allowed]
    changed, refusal = action.apply(app._client, ADMIN, Selection(fitting))
    if action is change.RETRY:
        for job_id in filter(asleep.__contains__, fitting):
            remark(f"Job {job_id} is in a sleep, which a retry does not cut short.")
    if changed < len(fitting) and not refusal:
        refusal = TreadleError(f"{counted(len(fitting) - changed, 'job')} had changed state meanwhile.")
    if which := ", ".join(f"{job} is {state}" for job, state in states.items() if state not in allowed):
        names = ", ".join(state for state in State if state in allowed)
        refusal = TreadleError(f"Job {which}. Only these can be {action.done}: {names}. {refusal or ''}".strip())
    return change.Change(changed + damaged, refusal)


def _confirm(action: change.Action, app: App, selection: Selection) -> None:
    most = min(selection.limit or MOST_COUNTED, MOST_COUNTED)
    jobs, more = read.page(app._client, ADMIN, selection.where, most)
    amount = f"{'more than ' if more and most != selection.limit else ''}{counted(len(jobs), 'job')}"
    question = f"{action.verb.capitalize()} {amount} in {target.location(app)}?"
    if action is _RETRY_AFRESH:
        question += " Every step runs again."
    if jobs and not typer.confirm(printable(question), err=True):
        remark("Nothing was changed.")
        raise typer.Exit(FAILED)


def _any(filters: Filters) -> bool:
    return any(value is not None for value in filters.values())


_add_change_command(
    change.RETRY, "Run jobs again, or now. Filters choose among dead jobs, unless --state says otherwise."
)
_add_change_command(change.CANCEL, "Cancel jobs, and stop those that are running.")
_add_change_command(change.DELETE, "Remove jobs for good, and stop those that are running.")
