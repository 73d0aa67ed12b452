"""Giving a client a throwaway store for the length of a test."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from treadle._client.client import Client
from treadle._client.connection import connect, connections, disconnect
from treadle.errors import StoreError

_LEFT_WAITING = "The `isolated` block has ended, and its jobs with it. Drain its queue within the block."


@contextmanager
def isolated(client: Client, url: str) -> Iterator[None]:
    """Use the store at `url` within the block, and then go on as before."""
    before = vars(client).copy()
    client.adopt(dataclasses.replace(client.settings, url=url, wakeup_url=None))
    client.is_isolated, own = True, connections.pop(client, None)
    try:
        yield
    finally:
        if throwaway := connections.get(client):
            # Their jobs go with the store, so whoever still waits for one would wait for ever.
            for watcher in [*throwaway.all_watchers]:
                watcher.fail_all(StoreError(_LEFT_WAITING))
            disconnect(client)
            del connections[client]
        vars(client).update(before)
        if own:
            connections[client] = own


def pinned(client: Client) -> Client:
    """A copy that stays with the present store, for a wait that may go on after an `isolated` block has begun."""
    connection, copy = connect(client), Client.__new__(Client)
    vars(copy).update(vars(client))
    connections[copy] = connection
    return copy
