import pytest

from treadle import App


@pytest.fixture
def add(app):
    @app.task(name="add")
    def add(a: int, b: int) -> int:
        return a + b

    return add


@pytest.fixture
def other_app(place):
    """Another program, or a later release of the same one, on the same store."""
    app = App(place.url, namespace=place.namespace)
    yield app
    app.close()


@pytest.fixture
def unused(tmp_path):
    """An app for what is decided before a store is reached. It fails the test that creates one."""
    yield App(f"sqlite:///{tmp_path / 'unused.db'}")
    assert not (tmp_path / "unused.db").exists()
