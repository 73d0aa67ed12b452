"""What is typed into the form is what the task gets."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.waiting import until

pytestmark = pytest.mark.slow

LONG = "12345678901234567890.123456789"
TO = {"street": "1 Quay", "floor": 0}


@pytest.fixture
def form(tab, own):
    tab.go("submit?task=shop.book_delivery")
    tab.field("Tenant").fill(own)
    return tab


@pytest.fixture
def submitted(site, tab, own):
    def submitted():
        tab.button("Submit job").click()
        expect(tab.region("Details")).to_be_visible()
        [job] = site.admin.jobs(tenant=own)
        return job

    return submitted


def test_the_mouse_wheel_changes_no_number(site, tab, own):
    def scroll_over(field):
        field.fill("1234")
        field.hover()
        for _ in range(3):
            tab.page.mouse.wheel(0, 100)
        tab.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        expect(field).to_have_value("1234")

    tab.go("submit?task=shop.send_receipt")
    scroll_over(tab.field("order_id"))
    scroll_over(tab.field("Delay"))
    site.admin.set_tenant(own, weight=2)
    tab.go("tenants")
    tab.button(f"Edit {own}").click()
    scroll_over(tab.field("Weight"))


def test_numbers_keep_their_digits_through_both_editors(form, submitted):
    form.field("fee").fill(LONG)
    form.button("JSON").click()
    text = form.field("Arguments as JSON")
    expect(text).to_have_value(re.compile(re.escape(LONG)))
    text.fill(f'{{"to": {{"street": "1 Quay", "floor": {10**30 + 1}}}, "fee": {LONG}0, "kilos": 2.0}}')

    assert submitted().args == {"to": TO | {"floor": 10**30 + 1}, "fee": f"{LONG}0", "kilos": 2.0}
    expect(form.region("Arguments")).to_contain_text(re.compile(rf'{10**30 + 1}.*"kilos": 2\.0', re.DOTALL))


def test_a_dataclass_none_and_two_lines_can_be_said(form, submitted):
    expect(form.field("stops")).to_have_accessible_description(re.compile("street.*floor"))
    form.field("to.street").fill("1 Quay")
    form.field("to.street").press("Enter")
    form.page.keyboard.type(" Cork ")
    form.field("to.floor").fill(" +09 ")
    form.button("note: None").click()

    assert submitted().args == {"to": {"street": "1 Quay\n Cork ", "floor": 9}, "note": None}


def test_empty_text_can_be_said(form, submitted):
    form.button("to.street: Empty").click()
    form.button("note: Empty").click()

    assert submitted().args == {"to": TO | {"street": ""}, "note": ""}


def test_edits_to_the_json_survive_the_form(form, submitted):
    given = {"to": {"street": "a\r\nb", "floor": 2}, "fee": "1.10", "at": None, "note": "", "stops": [TO]}
    text = form.field("Arguments as JSON")
    form.button("JSON").click()
    for unreadable in '{"note": ', '{"note": "a", "note": "b"}':
        text.fill(unreadable)
        form.button("Form").click()
        expect(text).to_have_value(unreadable)

    text.fill(json.dumps(given))
    form.button("Form").click()
    expect(form.field("to.floor")).to_have_value("2")

    assert submitted().args == given


def test_a_misspelt_key_and_a_bare_date_are_refused(site, form, own):
    form.tolerate("422")
    form.button("JSON").click()
    form.field("Arguments as JSON").fill('{"to": {"street": "1 Quay", "flor": 2}}')
    form.button("Form").click()
    form.button("Submit job").click()
    expect(form.main.get_by_role("alert")).to_contain_text("Did you mean 'floor'?")

    form.field("to.flor").clear()
    form.field("at").fill("20270301")
    form.button("Submit job").click()
    expect(form.main.get_by_role("alert")).to_contain_text("'at' is a bare number")
    assert not site.admin.jobs(tenant=own)


def test_text_that_is_no_plain_number_is_refused(site, tab, own):
    tab.tolerate("422")
    tab.go("submit?task=shop.build_report")
    tab.field("region").select_option(label="eu")
    tab.field("Tenant").fill(own)
    tab.field("Priority").fill("Infinity")
    tab.button("Submit job").click()
    expect(tab.main.get_by_role("alert")).to_contain_text("priority")

    for label in ("days", "Delay"):
        tab.field(label).fill("1,500")
        until(lambda label=label: "number" in tab.field(label).evaluate("field => field.validationMessage"))
    assert not site.admin.jobs(tenant=own)


def test_a_submitted_job_replaces_the_one_with_its_key(site, tab, own):
    first = site.task("close_order", replace_key=own, delay=3600).enqueue(order_id=1)
    site.task("close_order", delay=3600).enqueue(order_id=1)
    tab.go("submit?task=shop.close_order")
    for label, text in {"order_id": "2", "Delay": "3600", "Replace key": own, "Max delay": "7200"}.items():
        tab.field(label).fill(text)
    tab.button("Submit job").click()

    tab.region("Details").get_by_role("link", name=own).click()
    expect(tab.rows("Jobs")).to_have_count(1)
    assert first.info().args == {"order_id": 2}
