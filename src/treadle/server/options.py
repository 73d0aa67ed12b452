"""How the servers are to run."""

from msgspec import Struct


class ServerOptions(Struct, frozen=True):
    host: str
    port: int
    line_port: int | None
    auth: bool
    allow_hosts: list[str]
    example: str | None = None  # The body of a request that makes a job, for the printed `curl` line.
