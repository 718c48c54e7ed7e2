"""The order in which due triggers fire: by priority, and in turn among equals."""

from random import Random
from types import SimpleNamespace

import pytest

from quartzite import Every
from quartzite.store.queue import floor, search_budget
from quartzite.store.queue.lanes import MOST_PRIORITIES
from tests.scheduler.support import START, at, eventually


@pytest.fixture
def ran():
    return []


@pytest.fixture
def alone(cluster):
    return cluster.node(workers=1, max_ahead=0)


@pytest.fixture
def job(alone, ran):
    return alone.job(lambda label: ran.append(label), name="job")


def labelled(labels):
    return [{"label": label} for label in labels]


def test_an_urgent_job_goes_before_an_older_backlog(alone, job, ran, clock):
    job.using(priority=1).enqueue_many(labelled(range(10)))
    clock.jump(5)
    job.using(priority=100).enqueue("urgent")
    job.using(priority=200, delay=5).enqueue("not due")
    with alone:
        clock.advance()
    assert ran == ["urgent", *range(10)]


def test_an_urgent_job_goes_next_in_the_middle_of_a_drain(alone, ran, clock):
    @alone.job
    def job(label):
        ran.append(label)
        if label == 3:
            job.using(priority=6, queue="other").enqueue("urgent")

    job.enqueue_many(labelled(range(7)))
    with alone:
        clock.advance()
    assert ran == [0, 1, 2, 3, "urgent", 4, 5, 6]


def test_any_number_of_priorities_keeps_its_order(alone, job, ran, clock):
    random, extremes = Random(1), [-(2**31), 2**31 - 1]
    priorities = random.sample(range(-50, 50), MOST_PRIORITIES + 8) + extremes
    for priority in priorities:
        job.using(priority=priority, queue="b" if priority % 7 else "a").enqueue(priority)
        clock.jump(0.001)
    job.using(priority=60, queue="b", delay="1h").enqueue("not due")
    with alone:
        clock.advance()
    assert ran == sorted(priorities, reverse=True)


def test_a_schedule_does_not_wait_behind_a_backlog(alone, job, ran, clock):
    job.enqueue_many(labelled(range(12)))
    alone.schedule(job, Every("1h"), start=at(seconds=5), arguments={"label": "hourly"})
    clock.jump(5)
    with alone:
        clock.advance()
    assert ran.index("hourly") <= 1


def test_schedules_that_catch_up_do_not_starve_one_offs(alone, job, ran, clock):
    alone.schedule(job, Every(1), start=START, misfire="ignore", arguments={"label": "tick"})
    clock.jump(9)
    job.enqueue_many(labelled("aaaa"))
    with alone:
        clock.advance()
    # The schedule loses a turn whenever its last run's completion has its row locked.
    assert ("tick" in ran[:2], ran[:8].count("a")) == (True, 4)
    assert len(ran) == 14


def test_queues_of_one_priority_take_turns(alone, job, ran, clock):
    for queue in "abc":
        job.using(queue=queue).enqueue_many(labelled(queue * 3))
        clock.jump(1)
    with alone:
        clock.advance()
    assert [sorted(ran[turn : turn + 3]) for turn in (0, 3, 6)] == [["a", "b", "c"]] * 3


def test_a_node_runs_only_its_queues(cluster, clock, ran):
    nodes = [cluster.node(queues=["Mail", "sms"], workers=2), cluster.node(workers=2)]
    for name, node in zip(("mailer", "any"), nodes, strict=True):
        job = node.job(lambda label, name=name: ran.append((name, label)), name="job")
    for queue in ("default", "mail", "bulk", "sms"):
        job.using(queue=queue).enqueue_many(labelled([queue] * 3))
    with nodes[0]:
        clock.advance()
    assert sorted(ran) == [("mailer", "mail")] * 3 + [("mailer", "sms")] * 3
    with nodes[1]:
        clock.advance()
    assert sorted(ran[6:]) == [("any", "bulk")] * 3 + [("any", "default")] * 3


def test_a_backlog_without_priorities_still_runs(cluster, alone, job, ran, clock):
    job.enqueue_many(labelled(range(5)))
    cluster.update("triggers", {"priority": None})
    with alone:
        clock.advance()
    assert sorted(ran) == [*range(5)]


def test_a_trigger_that_appears_below_the_floor_is_found(cluster, clock, ran, monkeypatch):
    monkeypatch.setattr(floor, "_QUICK", -1)
    scheduler = cluster.node(poll_interval=0.02)
    job = scheduler.job(lambda label: ran.append(label), name="job")
    job.using(key="unannounced", delay="1d").enqueue("unannounced")
    with scheduler:
        clock.advance("1h")
        job.using(at=START).enqueue("announced")
        eventually(lambda: ran == ["announced"])
        past = cluster.row("triggers", trigger_name="unannounced").next_fire_time - 864 * 10**9
        cluster.update("triggers", {"next_fire_time": past}, trigger_name="unannounced")
        job.enqueue("other")
        eventually(lambda: len(ran) == 3)


def test_searches_are_rationed_for_their_length_and_not_for_one_stall(monkeypatch):
    now, searches, pauses = [0.0], search_budget.SearchBudget(), []
    monkeypatch.setattr(search_budget, "time", SimpleNamespace(monotonic=lambda: sum(now)))
    for seconds in (0.25, 30, 0.25, 2, 2):
        searches.spend(lambda seconds=seconds: now.append(seconds))
        pauses.append(searches.allowed_at - sum(now))
    assert pauses == [5, 5, 5, 5, 40]
