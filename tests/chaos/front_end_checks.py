"""The checks of what only the front ends do: Celery's canvas, and a backup. Their jobs meet all other checks too."""

import re
from collections import Counter

from tests.chaos.evidence import UNNAMED, grouped
from tests.chaos.tasks import CHORD_PARTS

PARTS = [f"part {number}" for number in range(CHORD_PARTS)]
BODY = f"body({', '.join(f'{part}(first())' for part in PARTS)})"
FENCED_WITHIN = 5  # For this long after a failover, a new process may still find the old primary.


def a_canvas_has_each_task_once(evidence):
    """The last task's argument has the result of each other task, in its place."""
    canvases = grouped(evidence.of_task("link"), lambda job: job.args["canvas"])
    for canvas in evidence.canvases | canvases.keys():
        given = {job.args["place"]: job.args["before"] for job in canvases[canvas]}
        places = Counter(job.args["place"] for job in canvases[canvas])
        if places != Counter(["first", *PARTS, "body", "last"]) or given["last"] != BODY:
            yield f"canvas {canvas} has the jobs {dict(places)}, and its last was given {given.get('last')}"


def a_backup_has_what_came_before_it(evidence):
    """An outage may cut a run short. A crash or a miscount is a breach, even though the next run gets through."""
    if found := re.search("Traceback|were copied", log := evidence.logs.get("backup.log", "")):
        yield f"a backup failed: {log[max(0, found.start() - 200) :][:2_000]}"
    for backup, states in evidence.backups:
        # An old primary lacks the new one's writes, and has outcomes that it never confirmed and the new one lacks.
        outages = (each for each in evidence.outages if each.node is None and each.began < backup.ended)
        failovers = [each.began for each in outages if backup.began < each.ended + FENCED_WITHIN]
        began = min([backup.began, *failovers])
        for job_id in {each.job for each in evidence.enqueued if each.at < began} - states.keys():
            if job_id not in evidence.fleeted and job_id not in evidence.deleting:
                yield f"{job_id} was enqueued before the backup, which does not have it"
        for job in (evidence.jobs[job_id] for job_id in states.keys() & evidence.jobs.keys()):
            completed_at = job.finished_at.timestamp() if job.state == "completed" else float("inf")
            may_be_unconfirmed = failovers and (job.task in UNNAMED or _has_run(evidence, job, by=backup.ended))
            if states[job.id] == "completed" and completed_at > backup.ended and not may_be_unconfirmed:
                yield f"{job.id} is completed in the backup, and was not by its end"
            # A job's time is from the start of its commit, which may have had to wait for a server.
            if states[job.id] != "completed" and completed_at < began - 2 * FENCED_WITHIN:
                yield f"{job.id} had completed before the backup, which has it as {states[job.id]}"


def _has_run(evidence, job, by):
    ends = (evidence.ends.get(start.run) for start in evidence.runs[job.id])
    return any(end and end.outcome == "completed" and end.at < by for end in ends)


CHECKS = [a_canvas_has_each_task_once, a_backup_has_what_came_before_it]
