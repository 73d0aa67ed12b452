"""`treadle keys`."""

from typing import Annotated

import typer

from treadle import App
from treadle._cli import flags, target
from treadle._cli.output import Styled, age, print_line, print_listing, remark
from treadle._model import checks
from treadle._ops.keys import Keys
from treadle.errors import InvalidOption, TreadleError

cli = typer.Typer(cls=flags.ListsByDefault, help="Create, list and revoke the servers' keys.")


@cli.command("list")
@target.on_store
def list_keys(as_json: flags.Json = False, *, app: App) -> None:
    """List the keys by their ids. This is the default."""
    keys = Keys(app._client).all()
    rows = (
        (k.id, "tenant" if k.tenant else Styled("admin", "yellow"), k.tenant or "", age(k.created_at)) for k in keys
    )
    print_listing(as_json, keys, ("id", "kind", "tenant", "age"), rows, f"There are no keys in {target.location(app)}")


@cli.command()
@target.on_new_or_existing_store
def create(
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="A key for this tenant's jobs alone.")] = None,
    admin: Annotated[bool, typer.Option("--admin", help="A key that may do everything.")] = False,
    *,
    app: App,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    if admin == (tenant is not None):
        raise InvalidOption("Say whose key it is, with either --tenant NAME or --admin.")
    holder = None if admin else checks.name("--tenant", tenant)
    print(Keys(app._client).create(holder))
    remark(f"Keep this key now: {target.location(app)} has only its hash.")


@cli.command()
@target.on_store
def revoke(
    key: Annotated[str, typer.Argument(metavar="ID", help="The id that `treadle keys list` shows, or the whole key.")],
    *,
    app: App,
) -> None:
    """Make a key stop working, within a second and on every server."""
    if not Keys(app._client).revoke(key):
        raise TreadleError(f"There is no such key in {target.location(app)}. See `treadle keys list`.")
    print_line("Revoked.")
