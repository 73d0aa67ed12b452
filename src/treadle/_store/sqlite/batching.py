"""Choosing the other jobs of a batch, once a claim has met one of them on its ready list (B1 to B4)."""

from collections.abc import Iterator

import msgspec

from treadle._model.records import ALONE, MAX_BATCH_BYTES, Claimed, ClaimRequest
from treadle._store.protocol import BATCH
from treadle._store.sqlite import ready_lists
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.prefetches import IS_OUTSIDE
from treadle._store.sqlite.ready_lists import IN_ORDER, Candidate, Page

Member = tuple[int, int, int]  # A job's row number, the size of its payload, and whether it is off its ready list.

_MEMBERS = f"""
SELECT json_group_array(json_array(seq, size, waitlisted != 0)) FROM (
    SELECT seq, length(payload) AS size, waitlisted FROM treadle_jobs INDEXED BY treadle_groups
    WHERE batch_key > '' AND state = 'pending' AND worker IS NULL AND batch_key = ? AND task = ? AND queue = ?
    AND tenant = ? AND {IS_OUTSIDE} AND coalesce(expires_at > ?, true) {IN_ORDER} LIMIT ? OFFSET ?
)
"""
_ANY_WAITING = """
WITH wanted (task, queue) AS (VALUES (?, ?))
SELECT 1 FROM treadle_jobs INDEXED BY treadle_set_aside WHERE waitlisted = 3 AND (task, queue) IN wanted
UNION ALL SELECT 1 FROM treadle_waitlists WHERE limit_key = '' AND (task, queue) IN wanted LIMIT 1
"""
_decode = msgspec.json.Decoder(list[Member]).decode


class _Group:
    """The jobs of a group that have been read, of which those before `start` have been dealt with."""

    def __init__(self) -> None:
        self.members: list[Member] = []
        self.start, self.is_whole, self.is_short = 0, False, False


class Batches:
    """The batches of one claim. It calls `begin` for each plan, and no job may change until it has called `others`."""

    def __init__(self, tx: Transaction, request: ClaimRequest) -> None:
        self._tx, self._rules = tx, request.batches
        self.met: set[int] = set()  # The jobs that the claim has met on a ready list, or put in a batch.
        self._groups: dict[tuple[str, ...], _Group] = {}
        self._others: dict[int, list[Member]] = {}
        self._chosen = _Group(), 0, list[Member]()  # What `is_due` last found: the group, its next start and the jobs.
        self._room = BATCH
        self.is_at_bound = False  # The claim has to end here although slots are free, as at its bound (G2).

    def begin(self) -> None:
        self.met.clear()
        self._groups.clear()
        self._others.clear()

    def take_plain(self, page: Page, slots: int) -> list[tuple[list[int], list[Claimed]]]:
        """Return the rows and the jobs of each whole batch of plain jobs that a list begins with, given its first page.

        In a backlog of one group that is all there is to take, and the group's own index need not be read.
        """
        first = page[0]
        if not isinstance(first, Candidate) or not (rule := self._rules.get(first.job.task)):
            return []
        size, key = rule.size, first.batch_key or ""
        is_alike = all(type(each) is Candidate and each.is_plain and each.batch_key == key for each in page[:size])
        if not is_alike or not key.startswith(rule.prefix):
            return []
        if self._tx.value(_ANY_WAITING, first.job.task, first.job.queue):
            return []
        rows, jobs = ready_lists.read_alike(self._tx, first, min(slots, self._room // size) * size)
        found = [(rows[end - size : end], jobs[end - size : end]) for end in range(size, len(rows) + 1, size)]
        self.is_at_bound = 0 < len(found) < slots
        return found

    def is_due(self, first: Candidate) -> bool:
        """Return whether this job's batch may start. If so, `take` may follow."""
        job, rule = first.job, self._rules[first.job.task]
        if first.batch_key == ALONE:
            return True
        names = str(first.batch_key), job.task, job.queue, job.tenant
        group, has_waited = self._groups.setdefault(names, _Group()), job.run_at <= self._tx.now - rule.wait
        if group.is_short and not has_waited:
            return False
        others, room, end = list[Member](), MAX_BATCH_BYTES - len(job.payload), group.start
        while len(others) + 1 < rule.size and room > 0:
            if end == len(group.members) and not self._read_more(group, names, rule.size):
                group.is_short = True
                break
            if (member := group.members[end])[0] not in self.met:
                if (room := room - member[1]) < 0:
                    break
                others.append(member)
            end += 1
        if group.is_short and not has_waited:
            return False
        self._chosen = group, end, others
        return True

    def take(self, first: Candidate) -> None:
        if first.batch_key != ALONE:
            group, start, others = self._chosen
            group.start = start
            self._others[first.seq] = others
            self.met.update(seq for seq, _, _ in others)
            self._room -= len(others) + 1
            self.is_at_bound = self._room < self._rules[first.job.task].size

    def others(self, taken: list[Candidate]) -> Iterator[tuple[Candidate, Page, set[int]]]:
        """Yield the first job of each batch that has others, those others, and which of them are on no ready list."""
        for first in taken if self._others else ():
            if members := self._others.get(first.seq):
                rows = [seq for seq, _, _ in members]
                jobs = ready_lists.read_rows(self._tx, first.job.queue, first.job.tenant, rows)
                yield first, jobs, {seq for seq, _, is_waiting in members if is_waiting}

    def _read_more(self, group: _Group, names: tuple[str, ...], size: int) -> bool:
        """Each read steps over all the prefetched jobs, so the second is of as many as the claim could use."""
        if group.is_whole:
            return False
        most = max(self._room, size) if group.members else size
        found = _decode(self._tx.value(_MEMBERS, *names, self._tx.now, most, len(group.members)))
        group.members += found
        group.is_whole = len(found) < most
        return bool(found)
