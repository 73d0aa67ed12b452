"""python -m benchmarks [sqlite] [postgres] [redis]"""

from benchmarks import claim, flow, sharing
from benchmarks.harness import new_app, report


def measure(kind):
    with new_app(kind) as app:
        figures = flow.measure(app)
    with new_app(kind) as small, new_app(kind) as large:
        figures |= claim.measure(small._client.store, large._client.store)
    return figures | sharing.measure(kind)


report(measure, sharing.TARGETS, __doc__)
