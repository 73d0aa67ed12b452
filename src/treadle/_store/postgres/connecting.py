"""Finding the server among a URL's hosts and their addresses, and logging in, all within a deadline.

libpq does this itself only when it blocks. Otherwise it ignores `connect_timeout`, and waits for DNS without limit.
"""

import os
import random
import selectors
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_attempts, make_conninfo, timeout_from_conninfo

from treadle._model.urls.postgres import PostgresUrl
from treadle._store.postgres.errors import Fault, message_of

Options = dict[str, Any]

# Unlike epoll and kqueue, these have no descriptor that a fork would share.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_DEFAULTS = {"fallback_application_name": "treadle", "keepalives_idle": "15", "keepalives_interval": "5"}
_VARIABLES = {
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "load_balance_hosts": "PGLOADBALANCEHOSTS",
    "target_session_attrs": "PGTARGETSESSIONATTRS",
}
_REPLACED = "it is a primary that has been replaced. If it is the primary again, restart this program"
# The hosts and addresses whose latest try failed. They are tried last, or after a failover every new connection would
# first wait for the machine that is gone.
_failed: set[tuple[object, ...]] = set()


def connect(url: PostgresUrl, deadline: float, replaced: Collection[str] = ()) -> pq.abc.PGconn:
    """Try the hosts in turn. Each has an equal share of the time that is left, and so has each of its addresses.

    A server whose `address_of` is among the `replaced` counts as one that has failed.
    """
    options = _DEFAULTS | url.options | {"client_encoding": "UTF8"}
    try:
        longest = timeout_from_conninfo(dict(options))
    except psycopg.ProgrammingError:
        raise Fault("invalid value for connect_timeout, which is a number of seconds") from None
    hosts = _split_hosts(options)
    reach = partial(_connect_to_host, longest=longest, replaced=replaced, is_only_host=len(hosts) == 1)
    return _first_to_answer(hosts, reach, deadline)


def address_of(raw: pq.abc.PGconn) -> str:
    return os.fsdecode(b"%b:%b" % (raw.hostaddr or raw.host, raw.port))


def wait(raw: pq.abc.PGconn, events: int, deadline: float) -> None:
    with Selector() as selector:
        selector.register(raw.socket, events)
        if not selector.select(deadline - time.monotonic()):
            raise Fault.timeout()


def _connect_to_host(
    host: Options, deadline: float, longest: float, replaced: Collection[str], is_only_host: bool
) -> pq.abc.PGconn:
    addresses = _resolve(host, deadline)
    has_choice = len(addresses) > 1 or not is_only_host
    wanted = {"target_session_attrs": "read-write"} if has_choice and not _setting(host, "target_session_attrs") else {}

    def reach(address: Options, deadline: float) -> pq.abc.PGconn:
        raw = _log_in(address | wanted, min(deadline, time.monotonic() + longest))
        if address_of(raw) in replaced:
            raw.finish()
            raise Fault(_REPLACED)
        return raw

    return _first_to_answer(addresses, reach, deadline)


def _first_to_answer(
    choices: list[Options], reach: Callable[[Options, float], pq.abc.PGconn], deadline: float
) -> pq.abc.PGconn:
    """If none answers, raise a fault that has a remedy, or else the last."""
    faults: list[Fault] = []
    for choice in sorted(choices, key=lambda choice: _place(choice) in _failed):
        now, untried = time.monotonic(), len(choices) - len(faults)
        try:
            raw = reach(choice, now + (deadline - now) / untried)
        except Fault as fault:
            faults.append(fault)
            _failed.add(_place(choice))
        else:
            _failed.discard(_place(choice))
            return raw
    raise next((fault for fault in faults if fault.remedy), faults[-1])


def _setting(options: Options, name: str) -> str:
    return str(options.get(name, os.environ.get(_VARIABLES[name], "")))


def _split_hosts(options: Options) -> list[Options]:
    """Split them before any is looked up, so that one slow name does not hold up the others."""
    names, ports = _setting(options, "host").split(","), _setting(options, "port").split(",")
    if len(names) == 1 or _setting(options, "hostaddr") or len(ports) not in (1, len(names)):
        return [options]
    hosts = [options | {"host": name, "port": ports[number % len(ports)]} for number, name in enumerate(names)]
    if _setting(options, "load_balance_hosts") == "random":
        random.shuffle(hosts)
    return hosts


def _resolve(host: Options, deadline: float) -> list[Options]:
    """Return the options for each of a host's addresses. A look-up cannot be interrupted, so it gets a thread."""
    answer: Future[list[Options]] = Future()

    def look_up() -> None:
        try:
            answer.set_result(conninfo_attempts(host))
        except Exception as error:
            answer.set_exception(error)

    try:
        (thread := threading.Thread(target=look_up, name="treadle-dns", daemon=True)).start()
    except RuntimeError:  # Python 3.12 starts no thread in an `atexit` function, and one of those may enqueue.
        look_up()
    else:
        thread.join(deadline - time.monotonic())
    if not answer.done():
        raise Fault("the look-up of its host name did not end in time")
    try:
        return answer.result()
    except (psycopg.Error, UnicodeError) as error:
        raise Fault(str(error)) from None


def _log_in(options: Options, deadline: float) -> pq.abc.PGconn:
    try:
        raw = pq.PGconn.connect_start(make_conninfo("", **options).encode())
    except psycopg.ProgrammingError:
        raise Fault("invalid connection option: this libpq is too old for one of those in the URL") from None
    status: int = pq.PollingStatus.WRITING
    try:
        while status != pq.PollingStatus.OK:
            if raw.status == pq.ConnStatus.BAD:
                raise Fault(message_of(raw))
            wait(raw, EVENT_READ if status == pq.PollingStatus.READING else EVENT_WRITE, deadline)
            status = raw.connect_poll()
    except BaseException:
        raw.finish()
        raise
    return raw


def _place(options: Options) -> tuple[object, ...]:
    return options.get("host"), options.get("hostaddr"), options.get("port")
