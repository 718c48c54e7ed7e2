"""The order within a line, through retries, pauses and changes."""

import threading
import uuid
from random import Random

import pytest
from sqlalchemy import select

from quartzite import GroupLimit, JobContext, Retry, Snooze
from quartzite.jobs.firing import FinishedFiring
from quartzite.model.clock import Clock
from quartzite.model.lines import group_line
from quartzite.store.admin import finding, pauses
from quartzite.store.queue import (
    heads,
)
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import Claimant
from quartzite.store.queue.lines import line_columns
from tests.scheduler.lines_support import ONE, ORDERED, calls, claim_by_hand, in_line, register
from tests.scheduler.support import PATIENCE, at, eventually, queue_of
from tests.support.variants import first_on_every_engine


@pytest.mark.parametrize("by", ["limit", "job"])
@pytest.mark.parametrize("max_ahead", [0, 500])
def test_jobs_start_in_order_on_three_nodes(cluster, by, max_ahead):
    limits, tenants = (ONE, "ab") if by == "limit" else ({}, "a")
    options = {"limits": limits, "max_ahead": max_ahead, "workers": 3, "clock": Clock()}
    nodes, ran, count = [cluster.node(**options) for _ in range(3)], [], cluster.scaled(30)
    job = register(nodes, lambda tenant, n: ran.append((tenant, n)), concurrent=by == "limit")
    with nodes[0], nodes[1], nodes[2]:
        job.enqueue_many(calls(tenants, count))
        eventually(lambda: len(ran) == len(tenants) * count)
    for tenant in tenants:
        assert [n for who, n in ran if who == tenant] == [*range(count)]


def test_a_higher_priority_goes_first_in_a_line(cluster, clock, gate):
    scheduler = cluster.node(limits=ONE)
    job = register([scheduler], lambda tenant, n: gate.wait(n))
    job.enqueue_many(calls("a", 3))
    with scheduler:
        gate.arrival()
        job.using(priority=9).enqueue("a", "urgent")
        job.using(key="raised", priority=1).enqueue("a", "raised")
        eventually(lambda: len(in_line(cluster)) == 4)
        scheduler.triggers.update("raised", priority=7)
        eventually(lambda: len(in_line(cluster)) == 4)
        gate.open()
        clock.advance()
    assert gate.seen == [0, "urgent", "raised", 1, 2]


@pytest.mark.parametrize(
    ("limits", "expected"), [(ORDERED, [0, 1, 1, 1, 2, 3, 9]), (ONE, [0, 1, 2, 3, 9, 1, 1])]
)
def test_only_an_ordered_group_waits_for_a_retry(cluster, clock, limits, expected):
    nodes, ran = [cluster.node(limits=limits) for _ in range(2)], []

    def run(tenant, n, context: JobContext):
        ran.append((tenant, n))
        if (tenant, n) == ("a", 1) and context.attempt < 2:
            raise ConnectionError

    job = register(nodes, run, retry=Retry.fixed(2, "1h"))
    job.enqueue_many(calls("ab", 4))
    with nodes[0], nodes[1]:
        clock.advance("30m")
        assert [n for tenant, n in ran if tenant == "b"] == [0, 1, 2, 3]
        job.enqueue("a", 9)
        clock.advance("2h")
    assert [n for tenant, n in ran if tenant == "a"] == expected
    assert cluster.rows("triggers") == []


def test_an_ordered_group_goes_on_once_a_job_has_failed_for_good(cluster, clock):
    scheduler, ran = cluster.node(limits=ORDERED), []
    job = register([scheduler], lambda tenant, n: ran.append(n) or 1 / n)
    job.enqueue_many(calls("a", 3))
    with scheduler:
        clock.advance()
    assert ran == [0, 1, 2]
    assert len(scheduler.failures.list()) == 1


@first_on_every_engine(["handed_back"], handed_back=[True], at_once=[False])
def test_an_ordered_group_waits_for_a_run_that_is_handed_over(cluster, clock, handed_back):
    first, second = (cluster.node(limits=ORDERED) for _ in range(2))
    ran, started = [], threading.Event()

    def run(tenant, n, context: JobContext):
        ran.append(n)
        if not started.is_set():
            started.set()
            context.sleep(PATIENCE)

    job = register([first, second], run)
    job.using(priority=1).enqueue("a", 0)
    first.start()
    assert started.wait(PATIENCE)
    job.enqueue_many(calls("a", 3)[1:])
    first.shutdown(0)
    if handed_back:  # As by a node that claims it just before it stops too.
        [firing] = claim_by_hand(first, Capacity(1)).firings
        unstarted = [FinishedFiring(firing)]
        assert list(queue_of(first).complete("by hand", lambda: uuid.uuid4().hex, unstarted))
    with second:
        clock.advance()
    assert ran == [0, 0, 1, 2]


@pytest.mark.parametrize("peer_has_one", [True, False])
def test_a_line_keeps_its_order_while_its_node_is_away(cluster, monkeypatch, peer_has_one):
    monkeypatch.setattr(heads, "_RELEASED_AT_ONCE", 3)
    scheduler, peer = cluster.node(limits=ORDERED), cluster.node(limits=ORDERED, queues="other")
    job = register([peer, scheduler], lambda tenant, n: None)
    job.enqueue_many(calls("a", 5))
    job.using(queue="other").enqueue_many(calls("a", peer_has_one))
    cluster.update("triggers", line_columns(group_line("t:a"), -10, 0), trigger_state="WAITING")
    claimant = Claimant("peer", peer._registry.by_code, lambda: uuid.uuid4().hex)
    queue_of(peer).claiming.claim(claimant, Capacity(1))
    assert len(in_line(cluster)) == (3 if peer_has_one else 5)

    [firing] = eventually(lambda: claim_by_hand(scheduler, Capacity(1)).firings)

    assert firing.arguments["n"] == 0


@first_on_every_engine(
    ["before", "after"],
    removed=(ONE, {}),
    added=({}, ONE),
    raised=(ONE, {"t:*": GroupLimit(2, "cluster")}),
)
def test_a_non_concurrent_job_keeps_its_order_when_limits_change(
    cluster, monkeypatch, before, after
):
    monkeypatch.setattr("quartzite.store.queue.heads._SECONDS_TO_MOVE", 3600)
    scheduler = cluster.node(limits=before)
    job = register([scheduler], lambda tenant, n: None, concurrent=False)
    job.enqueue_many(calls("a", 6))
    started = [*claim_by_hand(scheduler, Capacity(9)).firings]
    job.enqueue("a", 6)
    scheduler.set_limits(after)
    queue_of(scheduler).claiming.start_over()

    while len(started) < 7:
        cluster.delete("fired_triggers", instance_name="by hand")
        started += eventually(lambda: claim_by_hand(scheduler, Capacity(1, 5)).firings)
        queue_of(scheduler).claiming.freed(started[-1:])

    assert [each.arguments["n"] for each in started] == [*range(7)]


def test_a_pause_keeps_a_triggers_place(cluster, clock, gate):
    scheduler = cluster.node(limits=ONE)
    job = register([scheduler], lambda tenant, n: gate.wait(n))
    for n in range(4):
        job.using(key=f"k{n}").enqueue("a", n)
    with scheduler:
        eventually(lambda: len(in_line(cluster)) == 3)
        scheduler.triggers.pause("k1")
        scheduler.triggers.pause("k2")
        scheduler.triggers.resume("k1")
        gate.open()
        clock.advance()
        assert gate.seen == [0, 1, 3]
        assert scheduler.triggers.get("k2").state == "paused"
        scheduler.triggers.resume("k2")
        eventually(lambda: gate.seen == [0, 1, 3, 2])


@first_on_every_engine(["ending"], retry=["retry"], snooze=["snooze"], rerun=["rerun"])
def test_a_run_that_ends_during_a_pause_stays_first_in_its_group(cluster, clock, gate, ending):
    first, second = nodes = [cluster.node(limits=ORDERED) for _ in range(2)]
    ran = []

    def run(tenant, n, context: JobContext):
        ran.append(n)
        if ran == [0]:
            gate.wait()
            if ending == "rerun":
                context.sleep(PATIENCE)
            raise Snooze("1m") if ending == "snooze" else ConnectionError

    job = register(nodes, run, retry=Retry.fixed(1, "1m"))
    job.using(priority=1).enqueue("a", 0)
    with first:
        gate.arrival()
        job.enqueue_many(calls("a", 3)[1:])
        first.pause_all()
        gate.open()
        first.shutdown(0 if ending == "rerun" else PATIENCE)
    with second:
        clock.advance("30s")
        assert ran == [0]
        assert [each.state for each in second.triggers.list()] == ["paused"] * 3
        second.resume_all()
        clock.advance("2m")
    assert ran == [0, 0, 1, 2]


def test_a_retry_stays_first_if_a_claim_meets_it_before_its_groups_pause_does(cluster, clock):
    scheduler, ran = cluster.node(limits=ORDERED), []
    job = register([scheduler], lambda tenant, n: ran.append(n) or 1 / n, retry=Retry.fixed(1, 30))
    job.enqueue_many(calls("a", 3))
    with scheduler:
        clock.advance()
        cluster.insert("paused_trigger_grps", trigger_group="DEFAULT")
        clock.advance("1m")
        assert ran == [0]
        scheduler.triggers.resume_group("DEFAULT")
        eventually(lambda: len(ran) == 4)
    assert ran == [0, 0, 1, 2]


def test_prefetching_does_not_pass_an_ordered_groups_retry(cluster):
    scheduler, ran = cluster.node(limits=ORDERED, clock=Clock()), []
    count = cluster.scaled(100)

    def run(tenant, n, context: JobContext):
        ran.append(n)
        if n % 9 == 8 and not context.attempt:
            raise ConnectionError

    register([scheduler], run, retry=Retry.fixed(1, 0.01)).enqueue_many(calls("a", count))
    with scheduler:
        eventually(lambda: count - 1 in ran and not cluster.rows("triggers"))
    assert ran == sorted([*range(count), *range(8, count, 9)])


@pytest.mark.parametrize("how", ["remove", "pause", "set_limits"])
def test_an_ordered_group_stops_waiting_for_a_retry_that_no_longer_comes_first(cluster, how):
    scheduler, ran = cluster.node(limits=ORDERED, poll_interval=0.02), []
    job = register([scheduler], lambda tenant, n: ran.append(n) or 1 / n, retry=Retry.fixed(1, 90))
    first, _ = job.enqueue_many(calls("a", 2))
    with scheduler:
        cluster.clock.advance()
        assert ran == [0]
        if how == "set_limits":
            scheduler.set_limits(ONE)
        else:
            getattr(cluster.node().triggers, how)(first)
        eventually(lambda: ran == [0, 1])


def a_failing_job_and_its_follower(cluster, clock):
    scheduler, ran = cluster.node(limits=ORDERED), []
    job = register([scheduler], lambda tenant, n: ran.append(n) or 1 / n, retry=Retry.fixed(1, 90))
    first = job.using(key="first", at=clock.now(), on_conflict="replace")
    first.enqueue("a", 0)
    job.using(delay=1).enqueue("a", 1)
    return scheduler, job, first, ran


@first_on_every_engine(
    ["change", "saved_again"],
    higher=({"priority": 9}, False),
    lower=({"priority": 1}, False),
    queue=({"queue": "other"}, False),
    saved_again=({"priority": 1}, True),
)
def test_a_retry_stays_first_whatever_its_priority_and_queue(cluster, clock, change, saved_again):
    scheduler, job, first, ran = a_failing_job_and_its_follower(cluster, clock)
    with scheduler:
        clock.advance(10)
        if saved_again:
            first.using(**change).enqueue("a", 0)
        else:
            scheduler.triggers.update("first", **change)
        job.using(priority=10).enqueue("a", 2)
        clock.advance(70)
        assert ran == [0]
        clock.advance(10)
    assert ran == [0, 0, 2, 1]


def test_a_change_that_leaves_a_trigger_in_its_line_keeps_its_place(cluster, clock):
    scheduler, _, first, ran = a_failing_job_and_its_follower(cluster, clock)
    with scheduler:
        clock.advance(10)
        scheduler.triggers.update("first", description="It fails.", priority=5)
        clock.advance(10)
        first.enqueue("a", 0)
        clock.advance(10)
        assert ran == [0]
        first.enqueue("a", 2)
        clock.advance()
    assert sorted(ran) == [0, 1, 2]


def test_a_job_keeps_its_order_when_its_group_fills_up_too(cluster, gate):
    scheduler, other_gate = cluster.node(limits={"g": 2}, max_ahead=0), cluster.gate()
    job = register([scheduler], lambda n: gate.wait(n), concurrent=False, execution_group="g")
    other = scheduler.job(lambda: other_gate.wait(), name="other", execution_group="g")
    with scheduler:
        job.enqueue_many([{"n": 0}, {"n": 1}])
        eventually(lambda: len(in_line(cluster)) == 1)
        other.enqueue()
        other_gate.arrival()
        job.enqueue(2)
        eventually(lambda: len(in_line(cluster)) == 2)
        gate.open()
        eventually(lambda: len(gate.seen) == 3)
        other_gate.open()
    assert gate.seen == [0, 1, 2]


def test_a_backlog_keeps_its_order_while_it_is_paused_and_resumed(cluster, monkeypatch):
    """A claim between any two batches would find only the first jobs free to run."""
    scheduler, free = cluster.node(limits=ONE), []
    job = register([scheduler], lambda tenant, n: None)
    names = Random(1).sample("abcdefg", 7)
    for n, name in enumerate(names):
        job.using(key=name, at=at(seconds=n - 9)).enqueue("a", n)
    scheduler.triggers.update(urgent := names.pop(), priority=9)
    retry = {"trigger_state": "BLOCKED", "py_line": 1, "py_rank": -(2**35)}
    cluster.update("triggers", retry, trigger_name=(retried := names.pop()))
    names = [retried, urgent, *names]

    def looking_first(change):
        def batch(tx, **which):
            t = tx.tables.triggers.c
            waiting = select(t.trigger_name).where(t.trigger_state.in_(["WAITING", "BLOCKED"]))
            free.append(set(tx.connection.scalars(waiting)))
            return change(tx, **which)

        return batch

    monkeypatch.setattr(finding, "BATCH", 2)
    for name in ("pause_found", "resume_found"):
        monkeypatch.setattr(pauses, name, looking_first(getattr(pauses, name)))

    assert scheduler.jobs.pause(job) == scheduler.jobs.resume(job) == 7
    assert free == [set(names[:count]) for count in (7, 5, 3, 1, 0, 2, 4, 6)]


@pytest.mark.parametrize("priority", [-(2**31), 2**31 - 1])
def test_a_job_of_any_priority_is_paused_and_resumed(cluster, priority):
    scheduler = cluster.node()
    job = scheduler.job(lambda: None, name="job", priority=priority)
    job.enqueue()

    assert scheduler.jobs.pause(job) == scheduler.jobs.resume(job) == 1


@pytest.mark.parametrize("limits", [ONE, ORDERED])
def test_only_an_ordered_line_waits_for_a_node_on_standby(cluster, gate, limits):
    ours, peer = (cluster.node(limits=limits, queues=[q], poll_interval=0.02) for q in "xy")
    job = register([ours, peer], lambda tenant, n: gate.wait(n))
    with ours, peer:
        for n, queue in enumerate("xyyx"):
            job.using(queue=queue).enqueue("a", n)
            eventually(lambda n=n: gate.seen and len(in_line(cluster)) == n)
        peer.standby()
        eventually(lambda: any(b'"standby":true' in x.manifest for x in cluster.rows("py_nodes")))
        gate.open()
        eventually(lambda: not cluster.rows("fired_triggers"))
        job.using(queue="x").enqueue("b", "other")
        eventually(lambda: "other" in gate.seen and (limits is ORDERED or 3 in gate.seen))
        peer.start()
        eventually(lambda: len(gate.seen) == 5)
    gate.seen.remove("other")
    assert gate.seen == ([0, 3, 1, 2] if limits is ONE else [0, 1, 2, 3])


def test_no_trigger_joins_a_line_ahead_of_one_that_waits_for_a_worker(cluster):
    scheduler = cluster.node(limits=ORDERED)
    job = register([scheduler], lambda tenant: None, concurrent=False)
    other = scheduler.job(lambda: None, name="other", execution_group="t:a", recover=False)
    job.enqueue("b")
    [running] = claim_by_hand(scheduler, Capacity(1)).firings
    first = other.using(at=at(seconds=-1)).enqueue()
    job.enqueue("a")
    assert claim_by_hand(scheduler, Capacity(0, 5)).needs_worker
    cluster.delete("fired_triggers", entry_id=running.id)
    assert [each.trigger for each in claim_by_hand(scheduler, Capacity(5)).firings] == [first.key]
