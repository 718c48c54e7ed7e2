"""An operator's walks through the dashboard, in Chromium, against a running scheduler."""

import re
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from fastapi import FastAPI
from fastapi.responses import PlainTextResponse
from playwright.sync_api import expect, sync_playwright

from quartzite import Cron, Once, SqlStore
from quartzite.web import create_app
from tests.scheduler.support import PATIENCE, at, eventually
from tests.support.servers import require_program
from tests.web.support import on_both

ACME = ("daily-acme", "reports")
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]


@pytest.fixture(scope="module")
def browser(slow):
    # The whole browser takes twice the time, since it builds a window for each page.
    program = require_program("chromium-headless-shell", "chromium-headless-shell")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def page(browser, front, serve, shop):
    """A script's error, a breach of the content policy or a request elsewhere fails the test."""
    shop.start()
    outer, trouble = FastAPI(), []
    outer.mount("/admin", create_app(shop, authorize=lambda request: "ada"))
    serve(app=outer)
    page = browser.new_page(base_url=f"{front.url}/admin/quartz/")
    page.on("pageerror", trouble.append)
    page.on(
        "console",
        lambda line: re.search("status of (40[09]|50[23])", line.text) or trouble.append(line.text),
    )
    page.on(
        "request",
        lambda request: (
            request.url.startswith(f"{front.url}/admin/") or trouble.append(request.url)
        ),
    )
    yield page
    page.context.close()
    assert trouble == []


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_filter_then_pause_resume_and_unschedule_in_bulk(page, shop):
    page.goto("triggers")
    rows, bar = page.locator("tbody tr"), page.locator("#bulk")
    expect(rows).to_have_count(4)
    page.get_by_label("Name contains").fill("DAILY")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"/triggers\?name=DAILY$"))
    expect(rows).to_have_count(3)

    page.get_by_label("Select all on this page").check()
    page.get_by_label("Select reports.daily-initech").uncheck()
    button(bar, "Pause").click()
    expect(page.get_by_role("dialog")).to_contain_text("Pause 2 triggers?")
    page.keyboard.type("Stock-taking\n")
    expect(rows.filter(has_text="Stock-taking")).to_have_count(2)
    expect(bar).to_be_hidden()
    assert [
        (trigger.pause.reason, trigger.pause.by) for trigger in shop.triggers.list(state="paused")
    ] == [("Stock-taking", "ada")] * 2

    page.get_by_role("link", name="Paused").click()
    expect(page).to_have_url(re.compile(r"\?name=DAILY&state=paused$"))
    page.get_by_label("Select reports.daily-acme").check()
    button(bar, "Resume").click()
    expect(rows).to_have_count(1)
    page.get_by_label("Select reports.daily-globex").check()
    button(bar, "Unschedule").click()
    button(page.get_by_role("dialog"), "Unschedule").click()
    expect(page.get_by_text("Nothing matches")).to_be_visible()

    assert {trigger.key.name: trigger.state for trigger in shop.triggers.list(group="reports")} == {
        "daily-acme": "normal",
        "daily-initech": "normal",
    }


@on_both
def test_ticks_stay_on_their_rows_after_back_and_the_confirmation_names_them(page, shop):
    page.goto("triggers?group=reports")
    page.get_by_label("Select reports.daily-acme").check()
    page.get_by_label("Select reports.daily-globex").check()
    page.get_by_role("link", name="daily-initech").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("daily-initech")
    for name in ("a", "b"):
        shop.schedule("report", Cron("0 6 * * *"), name=name, group="reports")

    page.go_back()

    expect(page.locator("tbody tr")).to_have_count(5)
    button(page.locator("#bulk"), "Unschedule").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("listitem")).to_have_text(
        ["reports.daily-acme", "reports.daily-globex"]
    )
    button(dialog, "Unschedule").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    left = [trigger.key.name for trigger in shop.triggers.list(group="reports")]
    assert left == ["a", "b", "daily-initech"]


def test_filters_survive_a_tab_and_a_second_filter(page, shop):
    page.goto("triggers?job=report&job_group=QRTZ_SCHEDULED&search=all")
    page.get_by_role("link", name="Normal").click()
    page.get_by_label("Next fire before").fill("2027-03-03T00:00")
    button(page, "Filter").click()
    expect(page).to_have_url(re.compile("next_fire_before"))
    assert parse_qs(urlsplit(page.url).query).keys() == {
        *("job", "job_group", "search", "state", "next_fire_before")
    }

    page.get_by_label("Job", exact=True).fill("Clean_up")
    button(page, "Filter").click()
    expect(page.locator("tbody .first")).to_have_text(["clean_up"])
    page.set_viewport_size({"width": 360, "height": 700})
    exact = page.locator("tbody time").evaluate("time => getComputedStyle(time, '::after').content")
    assert exact == '"Tue 2027-03-02 03:00:00 UTC"'


@on_both
def test_a_double_click_resumes_one_trigger(page, shop):
    shop.triggers.pause([trigger.key for trigger in shop.triggers.list(group="reports")])
    page.goto("triggers?state=paused")
    rows, posts = page.locator("tbody tr"), []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))

    button(rows.first, "Resume").click()
    expect(rows).to_have_count(2)
    expect(page.locator(".settling")).to_have_count(0)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)

    page.reload()
    assert (len(posts), len(shop.triggers.list(state="paused"))) == (1, 2)


@on_both
def test_a_stale_editor_is_refused_and_a_resume_leads_to_the_other_pauses(page, shop):
    shop.triggers.update(ACME, description="Two\nlines")
    page.goto("triggers/reports/daily-acme")
    page.get_by_label("Edit schedule").click()
    page.get_by_label("End (UTC)").fill("2028-01-01T00:00")
    expect(button(page, "Save schedule")).to_be_enabled()
    shop.triggers.reschedule(ACME, Cron("0 9 * * *"))
    page.get_by_label("Edit details").click()
    page.get_by_label("Priority").fill("9")
    button(page, "Save details").click()
    expect(page.locator("#toast")).to_have_text("Saved daily-acme.")

    button(page, "Save schedule").click()
    expect(page.get_by_role("alert")).to_contain_text("The schedule changed while you were editing")
    button(page, "Cancel").click()
    expect(page.locator("#timing dl")).to_contain_text("Every day at 09:00")
    saved = shop.triggers.get(ACME)
    assert (saved.priority, saved.description, saved.end) == (9, "Two\nlines", None)

    shop.triggers.pause(ACME, "broken", by="bob")
    shop.pause_all("deploy")
    page.goto("jobs")
    button(page, "Resume all").click()
    button(page.get_by_role("dialog"), "Resume all").click()
    expect(page.locator("tbody tr")).to_contain_text(["“broken” by bob"])
    expect(page.locator("#toast")).to_contain_text("Still paused: reports.daily-acme")


@on_both
def test_two_operators_pauses_outlast_each_other(page, site, shop):
    shop.triggers.pause_group("reports", "deploy", by="bob")
    page.goto("triggers/reports/daily-acme")
    button(page, "Pause too").click()
    page.keyboard.type("broken\n")
    expect(page.locator("#toast")).to_have_text("Paused reports.daily-acme.")
    shop.triggers.resume_group("reports", keep_others=True)
    page.goto("triggers?state=paused")
    expect(page.locator("tbody tr")).to_contain_text(["“broken” by ada"])

    site.clock.jump(1)
    shop.triggers.pause(ACME, "audit", by="bob")
    page.get_by_label("Select reports.daily-acme").check()
    button(page.locator("#bulk"), "Resume").click()

    expect(page.locator("#toast")).to_contain_text('("broken; audit" by ada, bob) after this page')
    assert shop.triggers.get(ACME).state == "paused"


def test_edit_in_place(page, shop):
    shop.triggers.update(ACME, data={"password": "s3cret", "limit": 1})
    page.goto("triggers/reports/daily-acme")
    page.get_by_label("Edit details").click()
    shop.triggers.update(ACME, description="A colleague's edit")
    page.get_by_label("Priority").fill("9")
    page.get_by_label("Calendar").select_option("weekends")
    page.get_by_label("Job data").fill('{"password": "***", "limit": 2}')
    page.get_by_label("Retries").fill("often")
    button(page, "Save details").click()
    expect(page.get_by_role("alert")).to_contain_text("'often' is not a retry policy")
    page.get_by_label("Retries").fill("fixed;3;00:05:00")
    button(page, "Save details").click()
    expect(page.locator("#details dl")).to_contain_text("Retry 3 times, after 5 minutes")

    page.get_by_label("Edit schedule").click()
    page.get_by_label("Expression", exact=True).fill("0 25 * * *")
    expect(page.locator("#timing .preview")).to_contain_text("hour")
    expect(button(page, "Save schedule")).to_be_disabled()
    page.get_by_label("Expression", exact=True).fill("30 7 * * *")
    page.get_by_label("Time zone").fill("europe/berlin")
    expect(page.locator("#timing li").first).to_have_text("Tue 2027-03-02 07:30:00 CET")
    button(page, "Save schedule").click()
    expect(page.locator("#timing dl")).to_contain_text("Every day at 07:30 (Europe/Berlin)")

    saved = shop.triggers.get(ACME)
    assert (saved.priority, saved.calendar, saved.description) == (
        9,
        "weekends",
        "A colleague's edit",
    )
    assert saved.data == {"password": "s3cret", "limit": 2}
    assert saved.schedule == Cron("30 7 * * *", "Europe/Berlin")


def test_backfill_previews_its_slots_and_a_run_can_be_repeated(page, site, shop):
    page.goto("triggers/reports/daily-acme")
    button(page, "Backfill").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("From").fill("2027-02-25T00:00")
    dialog.get_by_label("Until").fill("2027-02-27T00:00")
    expect(dialog.get_by_role("listitem")).to_have_text(
        ["Thu 2027-02-25 06:00:00 UTC", "Fri 2027-02-26 06:00:00 UTC"]
    )
    assert shop.calls == []
    button(dialog, "Queue these runs").click()
    expect(page.locator("#toast")).to_have_text("Queued 2 runs. See result")
    site.clock.advance()
    expect(page.locator("#started")).to_contain_text("2 succeeded")
    assert sorted((tenant, slot.day) for tenant, slot in shop.calls) == [("acme", 25), ("acme", 26)]

    page.get_by_role("link", name="History").click()
    page.get_by_role("link", name="report").first.click()
    expect(page.locator("main")).to_contain_text('"rows": 3')
    button(page, "Run again").click()
    page.get_by_label("Arguments").fill('{"tenant": "again"}')
    expect(dialog).to_contain_text("does the work twice")
    page.get_by_label("Run it all the same").check()
    button(dialog, "Run").click()
    page.locator("#toast").get_by_role("link", name="See result").click()
    site.clock.advance()
    expect(page.locator("main")).to_contain_text("for again")
    assert shop.calls[2:] == [("again", None)]


def test_progress_is_live_and_a_firing_can_be_interrupted(page, shop):
    page.goto("executing")
    expect(page.get_by_text("Nothing is running")).to_be_visible()
    shop.jobs.run_now("export")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "25")
    button(page, "Interrupt").focus()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.what .name'))")
    shop.gate.open()
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "80")
    expect(page.locator("main")).to_contain_text("80% nearly there")

    assert page.evaluate("getSelection().toString()") == "export"
    expect(button(page, "Interrupt")).to_be_focused()
    page.keyboard.press("Enter")
    button(page.get_by_role("dialog"), "Interrupt").click()
    expect(page.get_by_text("Nothing is running")).to_be_visible()
    assert [run.result for run in shop.history.runs()] == ["cancelled"]


def test_live_keeps_what_comes_on_hold_and_says_when_the_server_is_down(page, front, shop):
    page.clock.install()
    with page.expect_response("**/events"):
        page.goto("live")
    button(page, "Hold").click()
    shop.jobs.run_now("report")
    expect(page.get_by_role("button", name="Show")).to_be_visible()
    expect(page.locator(".feed li")).to_have_count(0)
    page.get_by_role("button", name="Show").click()
    expect(page.locator(".feed li").first).to_contain_text(re.compile(r"Succeeded\s*report"))

    app, front.app = front.app, PlainTextResponse("Bad gateway", 502)
    page.clock.fast_forward(11_000)
    expect(page.get_by_text("Not connected.")).to_be_visible()
    expect(page.locator(".feed li").first).to_contain_text("events may be missing")
    front.app = app
    expect(page.get_by_text("Not connected.")).to_be_hidden()


def test_live_opens_its_next_stream_in_time_and_shows_each_event_once(page, front, shop):
    app, streams = front.app, []

    async def watched(scope, receive, send):
        """A stream ends, as at its time limit, with the first line after it is told to."""
        stream = SimpleNamespace(sent=b"", ending=False, ended=False)
        streams.extend([stream] * scope["path"].endswith("/events"))

        async def pass_on(message):
            if not stream.ended:
                stream.ended = stream.ending
                await send(message | {"more_body": False} if stream.ended else message)
                stream.sent += message.get("body", b"")

        await app(scope, receive, pass_on)

    front.app = watched
    page.clock.set_fixed_time(at())
    with page.expect_response("**/events"):
        page.goto("live")

    with page.expect_response("**/events"):
        page.clock.set_fixed_time(at(seconds=51))
    shop.jobs.run_now("report")
    eventually(lambda: all(b"Succeeded" in stream.sent for stream in streams))
    streams[0].ending = True
    eventually(lambda: streams[0].ended)
    shop.jobs.run_now("fail", {"message": "x"})

    results = page.locator(".feed .badge:not(.started)")
    expect(results).to_have_text(["Failed", "Succeeded"])


def test_a_page_outlives_an_outage_and_says_when_it_is_kept_waiting(
    page, front, site, shop, tmp_path
):
    shop.jobs.run_now("fail", {"message": "x"})
    site.clock.advance()
    app, front.app = front.app, FastAPI()
    with closing(SqlStore(f"sqlite:///{tmp_path}/absent.db")) as absent:
        front.app.mount("/admin", create_app(absent, anonymous=True))
        page.clock.install()
        page.goto("failures")
        expect(page.get_by_role("heading", level=1)).to_have_text("The database does not answer")
    front.app = app
    page.clock.fast_forward(5000)

    button(page, "Retry all 1").click()
    expect(page.get_by_role("dialog")).to_contain_text("1 of fail: ValueError: x")
    button(page.get_by_role("dialog"), "Cancel").click()

    unanswered = []
    page.route("**/failures", lambda route: unanswered.append(route))
    with page.expect_request("**/failures"):
        button(page, "Refresh").click()
    page.clock.fast_forward(11_000)
    expect(page.locator("#stale")).to_contain_text("slow to answer")
    unanswered[0].continue_()
    expect(page.locator("#stale")).to_be_hidden()


@on_both
def test_failures_are_retried_by_selection_and_all_that_match_in_steps(page, site, shop):
    @shop.job
    def mail(invoice: int):
        if down:
            raise ConnectionError(f"no route for {invoice}")
        shop.calls.append(invoice)

    down, dialog, steps = True, page.get_by_role("dialog"), []
    mail.enqueue_many({"invoice": number} for number in range(6))
    shop.jobs.run_now("fail", {"message": "other"})
    site.clock.advance()
    down = False
    page.goto("failures")

    page.get_by_label('Select mail {"invoice": 4}').check()
    button(page.locator("#bulk"), "Retry").click()
    expect(dialog.get_by_role("listitem")).to_have_text(['mail {"invoice": 4}'])
    button(dialog, "Retry").click()
    expect(page.locator("#started")).to_contain_text("Succeeded")

    page.evaluate("document.querySelector('#change-all').dataset.batch = 2")
    page.on("request", lambda request: request.url.endswith("/step") and steps.append(request))
    button(page.locator("#groups tr", has_text="mail"), "Retry").click()
    expect(dialog).to_contain_text("5 of mail: ConnectionError")
    down = True
    mail.enqueue(99)
    site.clock.advance()
    down = False
    button(dialog, "Retry").dblclick()
    expect(page.locator("#toast")).to_have_text("Retried 5 failures. See result")
    expect(page.locator("#toast a")).to_have_attribute(
        "href", re.compile("history.job=mail.*since")
    )
    site.clock.advance()

    assert (sorted(shop.calls), len(steps)) == ([0, 1, 2, 3, 4, 5], 3)
    button(page, "Discard all").click()
    expect(dialog).to_contain_text("Discard 2 failures?")
    button(dialog, "Discard").click()
    expect(page.get_by_text("No failures are kept")).to_be_visible()


def test_a_phone_needs_no_sideways_scrolling_and_the_theme_is_remembered(page, site, shop):
    long = shop.schedule("fail", Once(), name="x" * 150, arguments={"message": "y" * 900})
    shop.schedule("report", Cron("0 0 * * *"), name="z" * 150, paused="w" * 250, start=at())
    site.clock.advance()
    [run] = shop.history.runs(trigger=long)
    page.set_viewport_size({"width": 360, "height": 700})

    for path in [
        "",
        "failures",
        f"failures/{run.id}",
        "queues",
        "jobs",
        "triggers",
        f"triggers/DEFAULT/{'z' * 150}",
        f"history/{run.id}",
    ]:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path

    page.get_by_label("Switch between light and dark").click()
    page.goto("history")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 17, 22)")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
