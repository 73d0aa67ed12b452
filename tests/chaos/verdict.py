"""What a round comes to. Unlike its evidence, this is small enough to pass to another process."""

from collections import Counter
from typing import NamedTuple

from tests.chaos import checks, durable_checks


class Verdict(NamedTuple):
    breaches: dict[str, list[str]]  # By check.
    faults: Counter  # By name.
    figures: dict[str, int]

    @property
    def first_breaches(self):
        lines = ([f"  {check}: {len(found):,}", *found[:5]] for check, found in self.breaches.items())
        return "\n".join("\n    ".join(each) for each in lines)


def judge(evidence, faults, beside):
    breaches = checks.breaches(evidence)
    figures = {"faults": faults.total()} | ({"faults of processes beside those": beside.total()} if beside else {})
    figures |= _figures(evidence) | {"breaches": sum(map(len, breaches.values()))}
    return Verdict(breaches, faults + beside, figures)


def _figures(evidence):
    attempts = [attempt for job in evidence.jobs.values() for attempt in job.attempts]
    stories = evidence.stories.values()
    return {
        "jobs": len(evidence.jobs),
        "runs": len(evidence.starts),
        "jobs that ran again": sum(len(runs) > 1 for runs in evidence.runs.values()),
        "runs alone in a process": sum(len(evidence.runs[job.id]) for job in evidence.of_task("isolated")),
        "interrupted attempts": sum(attempt.outcome == "interrupted" for attempt in attempts),
        "rescued attempts": len(list(checks.rescues(evidence))),
        "jobs that kill workers": len(killers := evidence.of_task("killing")),
        "runs of those": sum(len(evidence.runs[job.id]) for job in killers),
        "pruned jobs": len(evidence.fleeted - evidence.jobs.keys()),
        "deleted jobs": len(evidence.deleted),
        "commits": len(evidence.committed),
        "rollbacks": evidence.rollbacks,
        "calls of the hook": len(evidence.finished),
        "canvases of Celery": len(evidence.canvases),
        "ticks of cron": sum(job.args["schedule"] == "cron" for job in evidence.of_task("tick")),
        "jobs in backups": sum(len(states) for _, states in evidence.backups),
        "durable jobs": len(stories),
        "of those resumed and completed": sum(each.job.state == "completed" and len(each.runs) > 1 for each in stories),
        "of those cancelled and retried": len(evidence.meddled),
        "suspensions": sum(attempt.outcome == "suspended" for attempt in attempts),
        "tries of steps": sum(len(story.tries) for story in stories),
        "of those outlasted their claim": sum(len(durable_checks.late_tries(story)) for story in stories),
        "signals": sum(len(story.signalled) for story in stories),
        "of those sent during their wait": sum(len(story.awaited_signals()) for story in stories),
    }
