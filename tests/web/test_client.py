"""The client and the API together, through a real server."""

import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import pytest
from fastapi import FastAPI
from hypothesis import example, given, settings
from hypothesis import strategies as st

from quartzite import (
    AnnualCalendar,
    Calendar,
    CalendarInterval,
    ConfigurationError,
    ConflictError,
    Cron,
    CronCalendar,
    DailyCalendar,
    DailyInterval,
    Every,
    GroupLimit,
    HolidayCalendar,
    Key,
    MonthlyCalendar,
    NotFoundError,
    Once,
    Pause,
    Recurrence,
    Retry,
    WeeklyCalendar,
)
from quartzite.client import ApiError
from quartzite.client.transport import Transport
from quartzite.web import create_app
from quartzite.wire.routes import ROUTES
from tests.scheduler.support import at, eventually
from tests.web.support import open_shop

ACME, GLOBEX = Key("daily-acme", "reports"), Key("daily-globex", "reports")


def test_a_printed_key_finds_its_trigger(site, shop, client):
    assert client.triggers.get(str(ACME)).key == ACME
    assert client.triggers.pause([str(ACME), str(GLOBEX)]) == 2
    once = shop.schedule("report", Once(), name="a.b", group="c").key
    with shop:
        site.clock.advance()

    assert [run.trigger for run in client.history.runs(trigger=str(once))] == [once]


def test_every_route_does_what_its_name_says(site, shop, client, monkeypatch):
    called, request = set(), Transport._request
    monkeypatch.setattr(Transport, "_request", lambda *a: called.add(a[1]) or request(*a))

    for part in (the_node, jobs, triggers, calendars, history, firings, pauses, everything):
        part(site, shop, client)

    assert called == ROUTES.keys()


def the_node(site, shop, client):
    assert client.cluster_health().status == "unhealthy"
    client.start()
    client.standby()
    assert (client.info().status, client.info().node_id) == ("standby", "till")
    client.start()
    assert client.schedulers() == [shop.info()]
    assert [node.id for node in client.nodes.list(name="IL")] == ["till"]
    assert client.context()["prefix"] == "qrtz_"
    client.set_limits({"a:*": 2, "b": GroupLimit(1, "cluster")})
    assert client.limits == shop.limits == {"a:*": GroupLimit(2), "b": GroupLimit(1, "cluster")}
    client.set_limits({})
    assert shop.limits == {}


def jobs(site, shop, client):
    jobs = client.jobs
    copies = [jobs.add("report", name, group="copies", data={"n": 1}) for name in "abcd"]
    assert jobs.list(group="copies", take=3, count=True) == shop.jobs.list(
        group="copies", take=3, count=True
    )
    assert (jobs.get("report"), jobs.get("absent")) == (shop.jobs.get("report"), None)
    assert [job.data for job in jobs.get_many([copies[0], "absent"])] == [{"n": 1}]
    assert (jobs.exists("report"), jobs.exists("absent")) == (True, False)
    assert [jobs.pause("report", "why"), jobs.pause("report")] == [1, 0]
    assert {each.pause for each in jobs.triggers("report")} == {Pause("why", "ada", at())}
    assert [jobs.resume(["report", "fail"]), jobs.pause(["report"]), jobs.resume("report")] == [
        1
    ] * 3
    assert jobs.pause_group("QRTZ_SCHEDULED", by="grace") == 4
    assert jobs.group_pause("QRTZ_SCHEDULED").by == "grace"
    assert jobs.groups() == shop.jobs.groups()
    assert jobs.resume_group("QRTZ_SCHEDULED") == 4
    assert [jobs.remove(copies[0]), jobs.remove(copies[:2]), jobs.remove_group("copies")] == [
        1,
        1,
        2,
    ]


def triggers(site, shop, client):
    triggers = client.triggers
    retry = Retry.exponential(3, "1s", jitter=0.5)
    new = client.schedule(
        "report", Cron("0 9 * * *"), name="new", retry=retry, paused="wait", execution_group="{{x}}"
    )
    stored = triggers.get(new)
    assert stored == shop.triggers.get("new")
    assert (stored.retry, stored.pause.reason, stored.execution_group) == (retry, "wait", "{x}")
    child = {"job": "report", "schedule": Once(), "after": new, "when": "failure"}
    orphans = client.schedule_many([child, child])
    assert [trigger.when for trigger in triggers.get_many(orphans)] == [("failure",)] * 2
    assert [triggers.remove(new), triggers.remove(new), triggers.exists(new)] == [1, 0, False]
    assert (triggers.state(orphans[0]), triggers.state(new)) == ("error", None)
    assert [triggers.reset(orphans[0]), triggers.reset(orphans)] == [1, 1]
    site.clock.advance()
    assert [triggers.pause(ACME), triggers.pause([ACME, GLOBEX])] == [1, 1]
    assert triggers.list(state="paused", job="report") == shop.triggers.list(state="paused")
    assert [triggers.resume(ACME), triggers.resume([ACME, GLOBEX])] == [1, 1]
    assert (triggers.pause_group("reports"), triggers.group_pause("other")) == (3, None)
    assert triggers.groups() == shop.triggers.groups()
    assert triggers.resume_group("reports") == 3
    triggers.update(ACME, priority=9, overlap="buffer_one", description="x")
    triggers.update(ACME, description=None)
    changed = shop.triggers.get(ACME)
    assert (changed.priority, changed.overlap, changed.description) == (9, "buffer_one", None)
    assert len(triggers.backfill(ACME, at(days=-3), at(), dry_run=True).scheduled) == 3
    assert triggers.reschedule(ACME, Every("1h"), start=at(hours=1)).fire_time == at(hours=1)
    assert triggers.upcoming(ACME, 2) == [at(hours=1), at(hours=2)]
    client.schedule("report", Once(), start=at(days=1), execution_group="a b", queue="bulk")
    assert [triggers.cancel(queue="bulk", dry_run=True), triggers.cancel(queue="other")] == [1, 0]
    assert [triggers.cancel(execution_group="a b"), triggers.cancel(queue="bulk")] == [1, 0]
    assert [triggers.remove([ACME]), triggers.remove_group("reports")] == [1, 2]


def calendars(site, shop, client):
    client.calendars.add("new", MonthlyCalendar([1]))
    assert client.calendars.list() == shop.calendars.list()
    assert client.calendars.get("new") == MonthlyCalendar([1])
    assert (client.calendars.remove("new"), client.calendars.exists("new")) == (True, False)


def history(site, shop, client):
    history = client.history
    client.jobs.run_now("fail", {"message": "boom"})
    client.schedule("report", Once(), start=at(hours=-1))
    site.clock.advance()
    [failed] = history.runs(result="failed", job="fail", node="till", since=at())
    assert history.run(failed.id) == shop.history.run(failed.id)
    assert "about to fail" in history.run(failed.id).log
    assert (history.attempts(failed.id).outcome, history.durations(job="fail").runs) == ("kept", 1)
    assert client.failures.list().items == [client.failures.get(failed.id)]
    assert [group.count for group in client.failures.groups()] == [1]
    assert (client.failures.retry(["absent"]), client.failures.discard(job="fail")) == (0, 1)
    with pytest.raises(ConflictError, match="not recorded"):
        history.run_again(failed.id)
    history.run_again(failed.id, {"message": "again"})
    site.clock.advance()
    assert history.status("fail").last_failure_message == "ValueError: again"
    assert history.statuses().items == history.statuses_of(["fail", "report"])
    assert history.misfires(reason="missed") == shop.history.misfires()
    assert history.count_misfires() == 1
    [bucket] = history.statistics(at(), at(hours=1), timedelta(hours=1), job="fail")
    assert (bucket.failed, bucket.succeeded) == (2, 0)


def firings(site, shop, client):
    later = client.schedule("report", Once(), start=at(days=1))
    assert (client.nodes.failed(), client.backlog.explain(later)) == ([], None)
    client.triggers.remove(later)
    assert [each.due for each in client.backlog.queues()] == [len(client.backlog.list())]
    client.jobs.run_now("export")
    shop.gate.arrival()
    [firing] = client.firings.list(job="export", execution_group="slow")
    assert client.firings.groups() == shop.firings.groups() != []
    assert (client.firings.interrupt(firing.id), client.jobs.interrupt("export")) == (True, True)
    shop.gate.open()
    assert eventually(lambda: client.history.run(firing.id)).result == "cancelled"
    assert list(client.events(0)) == []


def pauses(site, shop, client):
    own = shop.schedule("report", Once(), start=at(days=1), group="own", paused="why")
    [found] = client.pauses.list(group="own")
    assert (client.pauses.lift(found.pause), shop.triggers.get(own).pause) == (1, None)
    shop.triggers.remove(own)
    assert [each.name for each in client.jobs.parameters("report")] == ["tenant", "password"]


def everything(site, shop, client):
    later = client.schedule("report", Once(), start=at(days=9))
    assert (client.cancel(later), client.results.get(later).status) == (1, "cancelled")
    assert [(entry.action, entry.target) for entry in client.actions.list(take=1)] == [
        ("cancel 1 job", later.id)
    ]
    assert (client.pause_all("deploy"), client.paused().reason) == (1, "deploy")
    assert client.resume_all() == 1
    assert [client.shutdown(), client.shutdown()] == [True, True]
    client.clear()
    assert not shop.jobs.list()
    assert [
        (entry.actor, entry.action, entry.details) for entry in client.actions.list(take=4)
    ] == [
        ("ada", "clear", None),
        ("ada", "shutdown node", None),
        ("ada", "resume all", None),
        ("ada", "pause all", "deploy"),
    ]


def test_what_was_read_can_be_scheduled_again(shop, client):
    options = {"fixed_delay": True, "misfire_threshold": timedelta(seconds=1.5)}
    read = client.triggers.get(client.schedule("report", Every("1h"), **options))
    assert {name: getattr(read, name) for name in options} == options

    event = "DTSTART;TZID=Asia/Tokyo:20300131T090000\nRRULE:FREQ=DAILY"
    for schedule in (Cron("0 0 13 * FRI"), Recurrence(event)):
        first = client.triggers.get(client.schedule("report", schedule))
        again = client.schedule("report", first.schedule, start=first.start)
        assert (
            again.fire_time == first.next_fire_time == shop.schedule("report", schedule).fire_time
        )


def test_a_receipt_has_the_id_that_leads_to_its_result(shop, client):
    shop.job(lambda: None, name="kept", keep_result=True).enqueue()
    receipt = client.jobs.run_now("kept")
    assert shop.cancel(receipt.id) == 1
    assert shop.results.get(receipt.id).status == "cancelled"
    assert "-" in receipt.id


def test_every_kind_of_schedule_and_calendar_travels_whole(shop, client):
    zone = "Europe/Berlin"
    schedules = [
        Once(),
        Every("1d 1500ms", repeat=3),
        Cron("0 15 10 L * ?", zone),
        CalendarInterval(2, "month", zone, preserve_hour=False),
        CalendarInterval(2, "month", zone, skip_missing_hour=True),
        DailyInterval(15, "minute", "mon-wed", "09:00", "17:30", 4, zone),
        Recurrence("FREQ=MONTHLY;BYDAY=1MO", zone),
        Cron("0 0 13 * FRI"),
    ]
    for schedule in schedules:
        stored = client.schedule("report", schedule)
        assert (
            client.triggers.get(stored).schedule == shop.triggers.get(stored).schedule == schedule
        )

    calendar = Calendar(description="Plain", timezone=zone)
    for kind, *values in [
        (HolidayCalendar, ["2030-12-25"]),
        (AnnualCalendar, ["02-29"]),
        (MonthlyCalendar, [1, 31]),
        (WeeklyCalendar, "tue"),
        (DailyCalendar, "01:00:00.250", "02:00"),
        (CronCalendar, "* 0-5 * * *"),
    ]:
        calendar = kind(*values, base=calendar)
    client.calendars.add("all", calendar)
    assert client.calendars.get("all") == shop.calendars.get("all") == calendar


@pytest.mark.parametrize("mount", ["", "/my tools/é"])
def test_any_name_reaches_its_own_object(site, serve, connect, mount):
    shop, outer = open_shop(site, name="a/b c%2F?"), FastAPI()
    outer.mount(mount, create_app(shop, anonymous=True))
    serve(app=outer)
    client = connect(mount, scheduler=shop.name)
    names = st.text("/%2Ff?#+&. \t\\é🙂", min_size=1, max_size=5).filter(str.strip)

    @settings(max_examples=15)
    @given(names, names)
    @example("a/b", "a%2Fb")
    @example(".", "..")
    @example("paused", "groups")
    @example("pause", "keys")
    def check(name, group):
        key = shop.schedule("report", Once(), name=name, group=group).key
        assert client.triggers.get(key).key == key
        assert client.triggers.remove(key) == 1

    check()
    with pytest.raises(ConfigurationError, match="blank"):
        client.calendars.get(" ")
    broken = shop.schedule("report", Once(), name="two\nlines")
    with pytest.raises(ConfigurationError, match=r"two.*lines.*in a list"):
        client.triggers.remove(broken)
    assert client.triggers.remove([broken]) == 1


def test_a_wrong_scheduler_or_url_is_not_an_empty_result(client, connect):
    with pytest.raises(NotFoundError, match="Did you mean 'quartzite'"):
        connect(scheduler="quartzit").jobs.get("report")
    with pytest.raises(ApiError, match="Check the URL"):
        connect("/elsewhere").info()


def test_a_server_with_no_node_says_so(site, shop, serve, connect):
    shop.start()
    serve(site.store)
    client = connect()

    for call in (client.start, client.standby, client.shutdown, lambda: client.limits):
        with pytest.raises(ConflictError, match=r"no node of quartzite.*pause-all"):
            call()
    assert (client.info().status, client.info().node_id) == ("running", None)
    assert shop.info().status == "running"


@pytest.mark.slow
def test_the_client_imports_no_server_stack():
    code = "import sys; from quartzite.client import Client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "httpx" in modules
    assert {"fastapi", "starlette", "pydantic", "jinja2", "uvicorn"}.isdisjoint(modules)


def test_a_server_without_a_jobs_code_starts_it_with_its_options(site, serve, connect):
    options = {"queue": "mail", "priority": 8, "execution_group": "tenant:{tenant}"}
    site.node().job(lambda tenant="acme": None, name="send", **options).enqueue()
    serve(site.node(), authorize=lambda request: "ada")
    client = connect()

    client.jobs.run_now("send")
    client.schedule("send", Every("1h"))
    moved = client.schedule("send", Once(), queue="SMS")

    found = client.triggers.list(queue="Mail")
    assert [(each.priority, each.execution_group) for each in found] == [(8, "tenant:acme")] * 3
    assert client.triggers.get(moved).queue == "sms"


def test_json_from_the_api_is_checked_and_arrives_as_the_annotated_type(site, serve, connect):
    scheduler, seen = site.node(), []

    @scheduler.job
    def refund(amount: Decimal):
        seen.append(amount)

    serve(scheduler)
    with scheduler, closing(connect()) as client:
        client.jobs.run_now("refund", {"amount": "0.10"})
        with pytest.raises(ConfigurationError, match="amount of refund is not a valid Decimal"):
            client.jobs.run_now("refund", {"amount": "ten"})
        site.clock.advance()
    assert seen == [Decimal("0.10")]
