"""Dividing free slots and new jobs among the shared children."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

J = TypeVar("J")


@dataclass
class Share(Generic[J]):
    """One child's part."""

    slots: int
    jobs: int  # Running and queued, before the deal.
    room: float
    tied_up: int = 0  # The slots that are not about to come free.
    dealt: list[J] = field(default_factory=list)

    @property
    def has_room(self) -> bool:
        return len(self.dealt) < self.room

    @property
    def has_queue(self) -> bool:
        return self.jobs + len(self.dealt) > self.slots

    @property
    def turning(self) -> int:
        return max(0, self.slots - self.tied_up)


def deal(jobs: Sequence[J], shares: Sequence[Share[J]], free: int) -> list[J]:
    """Fill in `shares`, keeping the jobs' order within each, and return the jobs that no child can take.

    `free` is below zero when jobs have taken back the slots that they lent.
    """
    waiting = deque(jobs)
    for _ in range(-free):
        if shares and (fullest := max(shares, key=_slots)).slots > 1:
            fullest.slots -= 1
    for _ in range(free):
        if not (takers := [share for share in shares if share.has_queue or (waiting and share.has_room)]):
            break
        taker = min(takers, key=_slots)
        if not taker.has_queue:
            taker.dealt.append(waiting.popleft())
        taker.slots += 1

    # The rest wait for a slot, so each child gets as many as its slots will turn over.
    turning = sum(share.turning for share in shares)
    for share in shares:
        if share.turning:
            due = -(-len(waiting) * share.turning // turning)
            turning -= share.turning
            share.dealt += [waiting.popleft() for _ in range(int(min(due, share.room - len(share.dealt))))]
    return list(waiting)


def _slots(share: Share[J]) -> int:
    return share.slots
