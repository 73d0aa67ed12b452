import asyncio
import re

import pytest
from django.contrib.auth.models import User
from django.test import AsyncClient, Client, modify_settings
from django.urls import reverse
from shop import tasks

from treadle.contrib.django import app


def signed_in(name, kind=Client, **traits):
    client = kind(enforce_csrf_checks=True)
    client.force_login(User.objects.get_or_create(username=name, **traits)[0])
    return client


@pytest.fixture
def staff():
    return signed_in("staff", is_staff=True)


@pytest.fixture
def waiting():
    return app.job(tasks.add.using(delay=3600).enqueue(1).id)


def cancel(client, job, **headers):
    return client.post("/ops/jobs/api/admin/jobs/cancel", {"ids": [job.id]}, "application/json", headers=headers)


@modify_settings(MIDDLEWARE={"append": "django.contrib.auth.middleware.LoginRequiredMiddleware"})
def test_only_staff_get_in(waiting):
    assert Client().get("/ops/jobs/").url == "/accounts/login/?next=/ops/jobs/"
    former = signed_in("former", is_staff=True, is_active=False)
    for client, status in (Client(), 302), (former, 302), (signed_in("customer"), 403):
        assert [client.get(f"/ops/jobs/{page}").status_code for page in ("", "metrics")] == [status, status]
        assert client.get("/ops/jobs/api/admin/jobs").status_code == 403
        assert cancel(client, waiting).status_code == 403
    assert waiting.info().state == "scheduled"


def test_the_page_and_its_files_are_served(staff):
    page = staff.get(reverse("treadle:dashboard"))
    script = staff.get("/ops/jobs/" + re.search(r'src="\./(assets/[^"]+)"', page.text)[1])
    assert "frame-ancestors 'none'" in page["Content-Security-Policy"]
    assert (script.status_code, len(script.content)) == (200, int(script["Content-Length"]))
    assert staff.get("/ops/jobs").url == "/ops/jobs/"


def test_staff_change_jobs_but_not_from_another_site(staff, waiting):
    assert cancel(staff, waiting, origin="https://other.example").status_code == 403
    assert waiting.info().state == "scheduled"
    assert cancel(staff, waiting, origin="http://testserver").status_code == 200
    assert waiting.info().state == "cancelled"


def test_the_stream_does_not_keep_a_web_worker(staff):
    events = re.findall(r"event: (\w+)", staff.get("/ops/jobs/api/admin/events").text)
    assert events == ["overview", "again"]


def test_it_works_under_asgi(waiting):
    client = signed_in("staff", AsyncClient, is_staff=True)
    assert waiting.id in asyncio.run(client.get("/ops/jobs/api/admin/jobs?state=scheduled")).text
