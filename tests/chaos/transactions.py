"""The application's own connection to the store's database, and its table of orders. Redis has neither."""

import sqlite3
from contextlib import closing, contextmanager

import psycopg

from treadle import StoreUnavailable
from treadle._client.connection import store_of

# Across hosts the URL names a standby too, and a primary may fall silent.
POSTGRES_OPTIONS = {"target_session_attrs": "read-write", "connect_timeout": 2, "tcp_user_timeout": 3_000}
POSTGRES_OPTIONS |= {"keepalives_idle": 1, "keepalives_interval": 1}


def are_possible(url):
    return not url.startswith("redis")


@contextmanager
def transaction(url):
    """Give the block a connection. What it does not commit is rolled back, and an outage raises as Treadle's do."""
    try:
        with _connected(url) as connection:
            yield connection
    except (sqlite3.OperationalError, psycopg.OperationalError) as error:
        raise StoreUnavailable(str(error)) from None


def raise_if_replaced(connection, app):
    """Treadle leaves an old primary that still answers, but the application's own connection knows no better."""
    if term := store_of(app._client).term():
        timeline = "SELECT greatest(timeline_id, min_recovery_end_timeline)"
        timeline += " FROM pg_control_checkpoint(), pg_control_recovery()"
        if connection.execute(timeline).fetchone()[0] < term.number:
            raise StoreUnavailable("this connection is to an old primary")


def create_orders(url):
    with _connected(url) as connection:
        connection.execute("CREATE TABLE orders (label text)")
        connection.commit()


def add_order(connection, label):
    connection.execute(f"INSERT INTO orders VALUES ('{label}')")  # The two drivers mark a parameter differently.


def orders(url):
    with _connected(url) as connection:
        return {label for (label,) in connection.execute("SELECT label FROM orders")}


def _connected(url):
    url = url.partition("?")[0]  # The options are Treadle's own.
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///")))
    return closing(psycopg.connect(url, **POSTGRES_OPTIONS))
