from operator import attrgetter

import pytest

from quartzite import Cron, Pause
from tests.scheduler.support import START, at, ticks

WHY = Pause("billing audit", "ops", START)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def jobs(scheduler, ran):
    return [
        scheduler.job(lambda name: ran.append(name), name=name, group=name) for name in ("a", "b")
    ]


@pytest.mark.parametrize(
    ("pause", "resume", "target", "held"),
    [
        ("triggers.pause", "triggers.resume", [("now", "x")], {"now"}),
        ("jobs.pause", "jobs.resume", [("a", "a")], {"now"}),
        ("triggers.pause_group", "triggers.resume_group", ["x"], {"now", "later"}),
        ("jobs.pause_group", "jobs.resume_group", ["a"], {"now", "later"}),
        ("pause_all", "resume_all", [], {"now", "later", "other"}),
    ],
    ids=["trigger", "job", "trigger group", "job group", "all"],
)
def test_a_pause_says_why(cluster, scheduler, clock, jobs, ran, pause, resume, target, held):
    operator, (a, b) = cluster.node(), jobs
    a.using(key="now", group="x").enqueue("now")
    assert attrgetter(pause)(operator)(*target, " billing audit ", by="ops") == 1
    clock.jump(1)
    assert attrgetter(pause)(operator)(*target, "a second opinion") == 0
    a.using(key="later", group="x").enqueue("later")
    b.using(key="other", group="y").enqueue("other")
    paused = {trigger.key.name: trigger.pause for trigger in operator.triggers.list(state="paused")}
    assert paused == dict.fromkeys(held, WHY)
    assert operator.paused() == (WHY if pause == "pause_all" else None)
    with scheduler:
        clock.advance()
        assert set(ran) == {"now", "later", "other"} - held
        assert attrgetter(resume)(operator)(*target) == len(held)
        clock.advance()
    assert sorted(ran) == ["later", "now", "other"]
    assert cluster.rows("paused_trigger_grps") == cluster.rows("paused_job_grps") == []


def test_the_encoding(cluster, scheduler, jobs):
    jobs[0].using(group="x").enqueue("n")
    scheduler.pause_all("é" * 249 + "😀", by="o" * 300)
    groups = {row.trigger_group for row in cluster.rows("paused_trigger_grps")}
    assert groups == {"x", "_$_ALL_GROUPS_PAUSED_$_"}
    row = cluster.row("triggers")
    assert (row.trigger_state, row.pause_reason, row.paused_by) == ("PAUSED", "é" * 249, "o" * 200)
    scheduler.resume_all()
    row = cluster.row("triggers")
    assert (row.pause_reason, row.paused_by, row.paused_at) == (None, None, None)
    scheduler.jobs.pause(jobs[0], " ")
    row = cluster.row("triggers")
    assert (row.pause_reason, row.paused_by, row.paused_at) == (None, None, ticks(at()))


def test_an_empty_group_can_be_paused(scheduler):
    scheduler.triggers.pause_group("soon", "billing audit", by="ops")
    assert [(group.name, group.pause) for group in scheduler.triggers.groups()] == [("soon", WHY)]


def test_stored_already_paused_and_resumed_late(scheduler, clock, jobs, ran):
    options = {
        "arguments": {"name": "x"},
        "paused": Pause("billing audit", "ops"),
        "misfire": "skip",
    }
    scheduler.schedule(jobs[0], Cron("0 * * * *"), name="t", **options)
    with scheduler:
        clock.advance("150m")
        assert scheduler.triggers.get("t").pause == WHY
        scheduler.triggers.resume("t")
        clock.advance()
    assert ran == []
    assert scheduler.triggers.get("t").next_fire_time == at(hours=3, seconds=-30)


def test_one_trigger_can_be_resumed_in_a_paused_group(scheduler, clock, jobs, ran):
    scheduler.pause_all()
    one, _ = jobs[0].enqueue_many([{"name": "one"}, {"name": "two"}])
    scheduler.triggers.resume(one)
    with scheduler:
        clock.advance()
    assert ran == ["one"]


def test_replacing_a_trigger_keeps_its_pause(scheduler, jobs):
    jobs[0].using(key="k").enqueue("old")
    scheduler.triggers.pause("k", "billing audit", by="ops")
    jobs[0].using(key="k", on_conflict="replace").enqueue("new")
    assert scheduler.triggers.get("k").pause == WHY


@pytest.mark.own_tables
def test_more_triggers_than_one_batch(cluster, scheduler, jobs, monkeypatch):
    monkeypatch.setattr("quartzite.store.admin.finding.BATCH", cluster.scaled(1000))
    count = cluster.scaled(4500)
    jobs[0].enqueue_many([{"name": 1}] * count)
    assert [scheduler.pause_all(), scheduler.resume_all()] == [count, count]


def test_a_pause_holds_what_was_uncommitted_at_the_time(cluster):
    if cluster.database.dialect == "sqlite":
        pytest.skip("one transaction writes at a time")
    scheduler, ran = cluster.node(), []
    job = scheduler.job(lambda: ran.append(1), name="job")
    with scheduler:
        with scheduler.transaction() as connection:
            job.using(connection=connection, key="k").enqueue()
            scheduler.pause_all("billing audit", by="ops")
        cluster.clock.advance()
    assert (ran, scheduler.triggers.get("k").pause) == ([], WHY)
