"""Copies of a `contextvars.Context`, so that no call sees what another has set."""

import decimal
from collections.abc import Callable
from contextvars import Context


def context_copier(base: Context) -> Callable[[], Context]:
    """Return a function that makes a new copy of `base`.

    A plain copy shares the variables' values. Programs change `decimal`'s context in place, so it is copied as well.
    """
    settings = [(variable, value.copy()) for variable, value in base.items() if isinstance(value, decimal.Context)]

    def copy() -> Context:
        context = base.copy()
        for variable, value in settings:
            context.run(variable.set, value.copy())
        return context

    return copy if settings else base.copy
