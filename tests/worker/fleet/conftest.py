from contextlib import closing

import pytest

from tests.worker.fleet.fleet import Fleet


@pytest.fixture
def fleet(app, place, project):
    fleet = Fleet(project, app, place)
    with closing(fleet.tasks.app):
        yield fleet
