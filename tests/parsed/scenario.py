"""Takes a scheduler through every statement of the store, and checks what comes back."""

from datetime import date, timedelta
from types import SimpleNamespace
from unittest.mock import patch

from quartzite import (
    CalendarInterval,
    Cron,
    Every,
    GroupLimit,
    History,
    HolidayCalendar,
    JobContext,
    Key,
    Retry,
)
from quartzite.model.lines import group_line
from quartzite.rules import DailyInterval
from quartzite.store.admin import ordering
from quartzite.store.queries import stuck
from quartzite.store.queries.unclustered import status_of_unclustered
from quartzite.store.queue import bookmarks, completions, lost_parents
from quartzite.store.queue.lines import line_columns
from tests.scheduler.support import START, at, eventually, ticks

LONG = "é漢😀" * 1500
LIMITS = {"shared": GroupLimit(1, "cluster"), "off:*": 0, "slow": 1}


def everything(cluster):
    for part in (
        firings,
        schedules,
        reading,
        editing,
        failed_peer,
        failures,
        deploy,
        rename,
        lines,
        shared_line,
        results,
        rarities,
        clean_up,
    ):
        part(cluster)


def firings(cluster):
    history = History(record_arguments=True)
    scheduler, gate, seen = cluster.node(limits=LIMITS, history=history), cluster.gate(), []

    @scheduler.job(description="", retry=Retry.fixed(1, 1))
    def echo(text, context: JobContext):
        seen.append(text)
        if text == "fail":
            raise ValueError(LONG)

    @scheduler.job(concurrent=False, save_data=True, run_at_start=True)
    def alone(context: JobContext):
        context.job_data["runs"] = context.job_data.get("runs", 0) + 1

    @scheduler.job(execution_group="shared")
    def waits(context: JobContext):
        context.report_progress(50, "é")
        gate.wait(context)

    first = echo.using(key="first").enqueue(LONG)
    assert echo.using(key="first", on_conflict="keep").enqueue("lost").status == "kept"
    assert echo.using(key="first", on_conflict="replace").enqueue(LONG).status == "replaced"
    echo.using(after=first).enqueue("second")
    echo.using(execution_group="off:é", key="never").enqueue("never")
    echo.enqueue_many([{"text": "fail"}, {"text": ""}])
    with scheduler.transaction() as connection:
        alone.using(connection=connection).enqueue()
    with scheduler:
        cluster.clock.advance(5)
        echo.using(after=first).enqueue("late")
        cluster.clock.advance()
        waits.enqueue_many([{}, {}])
        context = gate.arrival()
        eventually(lambda: [firing.progress for firing in scheduler.firings.list()] == [50])
        assert scheduler.firings.groups()[0].running == 1
        assert "limit" in scheduler.backlog.explain("never")
        assert scheduler._transactions.read(status_of_unclustered) == "running"
        assert len(scheduler.triggers.browse(state="executing")) == 1
        assert scheduler.firings.interrupt(context.firing_id)
        gate.open()
        cluster.clock.advance()
    assert sorted(seen) == sorted([LONG, "second", "late", "fail", "fail", ""])
    assert scheduler.jobs.get(alone).data == {"runs": 2}
    [run] = scheduler.history.runs(trigger=first.key)
    assert scheduler.history.run(run.id).arguments == {"text": LONG}
    assert scheduler.history.status(echo).failure_count == 1


def schedules(cluster):
    scheduler = cluster.node()
    job = scheduler.job(lambda: None, name="tick", every="1h", start=at(hours=9))
    scheduler.calendars.add("days off", HolidayCalendar([date(2030, 1, 1)]))
    kinds = [Cron("0 * * * *"), CalendarInterval(1, "hour"), DailyInterval(1, "hour"), Every("1h")]
    for number, schedule in enumerate(kinds):
        options = {"start": at(minutes=1), "calendar": "days off", "overlap": "skip"}
        scheduler.schedule(job, schedule, name=f"[{number}]%", group="each", **options)
    scheduler.schedule(job, Every("1d"), name="missed", start=START, misfire="skip")
    cluster.clock.jump(timedelta(minutes=2))
    with scheduler:
        cluster.clock.advance(timedelta(minutes=65))
    fired = {run.trigger.name for run in scheduler.history.runs(job=job)}
    assert fired == {f"[{number}]%" for number in range(len(kinds))}
    assert scheduler.history.misfires(reason="missed", quick=True, count=True).total >= 1


def rename(cluster):
    old, pool, new = cluster.node(), cluster.node(queues="video"), cluster.node()
    before = old.job(lambda: 1 / 0, name="before", every="1h")
    pool.job(lambda: None, name="before", every="1h")
    after = new.job(lambda: None, name="after", every="1h", former_names=["before"])
    before.enqueue()
    with old:
        cluster.clock.advance()
    with new:
        with pool:
            cluster.clock.advance()
        cluster.clock.advance()
        assert new.triggers.get("after").job == after.key
        assert new.history.status(after).failure_count == 2
    new.failures.discard([each.id for each in new.failures.list(job=after)])
    new.jobs.remove(after)


def reading(cluster):
    scheduler = cluster.node()
    triggers, jobs, history = scheduler.triggers, scheduler.jobs, scheduler.history
    keys, one = [job.key for job in jobs.list(count=True)], Key("[1]%", "each")
    assert [found.key for found in triggers.list(name="[1]", state="normal", count=True)] == [one]
    assert [found.key for found in triggers.browse(name="1]%", calendar="days off")] == [one]
    assert len(triggers.list(group="each", skip=1, take=2)) == 2
    cursor, far = triggers.list(group="each", take=1).cursor, scheduler.now() + timedelta(days=999)
    assert len(triggers.list(group="each", take=2, after=cursor)) == 2
    assert [found.key for found in triggers.browse(name="EACH.[1]", next_fire_before=far)] == [one]
    assert len(triggers.browse(state="blocked")) == 0
    assert len(triggers.upcoming(one)) == len(triggers.get_many([one])) * 5
    assert triggers.counts().due == triggers.count_due() == 1
    assert [each.due for each in scheduler.backlog.counts()] == [1]
    assert [job.key.name for job in jobs.browse(name="ECH")] == ["echo"]
    assert len(jobs.sample_triggers(keys)) == len(jobs.get_many(keys)) == 4
    assert {group.name for group in triggers.groups()} == {"DEFAULT", "each"}
    assert len(history.runs(result="failed", since=START, quick=True)) == 2
    assert len(history.statuses(name="e")) < len(history.statuses_of(keys))
    assert history.durations(job="echo").runs > len(history.statuses(failing=True))
    assert history.backfill_progress(one, START).waiting == 0
    assert [each.due for each in scheduler.backlog.queues()] == [len(scheduler.backlog.list())]
    assert history.statistics(START, at(hours=2), "1h")[0].failed == 2
    assert [calendar.name for calendar in scheduler.calendars.list()] == ["days off"]
    assert scheduler.calendars.names() == ["days off"]
    assert (scheduler.stored_names(), scheduler.info().stored) == (["quartzite"], True)
    assert not cluster.node(name="other").info().stored
    assert scheduler.cluster_health(overdue="1s").status == "unhealthy"
    scheduler.job(lambda: None, name="idle").using(delay="9d").enqueue()
    checks = cluster.node(require={"idle": "1h"}).cluster_health().checks
    assert "has not succeeded yet" in [check.message for check in checks]


def editing(cluster):
    scheduler = cluster.node()
    triggers, one = scheduler.triggers, Key("[0]%", "each")
    job = scheduler.job(lambda: None, name="tick")
    triggers.update(one, description="é", priority=9, data={"a": ""})
    triggers.reschedule(one, Every("2h"))
    assert triggers.backfill(Key("[1]%", "each"), START, at(minutes=30)).scheduled
    scheduler.calendars.add("days off", HolidayCalendar([]), replace=True)
    assert triggers.pause_group("each", "why", by="whom") == 4
    scheduler.schedule(job, Every("1h"), group="each", calendar="days off")
    assert triggers.resume_group("each") == 5
    assert scheduler.pause_all() == scheduler.resume_all() > 5
    paused = scheduler.pause_all("all")
    assert triggers.pause_group("each", "its own") == 0
    assert 0 < scheduler.resume_all(keep_others=True) < paused
    assert [each.pause.reason for each in scheduler.pauses.list(group="each")] == ["its own"]
    assert triggers.resume_group("each", keep_others=True) == 5
    copy = scheduler.jobs.add(job, "copy", durable=False)
    assert triggers.remove(scheduler.schedule(copy, Every("1h")).key) == 1
    assert scheduler.jobs.get(copy) is None
    assert triggers.remove_group("each") == 5
    assert scheduler.calendars.remove("days off")
    scheduler.jobs.add(job, "other", group="spare")
    assert scheduler.jobs.remove_group("spare") == 1


def failed_peer(cluster):
    scheduler, runs = cluster.node(check_in_interval=0.1, check_in_tolerance=30), []
    job = scheduler.job(lambda: runs.append(1), name="cut")
    job.using(key="cut").enqueue()
    begun = {"trigger_state": "COMPLETE", "prev_fire_time": ticks(START), "next_fire_time": None}
    cluster.update("triggers", begun, trigger_name="cut")
    cluster.insert("scheduler_state", instance_name="dead", last_checkin_time=1, checkin_interval=1)
    cluster.insert(
        "fired_triggers", entry_id="1", trigger_name="cut", trigger_group="DEFAULT",
        instance_name="dead", fired_time=ticks(START), sched_time=ticks(START), priority=5,
        state="EXECUTING", job_name="cut", job_group=job.key.group, requests_recovery=True,
    )  # fmt: skip
    with scheduler:
        eventually(lambda: runs and [node.state for node in scheduler.nodes.list()] == ["alive"])
        [joined] = scheduler.nodes.list()
        eventually(lambda: scheduler.nodes.list().items[0].last_check_in > joined.last_check_in)
    assert runs == [1]
    [dead] = scheduler.nodes.failed()
    assert scheduler.history.attempts(dead.runs[0].id).outcome == "succeeded"


def failures(cluster):
    scheduler = cluster.node()
    job = scheduler.job(lambda: 1 / 0, name="fails")
    parent = job.using(key="failed").enqueue()
    job.using(after=parent).enqueue()
    with scheduler:
        cluster.clock.advance()
    job.using(after=parent).enqueue()
    [failure] = scheduler.failures.list(job=job, error="zero", since="1d", count=True)
    assert scheduler.failures.get(failure.id) == failure
    assert failure.continuations == 2
    [group] = scheduler.failures.groups(error_type="ZeroDivisionError")
    assert (group.count, scheduler.history.attempts(failure.id).outcome) == (1, "kept")
    job.using(key="failed", delay="1h").enqueue()
    assert scheduler.failures.retry(job=job) == 1
    assert scheduler.jobs.pause(job) == scheduler.jobs.resume(job) == 4
    with scheduler:
        cluster.clock.advance()
    job.using(after=job.enqueue()).enqueue()
    assert scheduler.jobs.remove(job)
    assert scheduler.failures.discard() == 2


def deploy(cluster):
    old, new, runs = cluster.node(queues=["default"]), cluster.node(), []
    old.job(lambda: None, name="build")
    build = new.job(lambda branch: runs.append(branch), name="build", concurrent=False)
    build.enqueue("main")
    build.using(queue="slow").enqueue("main")
    nightly = new.schedule(build, Cron("0 0 1 1 *"), arguments={"branch": "main"})
    cluster.update("triggers", {"py_recurring": 0})
    with old:
        cluster.clock.advance("2m")
        assert "takes no argument 'branch'" in str(old.health().checks)
        assert "due work in slow" in str(old.health().checks)
        assert len(old.triggers.browse(queue="slow")) == 1
        eventually(lambda: cluster.row("triggers", trigger_name=nightly.key.name).py_recurring)
        with new:
            cluster.clock.advance()
    assert runs == ["main", "main"]


def lines(cluster):
    paced = GroupLimit(1, "cluster", rate="1/s", ordered=True)
    limits = {"paced": paced, "_": GroupLimit(9, "cluster")}
    scheduler, runs = cluster.node(limits=limits, workers=2), []
    job = scheduler.job(lambda text: runs.append(len(text)), name="paced")
    job.using(execution_group="paced").enqueue_many([{"text": ""}] * 3)
    with scheduler:
        cluster.clock.advance()
        with patch.object(stuck, "_READ_AT_ONCE", 2):  # The two oldest, and the line's first two.
            assert len(scheduler._transactions.read(lambda tx: stuck.due_in_lines(tx, tx.now))) == 4
        reasons = [each.reason for each in scheduler.backlog.list()]
        assert sum("1/s" in reason for reason in reasons) == 2, reasons
        cluster.clock.advance(3)
    with cluster.node(workers=200) as scheduler:  # So many leave little room for each one's data.
        scheduler.job(lambda text: runs.append(len(text)), name="paced", recover=False)
        job.using(delay=1).enqueue(LONG * 4)
        cluster.clock.advance("1h")
    assert runs == [0, 0, 0, 4 * len(LONG)]
    job.enqueue_many([{"text": ""}] * 3)
    with cluster.node(limits=limits, workers=1) as scheduler:
        scheduler.job(lambda text: None, name="paced")
        cluster.clock.advance()
        eventually(lambda: cluster.rows("py_rates") == [])
    assert scheduler.jobs.remove(job)


def shared_line(cluster):
    limits, gate = {"_": GroupLimit(3, "cluster")}, cluster.gate()
    busy, idle = (cluster.node(limits=limits, workers=1, max_ahead=0) for _ in range(2))
    busy.job(gate.wait, name="slow").enqueue_many([{}] * 4)
    quick = idle.job(lambda: None, name="quick")
    with busy, idle, patch.object(bookmarks.Bookmarks, "expire"):
        gate.arrival()
        place = line_columns(group_line("_"), -10, 0)
        cluster.update("triggers", place, job_name="slow", trigger_state="WAITING")
        quick.enqueue_many([{}] * 3)
        eventually(lambda: not cluster.rows("triggers", job_name="quick"))
        gate.open()
        cluster.clock.advance()


def results(cluster):
    scheduler, broken = cluster.node(), {"bad"}
    job = scheduler.job(
        lambda name: LONG * (1 // (name not in broken)), name="part", keep_result=True
    )
    plain = scheduler.job(lambda: None, name="plain")
    parts = job.enqueue_many([{"name": "good"}, {"name": "bad"}])
    last, named = job.using(after=parts).enqueue("last"), plain.using(key="named").enqueue()
    assert scheduler.results.get(last).parents == 2
    with patch.object(lost_parents, "_PAGE", 1):
        page = scheduler._transactions.read(
            lambda tx: lost_parents.search(tx, lost_parents.Cursor())
        )
        assert all(page.next)
        scheduler._transactions.read(lambda tx: lost_parents.search(tx, page.next))
    with scheduler:
        cluster.clock.advance()
        assert scheduler.results.get(named).status == "succeeded"
        assert scheduler.results.get(last).status == "skipped"
        scheduler._lifecycle.node._maintenance.sweep()
        broken.clear()
        scheduler.failures.retry(job=job)
        cluster.clock.advance()
        assert scheduler.results.wait(last).value == LONG

        cancelled, vanished = plain.using(delay="1h").enqueue_many([{}, {}])
        broken.add("bad")
        failed = job.enqueue("bad")
        last = plain.using(after=[cancelled, vanished, failed]).enqueue()
        cluster.clock.advance()
        named = [plain.using(key=key, delay="1h").enqueue() for key in ("one", "two")]
        plain.using(execution_group="flood", delay="1h").enqueue()
        assert scheduler.triggers.cancel(execution_group="flood", dry_run=True) == 1
        by_group = cluster.node(limit_trigger_groups=True).triggers
        assert len(by_group.browse(execution_group="flood")) == 1
        assert by_group.cancel(execution_group="flood", queue="default") == 1
        assert (
            ordering.last_first(scheduler._transactions, [cancelled.key, last.key])[0] == last.key
        )
        assert scheduler.cancel([cancelled, *named]) == 3
        cluster.delete("simple_triggers", trigger_name=vanished.key.name)
        cluster.delete("triggers", trigger_name=vanished.key.name)
        scheduler._lifecycle.node._maintenance.sweep()
        assert scheduler.failures.discard(job=job) == 1
        scheduler._lifecycle.node._maintenance.sweep()
    assert scheduler.results.get(last).error == "1 of its 3 parents failed."
    assert cluster.rows("py_parents") == []
    assert scheduler.jobs.remove(job)
    assert scheduler.jobs.remove(plain)


def rarities(cluster):
    scheduler, runs = cluster.node(), []
    job = scheduler.job(lambda: runs.append(1), name="rare")
    unwanted = job.using(after=job.enqueue(), when="failure").enqueue()
    job.using(after=unwanted).enqueue()
    with scheduler:
        cluster.clock.advance()
    assert runs == [1]

    # Where letter case does not count, this job's status meets that of the one before it.
    assert scheduler.jobs.remove(job)
    with cluster.node() as scheduler:
        scheduler.job(lambda: None, name="RARE").enqueue()
        cluster.clock.advance()
    assert scheduler.history.status("RARE").run_count == 1

    scheduler.actions.create_table()
    assert scheduler.actions.record("é", "pause", "", LONG)
    assert [(action.actor, action.target) for action in scheduler.actions.list()] == [("é", None)]

    gone = SimpleNamespace(id="gone")
    scheduler._transactions.write(lambda tx: completions.abandon(tx, gone, "refused"))


def clean_up(cluster):
    cluster.node().clear()
    cluster.clock.jump(timedelta(hours=3))
    with cluster.node(history=History(keep="2h", max_rows=2, max_rows_per_job=1)):
        eventually(lambda: cluster.rows("job_status") == [])
    assert cluster.rows("execution_history") == cluster.rows("triggers") == []
