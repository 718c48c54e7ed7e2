"""One contract for `Scheduler` and `Client`: the same inputs give the same results and errors.

Each test runs once with a scheduler as `api`, and once with a client of that scheduler.
"""

import ast
import inspect
from datetime import timedelta
from operator import attrgetter
from pathlib import Path
from uuid import uuid4

import pytest

from quartzite import (
    ArgumentError,
    ConfigurationError,
    ConflictError,
    Cron,
    Every,
    GroupLimit,
    Key,
    MonthlyCalendar,
    NotFoundError,
    Once,
    ParameterInfo,
    Pause,
    Retry,
    ScheduleError,
    Scheduler,
    SchemaDriftError,
    SqlStore,
    WaitTimeoutError,
)
from quartzite.client import Client
from tests.scheduler.support import at, eventually

ACME, GLOBEX = Key("daily-acme", "reports"), Key("daily-globex", "reports")
REPORT, CHARGE = Key("report", "QRTZ_SCHEDULED"), Key("charge", "billing")
HOURLY = Cron("0 * * * *")
RESOURCES = (
    "pauses",
    "jobs",
    "triggers",
    "calendars",
    "firings",
    "nodes",
    "history",
    "actions",
    "results",
    "failures",
    "backlog",
)

SCHEDULER_ONLY = {
    "It takes or runs code in this process": (
        "job provider middleware include as_current listen trace_with run health triggers.checking"
    ),
    "It is this process's own state": "name node_id store now timezone transaction history.enabled",
    "It serves the pages, whose listings are bounded; the API's are exact": (
        "jobs.browse jobs.sample_triggers jobs.declared_trigger jobs.run_like "
        "triggers.browse triggers.counts triggers.count_due backlog.counts"
    ),
    "The client gets the same from a listing, or from the calls for each verb": (
        "stored_names jobs.paused_groups jobs.keys_named triggers.paused_groups "
        "triggers.keys_named triggers.change calendars.names calendars.info"
    ),
    "The server does this on the way to an operator's answer": (
        "firings.get jobs.takes_no_arguments history.outcomes history.note_repeat "
        "jobs.repeat "
        "history.records_arguments history.captures_logs history.backfill_progress"
    ),
    "Only the server writes the action log": (
        "actions.record actions.is_kept actions.create_table actions.schema"
    ),
}
CLIENT_ONLY = {
    "It concerns the server or the connection": "close context schedulers events",
    "It mirrors a route of Quartz.NET's, which a scheduler answers by get or list": (
        "jobs.exists jobs.triggers triggers.exists triggers.state calendars.exists "
        "history.count_misfires"
    ),
    "It is an operator's action, which a scheduler does by run_now": "history.run_again",
}
SCHEDULER_ONLY_PARAMETERS = {
    "connection": "A transaction cannot cross HTTP",
    "progress": "A callback cannot cross HTTP",
    "quick": "The API's listings are exact",
    "plain": "The API's values are always plain JSON",
}


@pytest.fixture(params=["scheduler", "client"])
def reach(request, serve, connect):
    def reach(scheduler):
        if request.param == "scheduler":
            return scheduler
        serve(scheduler)
        return connect()

    return reach


@pytest.fixture
def api(reach, shop):
    return reach(shop)


@pytest.fixture(params=["with the code", "without the code"])
def billing(request, site, shop):
    """A scheduler that reaches a job in a named job group, which has the trigger "monthly"."""

    @shop.job(group="billing")
    def charge(tenant: str = "all"):
        shop.gate.wait()

    shop.schedule(charge, HOURLY, name="monthly", start=at(days=-1), arguments={"tenant": "acme"})
    return shop if request.param == "with the code" else site.node()


def keys(records):
    return [record.key for record in records]


# The contract is complete


def operations(root):
    def public(owner):
        """The client is synchronous, so awaitable forms are left out."""
        forms = {name for name, _ in inspect.getmembers(type(owner), inspect.iscoroutinefunction)}
        return {name for name in dir(owner) if not name.startswith("_")} - forms

    nested = {f"{each}.{name}" for each in RESOURCES for name in public(getattr(root, each))}
    return nested | public(root) - set(RESOURCES)


def listed(reasons):
    return set(" ".join(reasons.values()).split())


def test_every_operation_is_in_the_contract_or_one_sided_for_a_reason(connect):
    local, remote = operations(Scheduler()), operations(connect())
    source = ast.parse(Path(__file__).read_text())
    used = {ast.unparse(node) for node in ast.walk(source) if isinstance(node, ast.Attribute)}

    assert local - remote == listed(SCHEDULER_ONLY)
    assert remote - local == listed(CLIENT_ONLY)
    assert {name for name in local & remote if f"api.{name}" not in used} == set()


def test_shared_operations_take_the_same_parameters(connect):
    scheduler, client = Scheduler(), connect()

    def parameters(root, name):
        found = inspect.signature(attrgetter(name)(root)).parameters.values()
        return [(each.name, each.kind, each.default) for each in found]

    assert type(Scheduler.limits) is type(Client.limits) is property
    for name in operations(scheduler) & operations(client) - {"limits"}:
        shared = [p for p in parameters(scheduler, name) if p[0] not in SCHEDULER_ONLY_PARAMETERS]
        assert parameters(client, name) == shared, name


# Results


def test_the_node(api, shop):
    assert api.cluster_health().status == "unhealthy"
    assert (api.start(), api.standby()) == (None, None)
    assert (api.info(), api.info().status) == (shop.info(), "standby")
    api.start()
    assert [node.id for node in api.nodes.list(name="IL")] == ["till"]
    assert api.cluster_health(node="other").status == "unhealthy"
    assert api.cluster_health(node="till", overdue="5m") == shop.cluster_health(
        node="till", overdue="5m"
    )
    limits = {"b": GroupLimit(1, "cluster", ordered=True), "c": GroupLimit(rate="10/s")}
    api.set_limits({"a:*": 2, **limits})
    assert api.limits == {"a:*": GroupLimit(2), **limits}
    in_use = [(each.name, each.limit, each.rate, each.ordered) for each in api.firings.groups()]
    assert in_use == [("b", 1, None, True), ("c", None, "10/s", False)]
    api.set_limits({})
    assert api.limits == {}
    assert (api.shutdown("10s"), api.shutdown(), shop.node_id) == (True, True, None)


def test_pausing_and_clearing_everything(api):
    assert api.pause_all("deploy", by="grace") == 3
    assert api.paused() == Pause("deploy", "grace", at())
    assert (api.resume_all(), api.paused()) == (3, None)
    assert api.clear() is None
    assert len(api.jobs.list()) == len(api.calendars.list()) == 0


def test_one_pause_is_lifted_and_the_others_stay(api):
    api.triggers.pause(ACME, "broken", by="bob")
    api.triggers.pause(GLOBEX, "late")
    api.triggers.pause_group("reports", "audit")
    api.pause_all("deploy")

    assert api.resume_all(keep_others=True) == 0
    assert api.triggers.resume_group("reports", keep_others=True) == 1
    broken, late = api.pauses.list(job="report", group="reports")
    assert (broken.pause, broken.triggers) == (Pause("broken", "bob", at()), [ACME])
    assert api.pauses.lift(late.pause, job="report") == 1
    assert api.pauses.list() == [broken]


def test_jobs(api, shop):
    copies = [api.jobs.add("report", name, group="copies", data={"n": 1}) for name in "abc"]
    api.jobs.add("fail", "a", group="copies", description="New", durable=False, replace=True)

    page = api.jobs.list(group="copies", skip=1, take=1, count=True)
    assert (keys(page), page.has_more, page.total) == ([Key("b", "copies")], True, 3)
    assert keys(api.jobs.list(name=" EPOR ")) == [REPORT]
    assert api.jobs.list(name="") == shop.jobs.list()
    replaced, kept = api.jobs.get_many([copies[0], "absent", copies[1]])
    assert (replaced.description, replaced.durable, kept.data) == ("New", False, {"n": 1})
    assert api.jobs.get(kept) == kept

    assert api.jobs.pause_group("QRTZ_SCHEDULED", "why", by="grace") == 3
    assert api.jobs.group_pause("QRTZ_SCHEDULED") == Pause("why", "grace", at())
    assert {group.name: bool(group.pause) for group in api.jobs.groups()} == {
        "QRTZ_SCHEDULED": True,
        "copies": False,
    }
    assert api.jobs.resume_group("QRTZ_SCHEDULED") == 3
    assert [api.jobs.remove(kept), api.jobs.remove(kept)] == [True, False]
    assert api.jobs.remove_group("copies") == 2


def test_the_client_counts_jobs_where_the_scheduler_counts_triggers(api):
    changed = 1 if isinstance(api, Client) else 3

    assert [api.jobs.pause("report"), api.jobs.pause("report")] == [changed, 0]
    assert [api.jobs.resume("report"), api.jobs.resume("report")] == [changed, 0]


def test_scheduling_keeps_every_option(api, shop):
    options = {
        "description": "Hourly",
        "priority": 7,
        "calendar": "weekends",
        "misfire": "skip",
        "execution_group": "slow",
        "retry": Retry.exponential(3, "1s", jitter=0.5),
        "node": "till",
        "overlap": "buffer_one",
        "data": {"n": 1.5, "tags": {"a": "b"}},
        "arguments": {"tenant": "é"},
        "start": at(hours=1),
        "end": at(days=1),
    }
    pause = Pause("wait", "grace", at())

    new = api.schedule("report", HOURLY, name="new", group="g", paused=pause, **options)

    stored = api.triggers.get(new)
    assert (new.key, new.status, stored.pause) == (Key("new", "g"), "created", pause)
    assert {name: getattr(stored, name) for name in options} == options
    assert stored == shop.triggers.get(new)
    again = api.schedule("report", Once(), name="new", group="g", on_conflict="Replace")
    assert again.status == "replaced"


def test_a_jobs_own_options_apply_unless_they_are_overridden(api):
    order = {"job": "clean_up", "schedule": Once(), "arguments": {"days": 1}}
    stored = api.schedule_many([order, order | {"priority": None, "execution_group": None}])

    found = [(each.priority, each.execution_group) for each in api.triggers.get_many(stored)]
    assert found == [(8, "chores"), (5, None)]


def test_a_continuation_may_be_stored_after_its_parent_has_run(api, site, shop):
    shop.start()
    parent = api.jobs.run_now("report", {"tenant": "first"})
    site.clock.advance()
    assert api.triggers.get(parent) is None

    api.schedule("report", Once(), arguments={"tenant": "second"}, after=parent, when={"success"})
    site.clock.advance()

    assert [tenant for tenant, _ in shop.calls] == ["first", "second"]


def test_a_fan_in_follows_a_parent_that_a_failure_discarded(api, site, shop):
    failed = shop.job(lambda: 1 / 0, name="failing").enqueue()
    with shop:
        site.clock.advance()
    parent = api.schedule("report", Once(), name="k", after=failed)
    assert api.schedule("report", Once(), after=[parent]).status == "discarded"


def test_results_fan_in_and_cancel(api, site, shop):
    @shop.job(keep_result=True)
    def echo(word: str):
        return {"a_word": [word, None]}

    def later(word, **options):
        return api.schedule("echo", Once(), start=at(hours=1), arguments={"word": word}, **options)

    shop.start()
    first = api.schedule("echo", Once(), name="k", arguments={"word": "first"})
    site.clock.advance()
    second, named = later("second", name="k"), later("named", name="named")
    steps = [later("step", after=each) for each in (first, first.id, second, [])]
    last = later("last", after=[first, second.id, named.key, api.results.get(steps[0])])
    dropped = later("dropped", name="named", after=first, when="failure")
    assert [later("step", after=x).status for x in (dropped, [dropped])] == ["discarded"] * 2
    assert api.results.wait(first).value == {"a_word": ["first", None]}
    assert api.results.get(last.id) == shop.results.get(last)
    assert (api.results.get(last).parents_ended, api.results.get(last).parents) == (1, 4)
    with pytest.raises(WaitTimeoutError, match="still pending"):
        api.results.wait(last, timeout=0.01)
    assert [api.results.get(each) for each in ("", "a/b", first.id[:-16] + "0" * 16)] == [None] * 3

    assert [api.cancel([first, second.id, named.key]), api.cancel(second)] == [2, 0]
    site.clock.advance("1h")
    assert [api.results.get(each).status for each in (second, *steps, last)] == [
        *("cancelled", "succeeded", "succeeded", "skipped", "succeeded", "skipped")
    ]


def test_the_api_gives_a_value_as_it_is_stored(site, shop, client):
    @shop.job(keep_result=True)
    def span() -> tuple[timedelta, Key]:
        return timedelta(hours=1), ACME

    with shop:
        done = span.enqueue()
        site.clock.advance()
    assert shop.results.get(done).value == span()
    assert client.results.get(done) == site.node().results.get(done)


def test_pausing_and_removing_triggers(api):
    assert api.triggers.pause(ACME, "why", by="ada") == 1
    assert api.triggers.pause([ACME, GLOBEX], by="ada") == 1
    assert keys(api.triggers.list(state="Paused", job="report", group="reports")) == [ACME, GLOBEX]
    assert api.triggers.get(ACME).pause == Pause("why", "ada", at())
    assert [api.triggers.resume(ACME), api.triggers.resume([ACME, GLOBEX])] == [1, 1]
    assert (api.triggers.pause("absent"), api.triggers.pause([])) == (0, 0)
    assert (api.triggers.pause_group("reports"), api.triggers.group_pause("other")) == (3, None)
    assert [(group.name, bool(group.pause)) for group in api.triggers.groups()] == [
        ("reports", True)
    ]
    assert api.triggers.resume_group("reports") == 3

    orphan = api.schedule("report", Once(), after=ACME, when="failure")
    assert [api.triggers.remove(ACME), api.triggers.remove([ACME])] == [1, 0]
    assert [api.triggers.reset(orphan), api.triggers.reset([orphan])] == [1, 0]
    assert api.triggers.remove_group("reports") == 2


def test_cancelling_an_execution_group_or_a_queue(api):
    api.schedule("report", Once(), execution_group="a&b", queue="bulk")
    assert api.triggers.cancel(queue="Bulk", dry_run=True) == 1
    assert [api.triggers.cancel(execution_group=name) for name in ("a", "a&b")] == [0, 1]
    for wrong in ({}, {"queue": ""}, *({"execution_group": name} for name in ("", "_", "*"))):
        with pytest.raises(ConfigurationError):
            api.triggers.cancel(**wrong)


def test_finding_triggers_and_parameters(api):
    soon = api.schedule("report", Once(), start=at(hours=1))
    assert keys(api.triggers.list(next_fire_before=at(hours=2))) == [soon.key]
    first = api.triggers.list(name="Reports.daily", take=1)
    assert keys(api.triggers.list(name="Reports.daily", take=1, after=first.cursor)) == [GLOBEX]
    assert api.jobs.parameters("clean_up") == [ParameterInfo("days", True, "int")]
    assert api.jobs.parameters(("absent", "x")) is None


def test_editing_triggers(api):
    assert api.triggers.update(ACME, priority=9, calendar="weekends", description="x") is None
    api.triggers.update(ACME, description=None)
    [changed] = api.triggers.list(calendar="weekends")
    assert (changed.key, changed.priority, changed.description) == (ACME, 9, None)

    slots = [at(days=days, hours=-6, seconds=-30) for days in (-1, 0)]
    assert api.triggers.backfill(GLOBEX, at(days=-2), at(), dry_run=True).scheduled == slots
    api.triggers.backfill(GLOBEX, at(days=-2), at(), spacing=0.5, max_slots=2)
    due = [each.next_fire_time for each in api.triggers.list(group="backfill:reports")]
    assert due == [at(), at(milliseconds=500)]

    moved = api.triggers.reschedule(ACME, Every("1h"), start=at(hours=1), end=at(minutes=150))
    assert (moved.status, moved.fire_time) == ("replaced", at(hours=1))
    assert api.triggers.upcoming(ACME) == [at(hours=1), at(hours=2)]


def test_calendars(api):
    assert api.calendars.add("new", MonthlyCalendar([1])) is None
    api.calendars.add("new", MonthlyCalendar([2]), replace=True, update_triggers=False)

    assert [each.name for each in api.calendars.list(name="NE")] == ["new"]
    assert (api.calendars.get("new"), api.calendars.get("absent")) == (MonthlyCalendar([2]), None)
    assert [api.calendars.remove("new"), api.calendars.remove("new")] == [True, False]


def test_the_history(api, site, shop):
    api.jobs.run_now("fail", {"message": "boom"}, data={"n": 1})
    late = api.schedule("report", Once(), start=at(hours=-1))
    shop.start()
    site.clock.advance()

    [failed] = api.history.runs(result="failed", node="till", since=at(), until=at(hours=1))
    assert (failed.job.name, api.history.run("absent")) == ("fail", None)
    assert api.history.run(failed.id) == shop.history.run(failed.id)
    assert "about to fail" in api.history.run(failed.id).log
    assert [each.job for each in api.history.misfires(reason="missed", trigger=late)] == [REPORT]
    assert api.history.status("fail").last_failure_message == "ValueError: boom"
    assert api.history.statuses().items == api.history.statuses_of(["fail", "absent", "report"])
    [bucket] = api.history.statistics(at(), at(hours=1), 3600)
    assert (bucket.failed, bucket.succeeded) == (1, 1)
    assert len(api.history.runs(result=["failed", "Succeeded"])) == 2
    assert [each.job.name for each in api.history.statuses(failing=True)] == ["fail"]
    assert [each.job for each in api.history.statuses(failing=False)] == [REPORT]
    assert (api.history.durations().runs, api.history.durations(job="export")) == (2, None)
    attempts = api.history.attempts(failed.id)
    assert (attempts.runs, attempts.outcome) == ([failed], "kept")
    assert api.history.attempts("absent") is None


def test_failures(api, site, shop):
    shop.start()
    for message in ("a", "b", "c"):
        api.jobs.run_now("fail", {"message": message})
        site.clock.advance("1m")
    shop.standby()

    page = api.failures.list(job="fail", since="150s", until=at(days=1), take=1, count=True)
    assert ([each.arguments for each in page], page.total) == ([{"message": "c"}], 2)
    assert api.failures.get(page.items[0].id) == page.items[0]
    assert api.failures.get("absent") is None
    [group] = api.failures.groups(error="VALUE")
    assert (group.error_type, group.count, group.last_time) == ("ValueError", 3, at(minutes=2))
    oldest, *_ = api.failures.ids(error_type="ValueError")
    assert [api.failures.retry(oldest), api.failures.retry([oldest])] == [1, 0]
    assert [api.failures.discard(error=": b"), api.failures.discard()] == [1, 1]


def test_the_backlog(api, shop):
    due = api.schedule("report", Once(), queue="mail")

    assert [(each.name, each.due) for each in api.backlog.queues()] == [("default", 0), ("mail", 1)]
    [waiting] = api.backlog.list(queue=" Mail")
    assert (waiting.trigger, waiting.reason) == (api.triggers.get(due), "No node is running.")
    assert api.backlog.explain(str(due.key)) == waiting.reason
    assert (api.backlog.explain(ACME), api.backlog.explain("absent")) == (None, None)
    assert api.nodes.failed() == []


def test_firings(api, shop):
    shop.start()
    trigger = api.jobs.run_now("export")
    shop.gate.arrival()

    [firing] = api.firings.list(trigger=trigger, node="till", execution_group="slow")
    assert api.firings.groups() == shop.firings.groups() != []
    assert [api.firings.interrupt(firing.id), api.firings.interrupt("absent")] == [True, False]
    shop.gate.open()
    assert eventually(lambda: api.history.run(firing.id)).result == "cancelled"


def test_the_action_log(api, shop):
    assert api.actions.list(count=True).total == 0
    shop.actions.create_table()
    shop.actions.record("ada", "pause all", details="deploy")

    assert [(each.actor, each.details) for each in api.actions.list()] == [("ada", "deploy")]
    shop.actions.record("grace", "run now", "billing.charge")
    for filters in ({"actor": " GRA"}, {"action": "Run"}, {"target": "charge", "since": at()}):
        assert [each.actor for each in api.actions.list(**filters)] == ["grace"]
    assert not api.actions.list(until=at())


# Bare names


def test_a_bare_name_finds_a_job_in_a_named_group(reach, billing, shop):
    api = reach(billing)

    assert api.jobs.resolve(["charge", "report"], must_exist=True) == [CHARGE, REPORT]
    assert keys([api.jobs.get("charge"), *api.jobs.get_many(["charge"])]) == [CHARGE, CHARGE]
    assert (api.jobs.pause("charge"), api.triggers.get("monthly").state) == (1, "paused")
    assert (api.jobs.resume("charge"), api.triggers.get("monthly").state) == (1, "normal")
    assert api.jobs.get(api.jobs.add("charge", "copy")).code == api.jobs.get(CHARGE).code
    stored = [
        api.jobs.run_now("charge"),
        *api.schedule_many([{"job": "charge", "schedule": Once()}]),
        api.schedule("charge", Once(), start=at(days=1)),
    ]
    assert set(keys(api.triggers.list(job="charge"))) == {Key("monthly"), *keys(stored)}

    api.triggers.pause("monthly")
    shop.start()
    shop.gate.arrival(), shop.gate.arrival()
    assert (len(api.firings.list(job="charge")), api.jobs.interrupt("charge")) == (2, 2)
    shop.gate.open()
    eventually(lambda: len(api.history.runs(job="charge")) == 2)
    assert api.history.statuses_of(["charge"]) == [api.history.status("charge")]
    [bucket] = api.history.statistics(at(), at(hours=1), "1h", job="charge")
    assert bucket.succeeded + bucket.cancelled == 2
    assert (api.jobs.remove("charge"), api.jobs.get(CHARGE)) == (True, None)


def test_a_calendar_without_a_zone_takes_the_schedulers(reach):
    api = reach(Scheduler(timezone="Asia/Tokyo"))
    api.calendars.add("local", MonthlyCalendar([1], base=MonthlyCalendar([2])))
    api.calendars.add("named", MonthlyCalendar([1], timezone="UTC"))

    local = api.calendars.get("local")
    assert (local.timezone, local.base.timezone) == ("Asia/Tokyo", "Asia/Tokyo")
    assert api.calendars.get("named").timezone == "UTC"


def test_a_name_in_several_groups_means_the_default_one_or_is_refused(api):
    for group in ("east", "west"):
        api.jobs.add("report", "copy", group=group)

    with pytest.raises(ConfigurationError, match=r"several job groups: east, west\. Give a"):
        api.jobs.remove("copy")
    assert len(api.jobs.list(name="copy")) == 2
    default = api.jobs.add("report", "copy")
    assert api.jobs.get("copy").key == default


def test_a_mistyped_name_matches_nothing(api):
    assert (api.jobs.get("reprot"), api.history.status("reprot")) == (None, None)
    assert not api.jobs.remove("reprot")
    assert not api.triggers.list(job="reprot")
    assert not api.history.runs(job="reprot")


def test_a_list_with_a_mistyped_name_pauses_nothing(shop, client):
    with pytest.raises(NotFoundError, match="Did you mean 'report'"):
        client.jobs.pause(["report", "reprot"])

    assert not shop.triggers.list(state="paused")


# Execution-group templates


def test_a_template_is_filled_wherever_it_is_given(reach, billing):
    api = reach(billing)
    given = {"arguments": {"tenant": "globex"}, "data": {"region": "eu"}}

    new = api.schedule("charge", HOURLY, execution_group="{region}:{tenant}", **given)
    assert api.triggers.get(new).execution_group == "eu:globex"
    api.triggers.update(new, execution_group="{tenant}@{region}", data={"region": "us"})
    assert api.triggers.get(new).execution_group == "globex@us"
    api.triggers.backfill("monthly", at(hours=-1), at(), execution_group="late:{tenant}")
    assert len(api.triggers.list(execution_group="late:acme")) == 1


def test_an_edit_fills_a_template_from_the_functions_defaults(api):
    new = api.schedule("report", HOURLY)
    api.triggers.update(new, execution_group="tenant:{tenant}")

    assert api.triggers.get(new).execution_group == "tenant:all"


@pytest.mark.parametrize("name", ["{x}", "a{", "{{x}}"])
def test_a_name_with_braces_survives_editing(api, name):
    escaped = name.replace("{", "{{").replace("}", "}}")
    new = api.schedule("report", HOURLY, execution_group=escaped)

    for details in ({"priority": 1}, {"execution_group": name}, {"execution_group": escaped}):
        api.triggers.update(new, **details)
        assert api.triggers.get(new).execution_group == name
    api.triggers.reschedule(new, Every("1h"))
    assert api.triggers.get(new).execution_group == name


def test_a_template_that_was_stored_unfilled_is_mended_by_giving_it_again(api, site):
    site.update("triggers", {"execution_group": "tenant:{tenant}"})
    api.triggers.update(ACME, execution_group="tenant:{tenant}")

    assert api.triggers.get(ACME).execution_group == "tenant:acme"


# Errors

NAIVE, PAST = at().replace(tzinfo=None), (at(days=-3), at())
FAULTS = {
    NotFoundError: [
        lambda api: api.jobs.pause("reprot"),
        lambda api: api.jobs.pause(("report", "billing")),
        lambda api: api.jobs.resume("reprot"),
        lambda api: api.jobs.interrupt("reprot"),
        lambda api: api.jobs.run_now("reprot"),
        lambda api: api.jobs.add("reprot", "copy"),
        lambda api: api.schedule("reprot", Once()),
        lambda api: api.schedule("report", Once(), calendar="weekend"),
        lambda api: api.schedule("report", Once(), after="absent"),
        lambda api: api.schedule("report", Once(), after=[ACME, "absent"]),
        lambda api: api.results.wait("absent"),
        lambda api: api.triggers.update("absent"),
        lambda api: api.triggers.update("absent", execution_group="{tenant}"),
        lambda api: api.triggers.upcoming("absent"),
        lambda api: api.triggers.reschedule("absent", Once()),
        lambda api: api.triggers.backfill("absent", *PAST),
    ],
    ConflictError: [
        lambda api: api.schedule("report", Once(), name=ACME.name, group=ACME.group),
        lambda api: api.schedule_many([{"job": "report", "schedule": Once(), "name": "a"}] * 2),
        lambda api: api.jobs.add("report", "fail"),
        lambda api: api.calendars.add("weekends", MonthlyCalendar([1])),
    ],
    ArgumentError: [
        lambda api: api.jobs.run_now("report", {"colour": 1}),
        lambda api: api.jobs.run_now("report", {"tenant": uuid4()}),
        lambda api: api.jobs.run_now("report", {"tenant": {1: "a number for a key"}}),
        lambda api: api.jobs.run_now("report", {"tenant": float("nan")}),
        lambda api: api.schedule("report", Once(), arguments={"tenant": {1, 2}}),
        lambda api: api.schedule("fail", Once()),
    ],
    ScheduleError: [
        lambda api: api.schedule("report", Once(), execution_group="{tenent}"),
        lambda api: api.schedule("report", Once(), execution_group="a{"),
        lambda api: api.triggers.update(ACME, execution_group="{tenent}"),
        lambda api: api.triggers.update(ACME, execution_group="a{"),
        lambda api: api.triggers.update(ACME, execution_group=5),
        lambda api: api.triggers.backfill(ACME, *PAST, execution_group="{tenent}"),
        lambda api: api.schedule("report", Once(), start=NAIVE),
        lambda api: api.schedule("report", Once(), end="2030-01-01T00:00Z"),
        lambda api: api.schedule("report", HOURLY, end=at(days=-1)),
        lambda api: api.triggers.reschedule(ACME, HOURLY, start=NAIVE),
        lambda api: api.triggers.reschedule(ACME, HOURLY, end=NAIVE),
        lambda api: api.triggers.update(ACME, misfire="never"),
        lambda api: api.triggers.update(ACME, misfire=3),
        lambda api: api.triggers.backfill(ACME, NAIVE, at()),
        lambda api: api.triggers.backfill(ACME, *PAST, spacing=timedelta(seconds=-1)),
        lambda api: api.history.runs(since=NAIVE),
        lambda api: api.failures.list(since=NAIVE),
        lambda api: api.failures.retry(until="soon"),
        lambda api: api.history.misfires(until=NAIVE),
        lambda api: api.history.statistics(NAIVE, at(), "1h"),
        lambda api: api.set_limits({"a*b": 1}),
        lambda api: api.shutdown("soon"),
        lambda api: api.calendars.get("unreadable"),
    ],
    ConfigurationError: [
        lambda api: api.jobs.get(5),
        lambda api: api.jobs.get(" "),
        lambda api: api.jobs.get_many(["report"] * 1001),
        lambda api: api.jobs.list(take=1001),
        lambda api: api.jobs.list(skip="1"),
        lambda api: api.jobs.list(tak=1),
        lambda api: api.jobs.list(group=""),
        lambda api: api.jobs.add("report", "copy", data={1: "a"}),
        lambda api: api.jobs.add("report", "copy", description=5),
        lambda api: api.jobs.add("report", "copy", replace="false"),
        lambda api: api.jobs.add("report", "copy", durable="no"),
        lambda api: api.jobs.pause("report", 5),
        lambda api: api.jobs.pause_group(""),
        lambda api: api.jobs.run_now("report", data={"a": [1]}),
        lambda api: api.schedule("report", "0 3 * * *"),
        lambda api: api.schedule("report", Once(), prioriti=1),
        lambda api: api.schedule("report", Once(), priority="7"),
        lambda api: api.schedule("report", Once(), name=7),
        lambda api: api.schedule("report", Once(), on_conflict="replace"),
        lambda api: api.schedule("report", Once(), when="failure"),
        lambda api: api.triggers.update(ACME, priority=True),
        lambda api: api.triggers.update(ACME, retry="fixed;3;00:05:00"),
        lambda api: api.triggers.update(ACME, overlap="sometimes"),
        lambda api: api.triggers.update(ACME, colour=1),
        lambda api: api.triggers.list(state="pased"),
        lambda api: api.triggers.get(5),
        lambda api: api.triggers.group_pause(" "),
        lambda api: api.triggers.upcoming(ACME, -1),
        lambda api: api.triggers.reschedule(ACME, "1h"),
        lambda api: api.triggers.backfill(ACME, *PAST, max_slots=1),
        lambda api: api.triggers.backfill(ACME, *PAST, max_slots="9"),
        lambda api: api.calendars.add("new", "sat-sun"),
        lambda api: api.calendars.remove(""),
        lambda api: api.firings.interrupt(""),
        lambda api: api.history.run(""),
        lambda api: api.history.runs(result="faild"),
        lambda api: api.history.statistics(at(), at(days=30), "1s"),
        lambda api: api.history.statuses(failing="yes"),
        lambda api: api.failures.retry(["a"], job="fail"),
        lambda api: api.failures.discard(error=" "),
        lambda api: api.failures.discard(jobs="fail"),
        lambda api: api.failures.discard([5]),
        lambda api: api.results.get(5),
        lambda api: api.cancel("daily"),
        lambda api: api.schedule("report", Once(), after=iter([ACME])),
        lambda api: api.pause_all(by=5),
        lambda api: api.cluster_health(overdue=0),
    ],
}


def error_of(fault, api):
    try:
        fault(api)
    except Exception as error:
        return type(error), str(error)
    return None, None


def test_bad_input_raises_the_same_error_in_the_same_words(site, shop, client):
    site.insert("calendars", calendar_name="unreadable", calendar=b"\x00")
    before, differences = (shop.jobs.list(), shop.triggers.list()), []

    for kind, faults in FAULTS.items():
        for fault in faults:
            local, remote = error_of(fault, shop), error_of(fault, client)
            if local != remote or local[0] is not kind:
                differences.append(f"{inspect.getsource(fault).strip()}\n  {local}\n  {remote}")

    assert not differences, "\n".join(differences)
    assert (shop.jobs.list(), shop.triggers.list()) == before


def test_missing_tables(reach, sqlite):
    sqlite.execute("CREATE TABLE other (id INTEGER)")
    api = reach(Scheduler(store := SqlStore(sqlite.url)))

    with pytest.raises(SchemaDriftError, match="quartzite db apply"):
        api.jobs.list()
    store.close()
