"""Named queues, and the options that a job keeps however it is started."""

from datetime import UTC, datetime, timedelta
from threading import get_ident

import pytest

from quartzite import (
    ConfigurationError,
    ConflictError,
    Cron,
    Every,
    GroupLimit,
    History,
    JobContext,
    Once,
    Scheduler,
)
from quartzite.admin.directory import SchedulerDirectory
from quartzite.jobs.declarations import declarations, define
from quartzite.jobs.providers import Providers
from quartzite.model.lines import group_line
from quartzite.model.settings import make_settings
from quartzite.rules import CalendarInterval, Retry
from quartzite.store.admin import marking
from quartzite.store.queries import stuck
from tests.scheduler.support import START, at, eventually, ticks
from tests.support.variants import on_one_engine

OPTIONS = {"queue": " Mail ", "priority": 8, "execution_group": "tenant:{tenant}"}


def placement(trigger):
    return trigger.queue, trigger.priority, trigger.execution_group


def check_named(health, name):
    return next((check.message for check in health.checks if check.name == name), None)


@pytest.mark.parametrize("name", ["", "a b", "mail,sms", "é", "x" * 61, 7])
def test_a_name_that_a_column_or_a_command_line_would_change_is_refused(name):
    with pytest.raises(ConfigurationError, match="cannot name a queue"):
        Scheduler().job(lambda: None, name="job", queue=name)


@pytest.mark.parametrize("queues", [[], "", ["mail", None], [f"q{n}" for n in range(101)]])
def test_a_node_must_name_some_queues_or_none(queues):
    with pytest.raises(ConfigurationError, match="queue"):
        Scheduler(queues=queues)


def test_a_node_logs_the_queues_that_it_is_confined_to(caplog):
    with caplog.at_level("INFO", "quartzite"), Scheduler(queues="ALL, mail"):
        assert "serves only these queues: all, mail" in caplog.text


def test_a_filter_finds_an_execution_group_as_it_was_typed():
    scheduler = Scheduler()
    scheduler.job(lambda: None, name="job", execution_group=" acme ").enqueue()
    page = scheduler.triggers.list(execution_group=" acme ")
    assert [each.execution_group for each in page] == ["acme"]
    with pytest.raises(ConfigurationError, match=r"^.{0,300}needs a list\.$"):
        scheduler.triggers.pause(page)


def test_a_running_node_cannot_be_given_other_queues():
    with Scheduler() as node, pytest.raises(ConfigurationError, match="already started"):
        node.run(queues="mail")


def test_a_declaration_in_the_default_queue_has_the_digest_that_0_1_0_stored():
    def digest(**options):
        job = define(lambda: None, {"name": "job", "cron": "0 3 * * *", **options}, Providers())
        return declarations(job, {}, make_settings({}), [job.key])[0].digest

    assert digest() == digest(queue="Default") == "525ba6c165acc396" != digest(queue="mail")


def test_a_job_keeps_its_options_when_a_process_without_its_code_starts_it(cluster):
    worker, outside = cluster.node(), cluster.node()
    job = worker.job(lambda tenant="{own}": None, name="job", **OPTIONS)
    first = job.enqueue("a")
    copy = outside.jobs.add("job", "copy")

    def started_by(process):
        jobs = process.jobs
        return [
            (jobs.run_now("job"), "{own}"),
            (jobs.run_now("job", {"tenant": "b"}), "b"),
            (jobs.run_now(copy, data={"tenant": "c"}), "c"),
            (jobs.run_like(process.triggers.get(first)), "a"),
            (jobs.run_like(process.triggers.get(first), {"tenant": "d"}), "d"),
            (jobs.run_like(process.triggers.get(first), {}), "{own}"),
            (process.schedule("job", Every("1h"), arguments={"tenant": "e"}), "e"),
            (process.schedule("job", Once(), after=first), "{own}"),
        ]

    for receipt, tenant in (*started_by(worker), *started_by(outside)):
        assert placement(outside.triggers.get(receipt)) == ("mail", 8, f"tenant:{tenant}")
    other = outside.schedule("job", Once(), queue="sms", execution_group=None)
    assert placement(outside.triggers.get(other)) == ("sms", 8, None)
    for find in (outside.triggers.list, outside.triggers.browse):
        assert [each.key for each in find(queue=" SMS")] == [other.key]
        assert len(find(queue="mail")) == 17


def test_a_start_brings_the_stored_options_up_to_date(cluster):
    outside = cluster.node()
    for options, expected in ((OPTIONS, ("mail", 8, "tenant:a")), ({}, ("default", 5, None))):
        node = cluster.node()
        node.job(lambda tenant="a": None, name="job", **options)
        node.start()
        node.shutdown()
        assert placement(outside.triggers.get(outside.jobs.run_now("job"))) == expected


def test_a_run_again_and_a_retried_failure_keep_their_options(cluster, clock):
    worker, outside = cluster.node(), cluster.node()
    job = worker.job(lambda tenant: 1 / 0, name="job", **OPTIONS)
    parent = job.using(priority=2).enqueue("a")
    job.using(after=parent, queue="sms").enqueue("b")
    with worker:
        clock.advance()
    [run] = outside.history.runs()

    SchedulerDirectory(outside).open(outside.name, "ada").run_again(run.id, {"tenant": "c"})
    assert outside.failures.retry(job="job") == 1

    assert sorted(map(placement, outside.triggers.list())) == [
        ("mail", 2, "tenant:a"),
        ("mail", 2, "tenant:c"),
        ("sms", 8, "tenant:b"),
    ]


@pytest.mark.parametrize("limits", [{}, {"*": 5}], ids=["unlimited", "limited"])
def test_a_finished_one_off_runs_again_with_the_options_that_it_had(cluster, clock, limits):
    options = {"history": History(record_arguments=True)}
    worker, outside = cluster.node(limits=limits, **options), cluster.node(**options)

    def work(context: JobContext, tenant="a"):
        context.report(metrics={"n": 1} if tenant == "b" else None)

    bare, placed = worker.job(work, name="bare"), worker.job(work, name="placed", **OPTIONS)
    cases = {
        bare.enqueue().key: (None, ("default", 5, None)),
        bare.using(queue="sms", priority=0).enqueue("b").key: (None, ("sms", 0, None)),
        bare.using(execution_group="{{g}}").enqueue().key: ({"tenant": "c"}, ("default", 5, "{g}")),
        placed.using(execution_group="own").enqueue().key: (None, ("mail", 8, "own")),
        placed.using(priority=2).enqueue("b").key: ({"tenant": "c"}, ("mail", 2, "tenant:c")),
    }
    with worker:
        clock.advance()

    session, runs = SchedulerDirectory(outside).open(outside.name, "ada"), outside.history.runs()
    assert sorted(list(run.metrics) for run in runs) == [[], [], [], ["n"], ["n"]]
    for run in runs:
        arguments, expected = cases[run.trigger]
        assert placement(outside.triggers.get(session.run_again(run.id, arguments))) == expected


def test_a_group_that_replaced_a_template_is_kept_without_recorded_arguments(cluster, clock):
    worker, outside = cluster.node(), cluster.node()

    @worker.job(name="job", **OPTIONS)
    def job(context: JobContext, tenant="a"):
        context.report(metrics=iter(()))  # These are stored as an empty object.

    cases = {
        job.enqueue().key: ("mail", 8, "tenant:b"),
        job.using(priority=2).enqueue().key: ("mail", 2, "tenant:b"),
        job.using(execution_group="tenant:vip").enqueue().key: ("mail", 8, "tenant:vip"),
        job.using(execution_group=None).enqueue().key: ("mail", 8, None),
    }
    with worker:
        clock.advance()

    session = SchedulerDirectory(outside).open(outside.name, "ada")
    again = {
        run.trigger: session.run_again(run.id, {"tenant": "b"}) for run in outside.history.runs()
    }
    assert {key: placement(outside.triggers.get(new)) for key, new in again.items()} == cases


def test_a_run_again_takes_nothing_from_later_work_with_its_key(cluster, clock):
    worker, outside = cluster.node(), cluster.node()
    job = worker.job(lambda n: None, name="job")
    done = job.using(key="done", execution_group="first").enqueue(1)
    with worker:
        clock.advance()
    job.using(key="done", execution_group="second").enqueue(2)
    session = SchedulerDirectory(outside).open(outside.name, "ada")
    [run] = outside.history.runs()

    assert run.trigger == done.key
    with pytest.raises(ConflictError, match="not recorded"):
        session.run_again(run.id)
    assert outside.triggers.get(session.run_again(run.id, {"n": 1})).execution_group == "first"


def test_a_one_off_that_waits_for_its_retry_still_tells_its_arguments(cluster, clock):
    node = cluster.node()
    node.job(lambda n: 1 / n, name="job", retry=Retry.fixed(1, "1h")).enqueue(0)
    with node:
        clock.advance()
    [run] = node.history.runs()

    assert SchedulerDirectory(node).open(node.name, "ada").past_run(run.id).arguments == {"n": 0}


def test_a_manual_run_counts_against_the_trigger_group_that_stands_in(cluster):
    node = cluster.node(limit_trigger_groups=True)
    first = node.job(lambda: None, name="job").using(group="reports").enqueue()

    again = node.jobs.run_like(node.triggers.get(first))

    assert node.triggers.get(again).execution_group == "reports"


def test_health_names_the_due_work_that_no_live_node_serves(cluster, clock):
    mailer = cluster.node(queues="Mail, sms", node_id="mailer")
    other, outside = cluster.node(queues=["other"], node_id="other"), cluster.node()
    ran = []
    job = mailer.job(lambda: ran.append("job"), name="job")
    mailer.job(lambda: ran.append("start"), name="start", run_at_start=True)
    job.using(queue="later", delay="1h").enqueue()
    with mailer, other:
        clock.advance()
        assert outside.cluster_health().status == "healthy"
        assert [node.queues for node in outside.nodes.list()] == [("mail", "sms"), ("other",)]

        job.using(queue="video", priority=9, delay="1h").enqueue()
        job.using(queue="video").enqueue()
        job.using(queue="other").enqueue()
        job.using(queue="sms", node="other").enqueue()
        clock.advance("2m")

        for health in (outside.cluster_health(), mailer.health()):
            assert health.status == "degraded"
            assert check_named(health, "queues").startswith(
                "no active node serves the due work in other (its nodes lack the code of job),"
                " sms (a trigger of job is pinned to the node other), video. "
            )
    assert ran == []


def test_health_names_the_due_work_that_only_a_node_in_standby_serves(cluster, clock):
    web, video = cluster.node(queues=["default"]), cluster.node(node_id="video")
    job = [node.job(lambda: None, name="job") for node in (web, video)][-1]
    with web, video:
        video.standby()
        eventually(lambda: any(x.name == "standby" for x in web.cluster_health().checks))
        assert web.cluster_health().status == "healthy"
        job.using(queue="video").enqueue()
        job.using(node="video", priority=9).enqueue()
        clock.advance("2m")

        health = web.cluster_health()
        assert health.status == "degraded"
        assert "default (a trigger of job is pinned to the node video), video." in check_named(
            health, "queues"
        )


@pytest.mark.parametrize("older", [0, 60], ids=["alone", "behind a backlog"])
def test_health_names_the_unserved_work_that_waits_in_line(cluster, clock, older):
    limits = {"*": GroupLimit(rate="1/h")}
    web, video = cluster.node(queues=["default"], limits=limits), cluster.node(limits=limits)
    job = [node.job(lambda: None, name="job") for node in (web, video)][-1]
    only_there = video.job(lambda: None, name="only_there")
    with web:
        with video:
            for group in "ab":
                job.using(execution_group=group).enqueue_many([{}] * older)
            clock.advance(1)
            job.using(queue="video", execution_group="c").enqueue_many([{}] * 3)
            only_there.using(execution_group="d").enqueue_many([{}] * 3)
            clock.advance("2m")
            assert web.cluster_health().status == "healthy"
            web.standby()  # Or a claim might put the triggers back in their lanes.
        assert {row.trigger_state for row in cluster.rows("triggers")} == {"BLOCKED"}

        health = web.cluster_health()
    assert check_named(health, "queues").startswith("no active node serves the due work in video.")
    assert check_named(health, "unknown jobs").startswith("no live node has the code of only_there")


@on_one_engine
@pytest.mark.parametrize(("seconds", "status"), [(60, "degraded"), (0, "healthy")])
def test_health_visits_the_lines_of_many_tenants_while_it_has_time(
    cluster, clock, monkeypatch, seconds, status
):
    monkeypatch.setattr(stuck, "_SECONDS_FOR_LINES", seconds)
    monkeypatch.setattr(stuck, "_READ_AT_ONCE", 1)  # Or each line would need 50 jobs to be long.
    limits = {"*": GroupLimit(rate="1/h")}
    web, video = cluster.node(queues=["default"], limits=limits), cluster.node(limits=limits)
    job = [
        node.job(lambda tenant: None, name="job", execution_group="{tenant}")
        for node in (web, video)
    ][-1]
    *others, last = sorted(map(str, range(120)), key=group_line)
    with web:
        with video:
            job.enqueue_many([{"tenant": tenant} for tenant in others] * 2)
            clock.advance(1)
            job.using(queue="video").enqueue_many([{"tenant": last}] * 2)
            clock.advance("2m")
        assert web.cluster_health().status == status


def test_a_trigger_is_parked_if_it_fits_only_a_node_of_another_queue(cluster, clock):
    old, new = cluster.node(queues=["mail"]), cluster.node(queues=["default"])
    old.job(lambda: None, name="job", queue="mail")
    job = new.job(lambda extra: None, name="job", queue="mail")
    with old, new:
        receipt = job.enqueue(1)
        clock.advance()
        assert "takes no argument 'extra'" in old.triggers.get(receipt).problem


def test_triggers_in_line_count_as_due_and_late(cluster, scheduler, clock):
    job = scheduler.job(lambda: None, name="job")
    held = job.using(at=at(minutes=-9)).enqueue()
    job.enqueue()
    in_line = {"trigger_state": "BLOCKED", "py_line": 7, "py_rank": -10}
    cluster.update("triggers", in_line, trigger_name=held.key.name)

    counts = scheduler.triggers.counts()

    assert (counts.due, counts.oldest_due, scheduler.triggers.count_due()) == (2, at(minutes=-9), 2)
    assert "9 minutes late" in check_named(scheduler.cluster_health(overdue="5m"), "backlog")
    for find in (scheduler.triggers.list, scheduler.triggers.browse):
        assert [(each.key, each.unclaimed) for each in find(state="blocked")] == [(held.key, False)]


@pytest.mark.parametrize(
    "backlog",
    [{}, {"trigger_state": "PAUSED"}, {"trigger_state": "BLOCKED", "py_line": 7, "py_rank": -10}],
    ids=["unserved", "paused", "in line"],
)
def test_health_reads_no_backlog(backlog):
    node, steps = Scheduler(queues=["other"]), []
    job, engine = node.job(lambda: None, name="job"), node.store.engine
    with node:
        node.standby()
        job.using(at=datetime.now(UTC) - timedelta(minutes=2)).enqueue_many([{}] * 3000)
        with engine.begin() as connection:
            connection.execute(node.store.tables.triggers.update().values(priority=5, **backlog))
            sqlite = connection.connection.driver_connection
        checker = get_ident()  # The node's threads share this connection.
        sqlite.set_progress_handler(lambda: steps.append(get_ident()), 1)
        health = node.cluster_health(overdue="1h")
        sqlite.set_progress_handler(None, 0)

    assert bool(check_named(health, "queues")) == (backlog.get("trigger_state") != "PAUSED")
    assert 0 < steps.count(checker) < 3000  # Reading a trigger takes at least one step.


def test_recurring_triggers_of_an_earlier_release_are_marked(cluster, monkeypatch):
    monkeypatch.setattr(marking, "_BATCH", 2)
    node = cluster.node(check_in_interval=0.1, check_in_tolerance=30)
    job = cluster.node().job(lambda: None, name="job")
    job.using(key="once").enqueue()
    kinds = [Every("1h"), CalendarInterval(1, "days"), *[Cron("0 3 * * *")] * 3]
    for group, schedule in zip("abcde", kinds, strict=True):
        node.schedule("job", schedule, name=("same", group))

    def unmarked():
        return [row.trigger_name for row in cluster.rows("triggers", py_recurring=0)]

    assert unmarked() == ["once"]
    cluster.update("triggers", {"py_recurring": 0})
    with node:
        eventually(lambda: unmarked() == ["once"])

        far_ahead = ticks(START.replace(year=2999))
        peer = {"instance_name": "old", "last_checkin_time": far_ahead, "checkin_interval": 7500}
        cluster.insert("scheduler_state", **peer)
        cluster.update("triggers", {"py_recurring": 0})
        eventually(lambda: unmarked() == ["once"])

    node.triggers.reschedule(("same", "a"), Once())
    assert sorted(unmarked()) == ["once", "same"]
