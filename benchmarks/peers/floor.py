"""What the floors share. A floor is a limit, not a queue: it stores, claims and settles jobs, and runs them inline.

It keeps each job with its result, and has no leases, retries, times, counts, fairness, checks or child processes.
"""

import msgspec
from uuid_utils import uuid7

from benchmarks.peers.stopwatch import started

BATCH = 1_000
POLL = 2.0


def new_id():
    return uuid7().bytes


def payload(n):
    return msgspec.json.encode({"n": n})


def run(arguments):
    return msgspec.json.encode(started(**msgspec.json.decode(arguments)))
