from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """Where a test's own empty store is."""

    kind: str
    url: str
    namespace: str = "treadle"

    @property
    def env(self):
        return {"TREADLE_URL": self.url, "TREADLE_NAMESPACE": self.namespace}
