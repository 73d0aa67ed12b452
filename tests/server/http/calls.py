"""Requests that are expected to succeed, and the check of one that is not."""

from tests.support.waiting import until

LATER = {"delay": 3600}


def answer(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refusal(response, status):
    """Its words."""
    body = answer(response, status)
    assert body.keys() == {"detail"} and isinstance(body["detail"], str)
    return body["detail"]


def post(client, job_type="echo", payload=None, **fields):
    return client.post("/api/jobs", json={"job_type": job_type, "payload": payload, **fields})


def submit(client, *arguments, **fields):
    """The new job's id."""
    return answer(post(client, *arguments, **fields), 201)["id"]


def show(client, job):
    return answer(client.get(f"/api/jobs/{job}"))


def final(client, job):
    return answer(client.get(f"/api/jobs/{job}", params={"wait": 25}))


def running(client, path):
    """The id of a job that runs until the path exists."""
    job = submit(client, "gate", str(path))
    until(lambda: show(client, job)["status"] == "running")
    return job


def dead(client, path="missing"):
    job = submit(client, "needs_file", str(path), max_retries=0)
    assert final(client, job)["status"] == "dead"
    return job


def ids(response):
    return [job["id"] for job in answer(response)["jobs"]]
