"""The campaign's Celery app. A canvas is one task, then a chord of several, and then one more task.

Only the first task is sent by a producer. So the chord is sent by a task, which may be killed halfway and run again.
"""

from celery import group

from tests.chaos import journal
from tests.chaos.journal import Linked
from treadle.contrib.celery import Celery

celery = Celery("chaos")


@celery.task(name="link", bind=True)
def link(self, before, canvas, place):
    journal.own().write(Linked(canvas, place))
    if place == "part 0" and not self.request.retries:
        raise self.retry(countdown=0.05)
    return f"{place}({', '.join(before) if isinstance(before, list) else before})"


def send(canvas, width):
    parts = group(link.s(canvas, f"part {number}") for number in range(width))
    (link.s("", canvas, "first") | parts | link.s(canvas, "body") | link.s(canvas, "last")).delay()
