"""`treadle queues`."""

from typing import Annotated

import typer

from treadle import App, State
from treadle._cli import flags, target
from treadle._cli.output import Styled, print_line, print_listing, remark
from treadle._model import checks

Names = Annotated[list[str], typer.Argument(metavar="QUEUE", help="One queue or several.")]

cli = typer.Typer(cls=flags.ListsByDefault, help="List, pause and resume queues.")

_ALWAYS_SHOWN = (State.PENDING, State.RUNNING, State.DEAD)


@cli.command("list")
@target.on_store
def list_queues(as_json: flags.Json = False, *, app: App) -> None:
    """List the queues that have jobs or are paused. This is the default."""
    stats = app.admin.stats()
    queues = [{"name": name, "paused": each.paused, "counts": each.counts} for name, each in stats.queues.items()]
    states = [state for state in State if stats.counts[state] or state in _ALWAYS_SHOWN]
    rows = (
        (name, Styled("paused", "yellow") if each.paused else "active", *map(each.counts.__getitem__, states))
        for name, each in stats.queues.items()
    )
    print_listing(as_json, queues, ("queue", "status", *states), rows, f"No queue has jobs in {target.location(app)}")


@cli.command()
@target.on_new_or_existing_store
def pause(queues: Names, *, app: App) -> None:
    """Start no more of a queue's jobs. Running ones finish, and enqueueing goes on."""
    known = app.admin.stats().queues
    for queue in _checked(queues):
        app.admin.pause(queue)
        print_line(f"Paused {queue}.")
        if known and queue not in known:
            remark(f"It has no jobs. The other queues are: {', '.join(known)}")


@cli.command()
@target.on_store
def resume(queues: Names, *, app: App) -> None:
    """Let a paused queue's jobs start again."""
    paused = [name for name, each in app.admin.stats().queues.items() if each.paused]
    for queue in _checked(queues):
        app.admin.resume(queue)
        others = f" These are: {', '.join(paused)}" if paused else ""
        print_line(f"Resumed {queue}." if queue in paused else f"{queue} was not paused.{others}")


def _checked(queues: list[str]) -> tuple[str, ...]:
    return checks.names("QUEUE", flags.separated(queues), checks.queue)
