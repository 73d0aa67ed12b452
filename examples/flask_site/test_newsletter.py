import pytest

from newsletter import create_app, jobs


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    return create_app({"OUTBOX": tmp_path_factory.mktemp("outbox")})


@pytest.fixture
def treadle_app(app):
    return jobs


def test_a_welcome_is_sent_once_the_outbox_is_back(app, treadle_queue):
    client, outbox = app.test_client(), app.config["OUTBOX"]
    status = client.post("/subscribers", data={"name": "Ada"}).json["status"]

    outbox.rmdir()
    treadle_queue.drain()
    assert client.get(status).json == {"state": "retry"}

    outbox.mkdir()
    treadle_queue.advance(60)
    treadle_queue.drain()
    assert [letter.read_text() for letter in outbox.iterdir()] == ["<p>Hello Ada, and welcome to The Weekly.</p>"]
