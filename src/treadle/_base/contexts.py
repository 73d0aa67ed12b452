"""Copies of a `contextvars.Context`, so that no call sees what another has set."""

import decimal
from collections.abc import Callable
from contextvars import Context


def context_copier(base: Context) -> Callable[[], Context]:
    """A function that returns a new copy of `base`.

    A plain copy shares the variables' values. `decimal` keeps its settings in one that programs change in place.
    """
    settings = [(variable, value.copy()) for variable, value in base.items() if isinstance(value, decimal.Context)]

    def copy() -> Context:
        context = base.copy()
        for variable, value in settings:
            context.run(variable.set, value.copy())
        return context

    return copy if settings else base.copy
