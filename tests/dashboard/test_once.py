"""A press does what was confirmed, and does it once: after a lost answer, on a double click, or beside other admins."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.site import reach
from tests.support.waiting import until
from treadle import State
from treadle._client.connection import store_of

pytestmark = pytest.mark.slow

NO_ANSWER = "The server does not answer"


def click_twice(tab, button, between):
    """A double click that is slower than the server."""
    button.hover()
    tab.page.mouse.down()
    tab.page.mouse.up()
    between()
    tab.page.mouse.down(click_count=2)
    tab.page.mouse.up(click_count=2)


def posts_of(tab):
    posts = []
    tab.page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    return posts


@pytest.fixture
def form(tab, own):
    tab.go("submit?task=shop.build_report")
    tab.field("region").select_option(label="eu")
    tab.field("Tenant").fill(own)
    return tab


@pytest.fixture
def run_now(site, tab, own):
    site.admin.schedule(own, site.task("build_report", tenant=own).prepare(region="eu"), cron="@yearly")
    tab.go("schedules")
    return tab.button(f"Run now: {own}")


def test_submit_after_a_lost_answer(site, form, own):
    form.lose_next_answer("jobs")
    form.button("Submit job").click()
    form.shows(NO_ANSWER)
    form.button("Submit job").click()

    expect(form.region("Details")).to_be_visible()
    assert len(site.admin.jobs(tenant=own)) == 1

    form.page.go_back()
    form.field("region").select_option(label="eu")
    form.field("Tenant").fill(own)
    form.button("Submit job").click()
    expect(form.region("Details")).to_be_visible()
    assert len(site.admin.jobs(tenant=own)) == 2


def test_submit_twice_before_the_page_is_redrawn(site, form, own):
    form.button("Submit job").evaluate("button => { button.click(); button.click() }")

    expect(form.region("Details")).to_be_visible()
    assert len(site.admin.jobs(tenant=own)) == 1


def test_run_now_after_a_lost_answer(site, tab, run_now, own):
    tab.lose_next_answer("schedules/run")
    run_now.click()
    tab.shows(NO_ANSWER)
    tab.go("jobs")
    tab.go("schedules")
    run_now.click()
    expect(tab.link("See the job")).to_have_count(1)
    assert len(site.admin.jobs(tenant=own)) == 1

    run_now.click()
    until(lambda: tab.page.title() and len(site.admin.jobs(tenant=own)) == 2, "a later press to make its own job")


def test_run_now_on_a_double_click(tab, run_now):
    posts = posts_of(tab)

    click_twice(tab, run_now, expect(tab.link("See the job")).to_be_visible)

    tab.go("jobs")
    assert len(posts) == 1


@pytest.mark.parametrize("how", ["double click", "lost answer"])
def test_resume_does_not_pause_again(site, tab, own, how):
    site.task("build_report", queue=own, delay=3600).enqueue(region="eu")
    site.admin.pause(own)
    tab.go("queues")
    row, posts = tab.rows("Queues", own), posts_of(tab)
    resumed = expect(row.get_by_text("paused", exact=True)).to_be_hidden

    if how == "double click":
        click_twice(tab, row.get_by_role("button"), resumed)
    else:
        tab.lose_next_answer("queues/resume")
        row.get_by_role("button").click()
        resumed()
        row.get_by_role("button").click()

    tab.go("jobs")
    assert {url.rpartition("/")[2] for url in posts} == {"resume"}
    assert not site.admin.stats().queues[own].paused


@pytest.mark.parametrize(("page", "state"), [("job", "dead"), ("job", "retry"), ("list", "dead"), ("failures", "dead")])
def test_retry_after_a_lost_answer(site, tab, own, page, state):
    site.admin.delete(state=["dead", "retry"])
    job = site.task("charge_card", tenant=own, retries=0 if state == "dead" else 5).enqueue(order_id=1, cents=100)
    reach(state, job)
    tab.go({"job": f"jobs/{job.id}", "list": f"jobs?tenant={own}&state=dead", "failures": "failures"}[page])
    tab.button("Retry all" if page == "list" else "Retry").click()

    tab.lose_next_answer("jobs/retry")
    tab.button("Retry 1 job").click()
    until(lambda: tab.page.title() and len((info := job.info()).attempts) == 2 and info.state == state)
    expect(tab.dialog.get_by_role("alert")).to_contain_text(NO_ANSWER)
    tab.confirm("Retry 1 job")

    tab.shows("Retried 0 of 1 job.", "may have gone through")
    assert (job.info().state, len(job.info().attempts)) == (state, 2)


def test_delete_all_leaves_jobs_that_came_after_the_count(site, tab, own):
    later = site.task("build_report", tenant=own, delay=3600)
    later.enqueue(region="eu")
    tab.go(f"jobs?tenant={own}")
    tab.button("Delete all").click()
    expect(tab.button("Delete 1 job")).to_be_enabled()

    new = later.enqueue(region="us")
    tab.confirm("Delete 1 job")

    assert [job.id for job in site.admin.jobs(tenant=own)] == [new.id]


@pytest.mark.parametrize("verb", ["Cancel", "Delete"])
def test_the_confirmation_counts_dependents(site, tab, own, verb):
    report = site.task("build_report", tenant=f"{own}{verb}")
    root = report.using(delay=3600).enqueue(region="eu")
    middle = site.app.enqueue_many(report.using(after=root).prepare(region="eu") for _ in range(29))
    last = report.using(after=middle).enqueue(region="eu")
    tab.tolerate("404")
    tab.go(f"jobs/{root.id}")

    tab.button(verb).click()

    expect(tab.dialog).to_contain_text("This also cancels 30 dependent jobs")
    tab.confirm(f"{verb} 1 job")
    reach("cancelled", *middle, last)


def test_retry_all_mends_a_cancelled_graph_and_says_why_a_job_stays_cancelled(site, tab, own):
    report = site.task("build_report", tenant=own, queue=own)
    site.admin.pause(own)
    root, gone = (report.enqueue(region="eu") for _ in range(2))
    mended = site.app.enqueue_many(report.using(after=root).prepare(region="eu") for _ in range(60))
    lost = report.using(after=gone).enqueue(region="eu")
    site.admin.cancel(tenant=own)
    store_of(site.app._client).delete([gone.id], frozenset(State))
    tab.go(f"jobs?tenant={own}")

    tab.button("Retry all").click()
    tab.confirm("Retry 62 jobs")

    tab.shows("Retried 61 of 62 jobs.", f"Job {lost.id} stays cancelled")
    reach("blocked", *mended)


def test_saving_a_tenant_sends_only_what_was_changed(site, tab, own):
    def settings():
        [tenant] = [each for each in site.admin.tenants() if each.name == own]
        return tenant.weight, tenant.max_concurrent, tenant.max_pending

    site.admin.set_tenant(own, weight=2, max_concurrent=5, max_pending=100)
    tab.go("tenants")
    tab.button(f"Edit {own}").click()
    tab.field("Weight").fill("3")
    tab.field("Most running at once").fill("6")
    tab.page.route("**/tenants", lambda route: route.fallback() if route.request.method == "POST" else None)
    site.admin.set_tenant(own, max_pending=7)

    tab.lose_next_answer("tenants")
    tab.button("Save").click()
    expect(tab.dialog.get_by_role("alert")).to_contain_text(NO_ANSWER)
    assert settings() == (3, 6, 7)

    tab.field("Weight").fill("2")  # It is what the dialog first showed, but no longer what is stored.
    tab.confirm("Save")
    assert settings() == (2, 6, 7)
