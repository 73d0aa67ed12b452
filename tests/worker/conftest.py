import pytest

from tests.worker.rig import Rig


@pytest.fixture
def rig(app, place, project):
    return Rig(project, app, place)
