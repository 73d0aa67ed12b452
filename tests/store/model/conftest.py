import pytest

pytest.register_assert_rewrite(*(f"tests.store.model.{name}" for name in ("claims", "machine", "views")))
