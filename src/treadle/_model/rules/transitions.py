"""The states from which an operator can act on a job."""

from treadle._model.records import FINAL, State

CANCELLABLE = frozenset(State) - FINAL
RETRYABLE = frozenset({State.DEAD, State.CANCELLED, State.RETRY, State.SCHEDULED})
