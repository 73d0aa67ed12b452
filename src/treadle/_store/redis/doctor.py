"""What can go wrong with a Redis store."""

from collections.abc import Iterator, Mapping
from contextlib import closing

import msgspec
from redis.exceptions import ResponseError

from treadle._store.records import Finding, Topic
from treadle._store.redis.failures import explain
from treadle._store.redis.listener import Subscriber, channel_prefix
from treadle._store.redis.scripts import Scripts, text
from treadle._store.redis.server import FAILURES, Server
from treadle._text import printable
from treadle.errors import StoreError

NEARLY_FULL = 0.8
Facts = Mapping[str, str]


class Census(msgspec.Struct):
    jobs: int
    missing: dict[str, int]
    format: str | None = None


def diagnose(server: Server, scripts: Scripts, namespace: str, location: str) -> Iterator[Finding]:
    try:
        census = msgspec.msgpack.decode(scripts.read("census"), type=Census)
        scripts.read("permissions")
        info = _info(server)
        if info:
            yield _version(info)
        yield from _contents(census, location)
        yield from _wakeups(server, namespace)
        if info:
            yield from (*_eviction(info), *_memory(info), *_persistence(server, info), *_replication(info))
        else:
            yield Finding(
                "warning",
                "This user may not run INFO, so the server's settings went unchecked. Allow it with +info, or make "
                "sure of maxmemory-policy noeviction, appendonly yes and appendfsync always yourself.",
            )
    except FAILURES as error:
        yield Finding("error", str(explain(error, server.url, namespace)), blocking=True)
    except StoreError as error:
        yield Finding("error", str(error), blocking=True)


def _info(server: Server) -> Facts:
    try:
        lines = text(server.call("INFO")).splitlines()
    except ResponseError:
        return {}
    return {name: printable(value) for name, _, value in (line.partition(":") for line in lines)}


def _version(info: Facts) -> Finding:
    """The census has run, so the server is new enough."""
    valkey = info.get("valkey_version")
    return Finding("ok", f"Valkey {valkey}" if valkey else f"Redis {info.get('redis_version')}")


def _contents(census: Census, location: str) -> Iterator[Finding]:
    if missing := [f"{what}: {count:,}" for what, count in sorted(census.missing.items()) if count > 0]:
        yield Finding(
            "error",
            f"Keys of the store at {location} were evicted or deleted. Jobs lack {'; '.join(missing)}. Set "
            "maxmemory-policy to noeviction. Then restore a backup, or cancel and retry the jobs that are stuck.",
        )
    elif census.format:
        yield Finding("ok", f"The store at {location} is sound, in format {census.format.split()[0]}")
    elif not census.jobs:
        advice = "Check the URL and the namespace, or create it with `treadle migrate`."
        yield Finding("warning", f"There is no store at {location}. {advice}", blocking=True)


def _wakeups(server: Server, namespace: str) -> Iterator[Finding]:
    try:
        with closing(Subscriber(server, namespace, list(Topic))) as subscriber:
            subscriber.subscribe()
        server.call("PUBLISH", f"{channel_prefix(namespace, server.url.db)}probe", "")
    except ResponseError as error:
        yield Finding("error", f"Workers cannot be woken. {explain(error, server.url, namespace)}")


def _eviction(info: Facts) -> Iterator[Finding]:
    policy = info.get("maxmemory_policy", "noeviction")
    if policy.startswith("allkeys"):
        yield Finding(
            "error" if int(info.get("maxmemory", 0)) else "warning",
            f"Its maxmemory-policy is {policy}, so at its memory limit it throws jobs away. Set it to noeviction.",
        )
    else:  # The volatile policies evict only keys with an expiry, and none of ours has one.
        yield Finding("ok", f"It never evicts jobs (maxmemory-policy {policy})")


def _memory(info: Facts) -> Iterator[Finding]:
    used, limit = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if limit and used >= NEARLY_FULL * limit:
        yield Finding(
            "error" if used >= limit else "warning",
            f"It uses {used / limit:.0%} of its maxmemory, and when full it refuses new jobs. "
            "Raise maxmemory, shorten the retention, or delete jobs.",
        )


def _persistence(server: Server, info: Facts) -> Iterator[Finding]:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        yield Finding("error", "It has failed to write to its disk. Free some space there, and read its log.")
    if info.get("aof_enabled") != "1":
        yield Finding(
            "warning",
            "It keeps no append-only file, so a crash loses every job since its last snapshot, or all of them. "
            "Set appendonly yes and appendfsync always.",
        )
    elif _setting(server, "no-appendfsync-on-rewrite") == "yes":
        yield Finding(
            "warning",
            "With no-appendfsync-on-rewrite, it flushes nothing while it saves a snapshot or rewrites its log, so a "
            "power cut can lose half a minute of jobs. Set that to no, and appendfsync to always.",
        )
    elif (fsync := _setting(server, "appendfsync")) == "always":
        yield Finding("ok", "It flushes every write to its disk")
    elif fsync:
        span = "a second or two" if fsync == "everysec" else "half a minute"
        yield Finding("warning", f"With appendfsync {fsync}, a power cut can lose {span} of jobs. Set it to always.")
    else:
        yield Finding(
            "warning",
            "CONFIG is not allowed here, so appendfsync went unchecked. Unless it is always, a power cut can lose "
            "the latest jobs. Look it up in the server's or the provider's settings.",
        )


def _setting(server: Server, name: str) -> str | None:
    try:
        reply = server.call("CONFIG", "GET", name)
    except ResponseError:
        return None
    return printable(text(reply[1])) if reply else None


def _replication(info: Facts) -> Iterator[Finding]:
    if info.get("role", "master") != "master":
        yield Finding("error", "It is a replica, so it cannot keep new jobs. Point the URL at the primary.")
    elif int(info.get("connected_slaves", 0)):
        yield Finding(
            "warning",
            "It has replicas, which lag behind it: a failover can lose the latest jobs, and run finished ones again. "
            "Use PostgreSQL if that is too much to lose.",
        )
