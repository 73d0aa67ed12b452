"""What the end of a batch means for each of its jobs."""

from collections import defaultdict

from msgspec.structs import replace

from treadle._model.records import Claimed, Settlement, State
from treadle._model.rules import attempts, history
from treadle._model.rules.attempts import AttemptResult
from treadle._model.rules.history import Entry, Outcome
from treadle._worker.supervisor.in_flight import InFlightJob


def settle(
    job: InFlightJob, worker: str, started: float, ended: float, whole: AttemptResult
) -> tuple[list[Settlement], dict[Outcome, list[Claimed]]]:
    """Return a settlement for each job, in order, and the jobs by outcome. The times are by the store's clock."""
    settlements, outcomes = [], defaultdict[Outcome, list[Claimed]](list)
    token, task, completed = job.token, job.task, Outcome.COMPLETED
    # Most jobs succeed at their first attempt, which is the same for them all.
    first = history.begin(Entry(1, worker, started, ended, completed, log=whole.log))
    for claimed, item in zip(job.batch, whole.items or [None] * len(job.batch), strict=True):
        if type(item) is bytes and claimed.history is None:
            settlement = Settlement(
                claimed.id, token, State.COMPLETED, first, 0, claimed.interruptions, claimed.crashes
            )
            settlement.result, settlement.progress = item, whole.progress
            outcomes[completed].append(claimed)
        else:
            own = AttemptResult(completed, item) if isinstance(item, bytes) else item or whole
            number = history.next_number(claimed.history)
            entry = Entry(number, worker, started, ended, own.outcome, own.error, own.traceback, whole.log)
            own = replace(own, progress=whole.progress)
            settlement = attempts.settle(claimed, token, entry, own, task.retries, task.backoff)
            outcomes[own.outcome].append(claimed)
        settlements.append(settlement)
    if Outcome.POSTPONED in outcomes:  # Only the job that has the slot has kept its limit key.
        keyed = next(each for each in settlements if each.id == job.claimed.id)
        keyed.hold = max((each.hold for each in settlements if each.hold is not None), default=None)
    return settlements, outcomes
