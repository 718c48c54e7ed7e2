"""What a form must keep of the trigger that it changes or runs."""

import json
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

from quartzite import Cron, Every, Once, StoreError, WeeklyCalendar
from quartzite.store.admin import cancelling, finding, pauses
from quartzite.web.pages.fields import editable
from tests.scheduler.support import at
from tests.web.support import open_shop
from tests.web.test_pages import SAME_SITE, do

KEY = ("mine", "DEFAULT")


def test_a_description_shows_no_password_and_keeps_it_through_an_edit(http, shop):
    text = "Reads x://app:s3cret@db"
    shop.schedule("report", Cron("0 6 * * *"), name="mine", description=text)
    shop.calendars.add("days", WeeklyCalendar(description=text))

    for path in ("triggers/DEFAULT/mine", "calendars", "calendars/days"):
        page = http.get(f"/quartz/{path}").text
        assert ("app:***@db" in page, "s3cret" in page) == (True, False)
    assert do(http, "edit", KEY, description="Reads x://app:***@db") == "Nothing was changed."
    assert "Type the value" in do(http, "edit", KEY, description="Reads x://app:***@other")
    assert shop.triggers.get("mine").description == text


def test_a_tenants_jobs_are_cancelled_only_from_a_list_that_shows_them_all(http, shop):
    shop.schedule("report", Once(), execution_group="Acme")
    field = '<input type="hidden" name="execution_group" value="Acme">'
    for more, offered in (("name=", True), ("name=a", False), ("state=paused", False)):
        assert (field in http.get(f"/quartz/triggers?execution_group=acme&{more}").text) == offered
    form, words = {"execution_group": "Acme"}, "1 job of the execution group 'Acme'"

    assert http.post("/quartz/preview/cancel", data=form, headers=SAME_SITE).json()["ready"]
    assert "Say which" in do(http, "cancel")
    assert do(http, "cancel", **form) == f"Cancelled {words}."
    assert [each.action for each in shop.actions.list()] == ["cancel 1 job"]


def test_a_cancellation_that_stops_half_way_is_logged(http, shop, monkeypatch):
    def second_fails(tx, keys, which):
        if keys == [first.key]:
            raise StoreError("The database is gone.")
        return cancel_found(tx, keys, which)

    first, _ = (shop.schedule("report", Once(), start=at(days=n), queue="q") for n in (1, 2))
    cancel_found = cancelling.cancel_found
    monkeypatch.setattr(finding, "BATCH", 1)
    monkeypatch.setattr(cancelling, "cancel_found", second_fails)

    assert "unreachable" in do(http, "cancel", queue="q")
    assert [each.key for each in shop.triggers.list(queue="q")] == [first.key]
    [entry] = shop.actions.list()
    assert (entry.target, "partly done" in entry.details) == ("the queue 'q'", True)


def test_a_jobs_pause_that_stops_half_way_is_logged(http, shop, monkeypatch):
    monkeypatch.setattr(pauses, "pause_found", Mock(side_effect=StoreError("It is gone.")))
    job = shop.jobs.get("report").key

    assert "unreachable" in do(http, "jobs", job, verb="pause")
    [entry] = shop.actions.list()
    assert (entry.target, "partly done" in entry.details) == (str(job), True)


def test_a_flag_and_a_duration_are_edited_and_an_idle_zone_is_refused(http, shop):
    shop.schedule("report", Every("1h"), name="mine")

    do(http, "edit", KEY, fixed_delay="yes", misfire_threshold="90s")

    fields = editable(shop.triggers.get("mine"))
    assert (fields["fixed_delay"], fields["misfire_threshold"]) == ("yes", "1 minute 30 seconds")
    assert "has no “Time zone”" in do(http, "reschedule", KEY, **fields | {"timezone": "Japan"})


def test_an_empty_zone_is_the_schedulers_in_the_preview_and_for_a_pasted_start(serve, site):
    shop = open_shop(site, timezone="Asia/Tokyo")
    http = serve(shop, authorize=lambda request: "ada")
    shop.schedule("report", Every("1h"), name="mine")
    pasted = {"kind": "recurrence", "expression": "DTSTART:20280101T090000 RRULE:FREQ=DAILY"}
    fields = editable(shop.triggers.get("mine")) | pasted | {"timezone": ""}
    form = fields | {"key": json.dumps(KEY)}

    preview = http.post("/quartz/preview/schedule", data=form, headers=SAME_SITE).json()

    assert preview["message"] == "Every day (Asia/Tokyo)"
    assert "Rescheduled" in do(http, "reschedule", KEY, **fields)
    assert shop.triggers.get("mine").next_fire_time == datetime(2028, 1, 1, tzinfo=UTC)


def test_a_boolean_is_no_duration_in_the_api(http):
    trigger = {"job": {"name": "report"}, "schedule": {"type": "Every", "interval": 90}}
    path = "/quartz-api/schedulers/quartzite/triggers/schedule"
    answers = [http.post(path, json=trigger | {"misfireThreshold": each}) for each in (True, 2)]
    assert [answer.status_code for answer in answers] == [400, 200]


def test_a_new_end_keeps_an_intervals_beat_and_count(http, site, shop):
    shop.schedule("report", Every("1h", 4), name="mine", start=at(seconds=0.25))
    site.clock.advance("90m")
    fields = editable(shop.triggers.get("mine")) | {"end": at(days=9).isoformat()}

    assert "Rescheduled" in do(http, "reschedule", KEY, **fields)

    assert shop.triggers.get("mine").end == at(days=9)
    assert shop.triggers.upcoming("mine", 9) == [at(hours=n, seconds=0.25) for n in range(5)]
    site.clock.advance(timedelta(hours=5))
    fields = editable(shop.triggers.get("mine"))
    before = shop.triggers.get("mine")
    assert "Rescheduled" in do(http, "reschedule", KEY, **fields)
    assert shop.triggers.get("mine") == before


def test_a_trigger_run_by_hand_or_again_keeps_its_data_and_its_limits(http, site, shop):
    options = {"data": {"region": "eu"}, "execution_group": "heavy", "priority": 9}
    shop.schedule("report", Every("1h"), name="mine", arguments={"tenant": "x"}, **options)
    shop.start()
    site.clock.advance("1s")
    shop.standby()
    [run] = shop.history.runs(trigger="mine")

    do(http, "run-trigger", KEY)
    do(http, "run-again", run.id, arguments='{"tenant": "x"}', force="yes")
    do(http, "run-again", run.id, arguments='{"tenant": "y"}', force="yes")

    queued = shop.triggers.list(name="MT_")
    assert sorted(
        (
            trigger.arguments["tenant"],
            trigger.data["region"],
            trigger.execution_group,
            trigger.priority,
        )
        for trigger in queued
    ) == [("x", "eu", "heavy", 9), ("x", "eu", "heavy", 9), ("y", "eu", "heavy", 9)]


def test_an_execution_group_with_braces_is_edited_as_a_template(http, shop):
    shop.schedule("report", Every("1h"), name="mine", execution_group="{{tenant}}")
    shown = editable(shop.triggers.get("mine"))["execution_group"]

    do(http, "edit", KEY, execution_group=f"{shown}:{{tenant}}")

    assert shop.triggers.get("mine").execution_group == "{tenant}:all"


def test_a_trigger_that_no_node_can_run_shows_the_reason(http, site):
    site.node().job(lambda branch: None, name="build").using(key="mine").enqueue("main")
    with site.node() as old:
        old.job(lambda: None, name="build")
        site.clock.advance()
    for path in ("triggers/DEFAULT/mine", "triggers"):
        page = http.get(f"/quartz/{path}").text
        assert ("unclaimed" in page, "takes no argument" in page) == (True, True)
