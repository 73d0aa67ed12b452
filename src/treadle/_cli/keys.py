"""`treadle keys`."""

from typing import Annotated

import typer

from treadle._cli import flags, target
from treadle._cli.output import Styled, age, aside, print_json, say, table
from treadle._model import checks
from treadle._ops.keys import Keys
from treadle.errors import InvalidOption, TreadleError

cli = typer.Typer(cls=flags.ListsByDefault, help="Create, list and revoke the servers' keys.")


@cli.command("list")
def list_keys(
    as_json: flags.Json = False, url: target.Url = None, namespace: target.Namespace = None, spec: target.AppSpec = None
) -> None:
    """List the keys by their ids. This is the default."""
    with target.opened(spec, url, namespace) as app:
        keys = Keys(app._client).all()
        if as_json:
            print_json(keys)
        elif not keys:
            aside(f"There are no keys in {target.location(app)}")
        else:
            rows = [
                (key.id, "tenant" if key.tenant else Styled("admin", "yellow"), key.tenant or "", age(key.created_at))
                for key in keys
            ]
            table(("id", "kind", "tenant", "age"), rows)


@cli.command()
def create(
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="A key for this tenant's jobs alone.")] = None,
    admin: Annotated[bool, typer.Option("--admin", help="A key that may do everything.")] = False,
    url: target.Url = None,
    namespace: target.Namespace = None,
    spec: target.AppSpec = None,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    if admin == (tenant is not None):
        raise InvalidOption("Say whose key it is, with either --tenant NAME or --admin.")
    holder = None if admin else checks.name("--tenant", tenant)
    with target.opened_or_created(spec, url, namespace) as app:
        print(Keys(app._client).create(holder))
        aside(f"Keep this key now: {target.location(app)} has only its hash.")


@cli.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="ID", help="The id that `treadle keys list` shows, or the whole key.")],
    url: target.Url = None,
    namespace: target.Namespace = None,
    spec: target.AppSpec = None,
) -> None:
    """Make a key stop working, within a second and on every server."""
    with target.opened(spec, url, namespace) as app:
        if not Keys(app._client).revoke(key):
            raise TreadleError(f"There is no such key in {target.location(app)}. See `treadle keys list`.")
        say("Revoked.")
