from tests.support.waiting import PATIENCE, until


def insert_statements(store, connection, jobs):
    """Insert on a psycopg connection, and leave its transaction open."""
    statements, rows = store.insert_statements(jobs), None
    try:
        while True:
            rows = connection.execute(*statements.send(rows)).fetchall()
    except StopIteration as stop:
        return stop.value


def await_topic(listener, topic):
    until(lambda: topic in listener.wait(PATIENCE), topic)


def await_silence(listener):
    until(lambda: not listener.wait(0.05), "silence")


def problems(store):
    return [finding for finding in store.diagnose() if finding.level != "ok" and "fsync" not in finding.text]
