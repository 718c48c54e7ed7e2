"""Triggers that wait in line for a busy job or a full group: order, fairness and wake-ups."""

import math
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

import pytest
from sqlalchemy import create_engine, func, select

from quartzite import Every, GroupLimit, HolidayCalendar, JobContext, Retry, Snooze, SqlStore
from quartzite.jobs.firing import FinishedFiring
from quartzite.model.clock import Clock
from quartzite.model.lines import group_line
from quartzite.runner import workers
from quartzite.runner.deployment import Deployment
from quartzite.runner.prefetch import PrefetchLimit
from quartzite.store.admin import pauses
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import (
    candidates,
    claiming,
    claims,
    floor,
    heads,
    ready_lines,
    search_budget,
    sources,
    sweeps,
)
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import Claimant
from quartzite.store.queue.lines import line_columns
from tests.scheduler.support import PATIENCE, START, at, eventually, queue_of
from tests.support.selection import ENGINES
from tests.support.variants import first_on_every_engine

NO_SKIPPING = ("sqlite", "firebird")
ONE = {"t:*": GroupLimit(1, "cluster")}
ORDERED = {"t:*": GroupLimit(1, "cluster", ordered=True)}
LOCK_FIRST_WAITING = (
    "SELECT FROM qrtz_triggers WHERE trigger_state = 'WAITING' "
    "ORDER BY trigger_name LIMIT 1 FOR UPDATE"
)


def register(nodes, function, **options):
    options.setdefault("execution_group", "t:{tenant}")
    return [node.job(function, name="job", **options) for node in nodes][-1]


def calls(tenants, count):
    return [{"tenant": tenant, "n": n} for tenant in tenants for n in range(count)]


def in_line(cluster):
    return [row for row in cluster.rows("triggers", trigger_state="BLOCKED") if row.py_line]


def claim_by_hand(scheduler, capacity):
    claimant = Claimant("by hand", scheduler._registry.by_code, lambda: uuid.uuid4().hex)
    claim = partial(queue_of(scheduler).claiming.claim, claimant, capacity)
    first = claim()  # On PostgreSQL, this one takes only plain one-offs.
    return first if first.firings or first.needs_worker else claim()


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


def test_a_backlog_is_set_aside_once_and_delays_no_other_tenant(cluster, gate):
    scheduler, count = cluster.node(limits=ONE, workers=2), cluster.scaled(200)
    job = register([scheduler], lambda tenant, n: gate.wait(tenant))
    job.enqueue_many(calls(["big"], count) + calls(["small"], 1))
    with scheduler:
        assert {gate.arrival(), gate.arrival()} == {"big", "small"}
        assert len(in_line(cluster)) == scheduler.triggers.count_due() == count - 1
        assert scheduler._transactions.read(sweeps.stranded) == []
        scheduler.standby()
        gate.open()


def test_tenants_take_turns_when_there_are_more_of_them_than_workers(cluster, clock):
    scheduler, ran = cluster.node(limits=ONE, workers=2, max_ahead=0), []

    def run(tenant, n):
        ran.append(tenant)

    job = register([scheduler], run)
    job.enqueue_many(calls("abc", 6))
    with scheduler:
        clock.advance()
    assert Counter(ran) == dict.fromkeys("abc", 6)
    assert set(ran[:9]) == set("abc")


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


def test_a_line_is_handed_between_nodes_that_serve_different_queues(cluster, clock, gate):
    nodes = [cluster.node(limits=ONE, queues=[queue]) for queue in "xy"]
    job = register(nodes, lambda tenant, n: gate.wait(n))
    with nodes[0], nodes[1]:
        for n, queue in enumerate("xyxxy"):
            job.using(queue=queue).enqueue("a", n)
            eventually(lambda n=n: gate.seen and len(in_line(cluster)) == n)
        gate.open()
        eventually(lambda: len(gate.seen) == 5)
    assert gate.seen == [0, 1, 2, 3, 4]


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


def test_a_trigger_that_no_live_node_can_run_does_not_block_its_line(cluster, clock, gate):
    staying, leaving = (cluster.node(limits=ONE, queues=[queue]) for queue in "xy")
    job = register([staying, leaving], lambda tenant, n: gate.wait(n))
    with staying:
        job.using(queue="x").enqueue("a", 0)
        gate.arrival()
        with leaving:
            job.using(queue="y").enqueue("a", "orphan")
            eventually(lambda: in_line(cluster))
        job.using(queue="x").enqueue("a", 1)
        gate.open()
        clock.advance()
    assert gate.seen == [0, 1]
    assert cluster.row("triggers").trigger_state == "WAITING"


@pytest.mark.parametrize("by", ["limit", "job"])
def test_a_line_outlives_its_node_and_its_cause(cluster, clock, gate, by):
    old, new = cluster.node(limits=ONE if by == "limit" else {}), cluster.node()
    job = register([old], lambda tenant, n: gate.wait(n), concurrent=by == "limit")
    job.enqueue_many(calls("a", 5))
    with old:
        gate.arrival()
        eventually(lambda: len(in_line(cluster)) == 4)
        old.standby()
        gate.open()
    together = threading.Barrier(4)
    register([new], lambda tenant, n: together.wait(PATIENCE))
    with new:
        eventually(lambda: not cluster.rows("triggers"))
    assert not together.broken


def test_a_lost_wake_up_is_mended(cluster, monkeypatch):
    monkeypatch.setattr(claiming.Claiming, "freed", lambda *_: None)
    scheduler, ran = cluster.node(limits=ONE, poll_interval=0.02, max_ahead=0), []
    register([scheduler], lambda tenant, n: ran.append(n)).enqueue_many(calls("a", 4))
    with scheduler:
        eventually(lambda: ran == [0, 1, 2, 3])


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


@pytest.mark.parametrize("server", [e for e in ENGINES if e not in NO_SKIPPING], indirect=True)
@pytest.mark.parametrize("limits", [ONE, ORDERED])
def test_only_an_ordered_group_waits_for_a_callers_lock(cluster, monkeypatch, limits):
    monkeypatch.setattr(sources.LockWaits, "locked_for", lambda *_: math.inf)
    scheduler, ran = cluster.node(limits=limits, poll_interval=0.02), []
    job = register([scheduler], lambda tenant, n: ran.append(n))
    for n in range(3):
        job.using(key=f"k{n}").enqueue("a", n)
    with scheduler.transaction() as connection:
        job.using(key="k0", on_conflict="keep", connection=connection).enqueue("a", "lost")
        scheduler.start()
        for other in range(4):
            job.enqueue("b", "other")
            eventually(lambda other=other: ran.count("other") > other)
        if limits is ONE:
            eventually(lambda: 2 in ran)
    eventually(lambda: len(ran) == 7)
    assert [n for n in ran if n != "other"] == ([1, 2, 0] if limits is ONE else [0, 1, 2])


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


@first_on_every_engine(
    ["change", "saved_again"],
    higher=({"priority": 9}, False),
    lower=({"priority": 1}, False),
    queue=({"queue": "other"}, False),
    saved_again=({"priority": 1}, True),
)
def test_a_retry_stays_first_whatever_its_priority_and_queue(cluster, clock, change, saved_again):
    scheduler, ran = cluster.node(limits=ORDERED), []
    job = register([scheduler], lambda tenant, n: ran.append(n) or 1 / n, retry=Retry.fixed(1, 90))
    first = job.using(key="first", at=clock.now(), on_conflict="replace")
    first.enqueue("a", 0)
    job.using(delay=1).enqueue("a", 1)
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
    scheduler, ran = cluster.node(limits=ORDERED), []
    job = register([scheduler], lambda tenant, n: ran.append(n) or 1 / n, retry=Retry.fixed(1, 90))
    first = job.using(key="first", at=clock.now(), on_conflict="replace")
    first.enqueue("a", 0)
    job.using(delay=1).enqueue("a", 1)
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


def test_a_backlog_under_a_rate_and_a_busy_job_is_set_aside_once(cluster, clock, monkeypatch):
    scheduler, ran = cluster.node(limits={"g": GroupLimit(rate="1/s")}, max_ahead=0), []
    joined, line_columns = [], claims.line_columns
    monkeypatch.setattr(claims, "line_columns", lambda *a: joined.append(a) or line_columns(*a))
    job = register([scheduler], lambda n: ran.append(n), concurrent=False, execution_group="g")
    other = scheduler.job(lambda n: ran.append(n), name="other", execution_group="g")
    for n in range(10):
        (other if n in (4, 5, 6) else job).using(at=at(seconds=n - 10)).enqueue(n)
    with scheduler:
        clock.advance(9)
    assert ran == [*range(10)]
    assert len(joined) < 10


def test_tenants_that_wait_for_one_busy_job_are_woken_by_its_end(cluster, monkeypatch):
    monkeypatch.setattr(claiming.Claiming, "_survey_at", lambda _: math.inf)
    scheduler, ran = cluster.node(limits=ORDERED), []
    job = register([scheduler], lambda tenant, n: ran.append((tenant, n)), concurrent=False)
    job.enqueue_many(calls("abc", 2))
    with scheduler:
        eventually(lambda: len(ran) == 6)
    assert all(ran.index((tenant, 0)) < ran.index((tenant, 1)) for tenant in "abc")


def test_only_one_firing_follows_each_in_a_series(cluster):
    scheduler = cluster.node(limits=ONE)
    job = register([scheduler], lambda tenant: None, concurrent=False)
    other = scheduler.job(lambda tenant: None, name="other", execution_group="t:{tenant}")
    for n, (each, tenant) in enumerate([(job, "a"), (other, "a"), (job, "b")]):
        each.using(at=at(seconds=n - 10)).enqueue(tenant)
    first, *rest = claim_by_hand(scheduler, Capacity(5, 5)).firings
    assert [each.follows for each in rest] == [first.id]


def test_a_firing_that_waits_in_a_series_counts_against_a_nodes_limit(cluster, gate, monkeypatch):
    monkeypatch.setattr(PrefetchLimit, "ahead", lambda _: 10)
    monkeypatch.setattr(workers, "LONGEST_WAIT", PATIENCE)
    scheduler = cluster.node(limits={"t:*": 1})
    job = register([scheduler], lambda tenant, n: gate.wait(tenant), concurrent=False)
    other = scheduler.job(lambda: gate.wait("other"), name="other", execution_group="t:b")
    job.enqueue_many(calls("ab", 1))
    with scheduler:
        gate.arrival()
        other.enqueue()
        eventually(lambda: in_line(cluster) or len(gate.seen) > 1)
        gate.open()
        eventually(lambda: len(gate.seen) == 3)
    assert gate.seen == ["a", "b", "other"]


def test_a_line_whose_heads_are_a_busy_peers_is_left_alone(cluster, clock, monkeypatch):
    monkeypatch.setattr(Deployment, "announce", lambda *_: None)  # So it only seems busy.
    limits = {"t:*": GroupLimit(rate="5/s")}
    busy, idle = (cluster.node(limits=limits, queues=[queue], workers=2) for queue in "xy")
    register([idle, busy], lambda tenant, n: None, queue="x").enqueue_many(calls("a", 10))
    with busy:
        clock.advance()
        busy.standby()
        clock.jump(2)
        assert not claim_by_hand(idle, Capacity(2)).more


@pytest.mark.parametrize("server", [e for e in ENGINES if e not in NO_SKIPPING], indirect=True)
def test_a_locked_trigger_keeps_its_turn_in_line_for_a_while(cluster, gate, monkeypatch):
    monkeypatch.setattr(sources.LockWaits, "locked_for", lambda *_: 15.0)  # A frozen node's.
    scheduler = cluster.node(limits=ONE, poll_interval=0.02, max_ahead=0)
    job = register([scheduler], lambda tenant, n: gate.wait(n))
    for n in range(4):
        job.using(key=f"k{n}").enqueue("a", n)
    with scheduler:
        eventually(lambda: len(in_line(cluster)) == 3)
        with scheduler.transaction() as connection:
            job.using(key="k1", on_conflict="keep", connection=connection).enqueue("a", "lost")
            gate.open()
            eventually(lambda: not cluster.rows("fired_triggers"))
            job.enqueue("b", "other")
            eventually(lambda: "other" in gate.seen)
            assert gate.seen == [0, "other"]
            monkeypatch.setattr(sources.LockWaits, "locked_for", lambda *_: 20.0)
            eventually(lambda: 3 in gate.seen)
        eventually(lambda: gate.seen == [0, "other", 2, 3, 1])


@pytest.mark.parametrize("server", [e for e in ENGINES if e not in NO_SKIPPING], indirect=True)
def test_a_glance_at_a_locked_trigger_does_not_hide_that_its_job_is_busy(cluster):
    scheduler = cluster.node(limits=ONE)
    job = register([scheduler], lambda tenant: None, concurrent=False)
    other = scheduler.job(lambda tenant: None, name="other", execution_group="t:{tenant}")
    job.enqueue_many({"tenant": tenant} for tenant in "ab")
    assert len(claim_by_hand(scheduler, Capacity(2)).firings) == 1
    locked = job.using(key="locked", on_conflict="keep")
    locked.enqueue("b")
    other.enqueue("c")
    with scheduler.transaction() as connection:
        locked.using(connection=connection).enqueue("b")
        firings = claim_by_hand(scheduler, Capacity(5)).firings
    assert [each.job.name for each in firings] == ["other"]


@pytest.mark.parametrize("server", [e for e in ENGINES if e not in NO_SKIPPING], indirect=True)
def test_a_lock_in_another_group_does_not_reorder_this_one(cluster):
    scheduler = cluster.node(limits=ONE)
    job = register([scheduler], lambda tenant: None, concurrent=False)
    other = scheduler.job(lambda tenant: None, name="other", execution_group="t:{tenant}")
    locked = job.using(key="locked", on_conflict="keep", at=at(seconds=-1))
    locked.enqueue("a")
    first, _ = job.enqueue("b"), other.enqueue("b")
    with scheduler.transaction() as connection:
        locked.using(connection=connection).enqueue("a")
        firings = claim_by_hand(scheduler, Capacity(5)).firings
    assert [each.trigger for each in firings] == [first.key]


def test_a_peer_that_fills_a_jobs_group_is_told_that_the_job_waits(postgres_cluster):
    cluster, limits = postgres_cluster, {"g": GroupLimit(2, "cluster")}
    ours, peer = (cluster.node(limits=limits, poll_interval="1h", max_ahead=0) for _ in range(2))
    first, fillers = cluster.gate(), cluster.gate()
    job = register([peer, ours], lambda n: first.wait(n), concurrent=False, execution_group=None)
    filler = peer.job(lambda: fillers.wait(), name="filler", execution_group="g")
    with ours:
        job.enqueue(0)
        first.arrival()
        filler.enqueue_many([{}] * 2)
        with peer:
            fillers.arrival(), fillers.arrival()
            job.using(execution_group="g").enqueue(1)
            eventually(lambda: in_line(cluster))
            first.open()
            eventually(lambda: peer._lifecycle.node._dispatcher._claiming._sources.lines._behind)
            fillers.open()
            assert first.arrival() == 1


def test_room_in_a_group_starts_a_job_whose_last_run_has_ended_on_a_peer(cluster):
    scheduler = cluster.node(limits={"g": GroupLimit(2, "cluster")})
    job = register([scheduler], lambda: None, concurrent=False, execution_group=None)
    claimant = Claimant("by hand", scheduler._registry.by_code, lambda: uuid.uuid4().hex)
    node = queue_of(scheduler).claiming
    job.enqueue()
    scheduler.job(lambda: None, name="filler", execution_group="g").enqueue_many([{}] * 2)
    running = eventually(lambda: node.claim(claimant, Capacity(5)).firings)
    waiting = job.using(execution_group="g").enqueue()
    eventually(lambda: node.claim(claimant, Capacity(5)).moved)
    for each in running:
        cluster.delete("fired_triggers", entry_id=each.id)

    node.freed([each for each in running if not each.exclusive])

    assert [each.trigger for each in node.claim(claimant, Capacity(5)).firings] == [waiting.key]


def test_a_node_that_cannot_run_a_waiting_job_does_not_keep_waking_its_peers(cluster, monkeypatch):
    with_code, without = cluster.node(), cluster.node()
    gate, told = cluster.gate(), []
    job = register([with_code], lambda tenant: gate.wait(), concurrent=False, execution_group="g")
    other = without.job(lambda: None, name="other")
    claimant = Claimant("by hand", without._registry.by_code, lambda: uuid.uuid4().hex)
    node = queue_of(without).claiming
    with with_code:
        job.enqueue("a")
        gate.arrival()
        job.enqueue("a")
        eventually(lambda: in_line(cluster))
        other.using(delay="1d").enqueue()
        here = threading.current_thread()
        monkeypatch.setattr(
            Transaction, "wake_at", lambda *_: told.append(threading.current_thread())
        )
        for _ in range(3):
            node.start_over()
            node.next_due(claimant)
            node.claim(claimant, Capacity(5))
        monkeypatch.undo()
        gate.open()
    assert here not in told


@first_on_every_engine(["at_once"], at_once=(100,), in_passes=(4,))
def test_a_backlog_keeps_its_order_while_it_is_paused_and_resumed(cluster, monkeypatch, at_once):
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

    monkeypatch.setattr(pauses, "BATCH", 2)
    monkeypatch.setattr(pauses, "_FOUND_AT_ONCE", at_once)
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


def test_a_series_takes_one_place_in_its_group(cluster):
    scheduler = cluster.node(limits={"t:*": 2})
    job = register([scheduler], lambda tenant, n: None, concurrent=False)
    other = scheduler.job(lambda: None, name="other", execution_group="t:a")
    job.enqueue_many(calls("a", 4))
    other.enqueue_many([{}] * 2)
    firings = claim_by_hand(scheduler, Capacity(5, 5)).firings
    assert [(each.job.name, each.follows is None) for each in firings] == [
        ("job", True),
        *[("job", False)] * 3,
        ("other", True),
    ]


def test_a_group_that_the_cluster_forbids_does_not_hold_up_its_job(cluster, clock, gate):
    nodes = [cluster.node(max_ahead=0) for _ in range(2)]
    job = register(nodes, lambda tenant, n: gate.wait(tenant), concurrent=False)
    job.enqueue_many(calls("ab", 2))
    with nodes[0], nodes[1]:
        eventually(lambda: len(in_line(cluster)) == 3)
        for node in nodes:
            node.set_limits({"t:a": GroupLimit(0, "cluster")})
        gate.open()
        clock.advance()
    assert gate.seen == ["a", "b", "b"]


def test_schedules_share_a_rate_and_a_calendar_moves_one_out_of_line(cluster, clock):
    scheduler, ran = cluster.node(limits={"t:*": GroupLimit(rate="1/10s")}), []
    job = register([scheduler], lambda tenant, n: ran.append(n))
    scheduler.calendars.add("off", HolidayCalendar([]))
    for n, calendar in enumerate([None, None, "off"]):
        arguments = {"tenant": "a", "n": n}
        scheduler.schedule(job, Every(1), name=f"s{n}", arguments=arguments, calendar=calendar)
    with scheduler:
        clock.advance(55)
        assert Counter(ran) == {0: 2, 1: 2, 2: 2}
        clock.advance(2)
        assert len(in_line(cluster)) == 3
        scheduler.calendars.add("off", HolidayCalendar([START.date()]), replace=True)
        assert {row.trigger_name for row in in_line(cluster)} == {"s0", "s1"}


@pytest.mark.parametrize("limit", [None, 2, GroupLimit(1, "cluster")])
def test_tenants_take_turns_at_a_non_concurrent_job(cluster, clock, gate, limit):
    scheduler = cluster.node(limits={} if limit is None else {"t:*": limit}, max_ahead=0)
    job = register([scheduler], lambda tenant, n: gate.wait(f"{tenant}{n}"), concurrent=False)
    job.enqueue_many(calls("a", 4) + calls("bc", 2))
    with scheduler:
        eventually(lambda: len(in_line(cluster)) == 7)
        gate.open()
        clock.advance()
    assert gate.seen == ["a0", "b0", "c0", "a1", "b1", "c1", "a2", "a3"]


@pytest.mark.parametrize("full", ["t:a", None])
def test_a_full_group_does_not_hold_up_its_jobs_other_groups(cluster, clock, full):
    scheduler, ran = cluster.node(limits={full or "_": GroupLimit(rate="1/h")}), []
    job = register([scheduler], lambda n: ran.append(n), concurrent=False, execution_group=None)
    for n, group in enumerate([full] * 3 + ["t:b"] * 2):
        job.using(execution_group=group, delay=n).enqueue(n)
    with scheduler:
        clock.advance(10)
        assert ran == [0, 3, 4]
        clock.advance("3h")
    assert ran == [0, 3, 4, 1, 2]


def test_the_next_at_a_job_is_found_among_more_lines_than_are_woken(cluster, gate, monkeypatch):
    monkeypatch.setattr(ready_lines, "_RIVALS_AT_ONCE", 1)
    monkeypatch.setattr(claiming.Claiming, "_survey_at", lambda _: math.inf)
    scheduler = cluster.node(max_ahead=0)
    job = register([scheduler], lambda tenant, n: gate.wait(tenant), concurrent=False)
    _, removed, *_ = job.enqueue_many(calls("abcd", 1))
    with scheduler:
        gate.arrival()
        job.using(priority=9).enqueue("urgent", 0)
        lines = scheduler._lifecycle.node._dispatcher._claiming._sources.lines
        eventually(lambda: [*map(len, lines._behind.values())] == [4])
        scheduler.triggers.remove(removed)
        gate.open()
        eventually(lambda: len(gate.seen) == 4)
    assert gate.seen == ["a", "urgent", "c", "d"]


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


def test_a_nodes_own_limit_spans_its_queues_and_goes_by_age(cluster, clock, gate):
    scheduler = cluster.node(limits={"t:*": 1}, max_ahead=0, queues=["default", "x", "y"])
    job = register([scheduler], lambda tenant, n: gate.wait(n))
    with scheduler:
        for n, queue in enumerate(["x", "y", "default", "y", "x", "x", "default"]):
            job.using(key=f"k{n}", queue=queue, at=at(seconds=n - 10)).enqueue("a", n)
            eventually(lambda n=n: gate.seen and len(in_line(cluster)) == n)
        scheduler.triggers.update("k4", queue="elsewhere")
        gate.open()
        clock.advance()
    assert gate.seen == [0, 1, 2, 3, 5, 6]


@pytest.mark.parametrize("server", [e for e in ENGINES if e not in NO_SKIPPING], indirect=True)
@pytest.mark.parametrize(
    ("group", "other_job", "other_group"),
    [("t:a", "other", None), ("free", "other", "free"), (None, "job", "free")],
)
def test_a_backlog_behind_a_locked_trigger_hides_no_other_work(
    cluster, monkeypatch, group, other_job, other_group
):
    monkeypatch.setattr(candidates, "_LONG_LOCK", 0)
    monkeypatch.setattr(floor, "_QUICK", -1)
    monkeypatch.setattr(sources, "_MARGIN", 2 * PATIENCE)
    scheduler, ran = cluster.node(limits=ORDERED, workers=2, poll_interval=0.05), []
    options = {"concurrent": group == "t:a", "execution_group": group}
    job = register([scheduler], lambda tenant, n: ran.append(n), **options)
    first = job.using(key="first", on_conflict="keep", at=at(seconds=-1))
    first.enqueue("a", -1)
    job.enqueue_many(calls("a", 6))
    others = {"job": job, "other": scheduler.job(lambda tenant, n: ran.append(n), name="other")}
    others[other_job].using(execution_group=other_group).enqueue("b", "other")
    with scheduler.transaction() as connection:
        first.using(connection=connection).enqueue("a", "lost")
        scheduler.start()
        eventually(lambda: ran)
    eventually(lambda: len(ran) == 8)
    assert ran == ["other", *range(-1, 6)]


@pytest.mark.parametrize("server", [e for e in ENGINES if e not in NO_SKIPPING], indirect=True)
def test_a_nodes_counts_see_late_commits_whatever_the_engines_isolation(cluster):
    engine = create_engine(cluster.database.url).execution_options(
        isolation_level="REPEATABLE READ"
    )
    scheduler, later = cluster.node(SqlStore(engine)), cluster.node().job(lambda: None, name="job")

    def counts_a_later_commit(tx):
        count = select(func.count()).select_from(tx.tables.triggers)
        before = tx.connection.scalar(count)
        later.using(delay="1d").enqueue()
        return tx.connection.scalar(count) == before + 1

    with scheduler:
        transactions = scheduler._lifecycle.node._joining
        assert [transactions.write(counts_a_later_commit) for _ in range(3)] == [True] * 3
    engine.dispose()


def test_a_job_is_not_kept_from_a_group_that_only_a_peer_serves(cluster, gate):
    ours, peer = (cluster.node(queues=[q], max_ahead=0, poll_interval=0.05) for q in "xy")
    job = register([peer, ours], lambda tenant, n: gate.wait(f"{tenant}{n}"), concurrent=False)
    with ours, peer:
        for n, (tenant, queue) in enumerate(["ax", "by", "ax", "ax"]):
            job.using(queue=queue, at=at(seconds=n - 10)).enqueue(tenant, n)
            eventually(lambda n=n: gate.seen and len(in_line(cluster)) == n)
        lines = ours._lifecycle.node._dispatcher._claiming._sources.lines
        eventually(lambda: [*map(len, lines._behind.values())] == [2])
        gate.open()
        eventually(lambda: len(gate.seen) == 4)
    assert gate.seen == ["a0", "b1", "a2", "a3"]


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


def test_a_trigger_that_is_committed_late_is_not_passed_under_the_floor(cluster, monkeypatch):
    monkeypatch.setattr(floor, "_QUICK", -1)
    monkeypatch.setattr(search_budget, "_PAUSE_PER_SECOND", 10**9)
    scheduler = cluster.node(limits=ORDERED)
    job = register([scheduler], lambda tenant: None)
    claimant = Claimant("by hand", scheduler._registry.by_code, lambda: uuid.uuid4().hex)
    node = queue_of(scheduler).claiming
    assert node.next_due(claimant) is None
    first, _ = job.using(at=at(seconds=-5)).enqueue("a"), job.enqueue("a")
    fired = [each.trigger for _ in range(3) for each in node.claim(claimant, Capacity(2)).firings]
    assert fired == [first.key]


@pytest.mark.parametrize("stalled", [False, True])
def test_a_claim_holds_none_of_a_backlog_while_it_waits_for_a_peers_claim(
    postgres_cluster, monkeypatch, stalled
):
    monkeypatch.setattr(candidates, "_LONG_LOCK", 0)
    cluster, scheduler = postgres_cluster, postgres_cluster.node()
    job = register([scheduler], lambda tenant, n: None, concurrent=False)
    job.enqueue_many(calls("a", 20))
    claimant = Claimant("by hand", scheduler._registry.by_code, lambda: uuid.uuid4().hex)
    claim = partial(queue_of(scheduler).claiming.claim, claimant, Capacity(2))
    eventually(lambda: claim().firings)
    if stalled:
        with scheduler.transaction() as peer:
            peer.exec_driver_sql(LOCK_FIRST_WAITING)
            eventually(lambda: claim().exclusions.stalled)
            # Reading past that backlog may take long, so it must not need the cluster's lock.
            peer.exec_driver_sql("SELECT FROM qrtz_locks FOR UPDATE")
            eventually(lambda: not claim().more)
    unlocked = "SELECT count(*) FROM (SELECT FROM qrtz_triggers FOR UPDATE SKIP LOCKED) AS free"
    blocked = "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    with ThreadPoolExecutor(1) as thread, scheduler.transaction() as peer:
        peer.exec_driver_sql("SELECT * FROM qrtz_locks FOR UPDATE")
        thread.submit(claim)
        eventually(lambda: peer.exec_driver_sql(blocked).scalar())
        assert cluster.database.scalar(unlocked) == 20


def test_a_trigger_that_a_claim_has_not_reached_does_not_stall_its_line(cluster, monkeypatch):
    monkeypatch.setattr(candidates, "_LONG_LOCK", 0)
    scheduler = cluster.node(limits=ONE)
    register([scheduler], lambda tenant, n: None).enqueue_many(calls("a", 5))
    claimant = Claimant("by hand", scheduler._registry.by_code, lambda: uuid.uuid4().hex)
    claim = partial(queue_of(scheduler).claiming.claim, claimant, Capacity(2))
    first = next(made for made in (claim() for _ in range(5)) if made.firings)
    assert not first.exclusions


def test_a_job_whose_ungrouped_runs_are_held_is_found_for_its_groups(cluster, clock, monkeypatch):
    monkeypatch.setattr(ready_lines, "_RIVALS_AT_ONCE", 1)
    limits = dict.fromkeys(["_", "t:*"], GroupLimit(rate="1/h"))
    (old, new), gate = (cluster.node(limits=limits, max_ahead=0) for _ in range(2)), cluster.gate()
    job = register([new, old], lambda n: gate.wait(n), concurrent=False, execution_group=None)
    for node in (old, new):
        other = node.job(lambda: None, name="other")
    for n, group in enumerate([None, None, "t:a", "t:b", "t:c"]):
        job.using(execution_group=group, at=at(seconds=n - 10)).enqueue(n)
    for group in ("t:a", "t:b"):
        other.using(execution_group=group, at=at(seconds=-20)).enqueue()
    with old:
        gate.arrival()
        eventually(lambda: len(in_line(cluster)) == 4 and len(cluster.rows("triggers")) == 5)
        old.standby()
        gate.open()
    with new:
        eventually(lambda: gate.seen == [0, 4])


def test_a_flood_is_set_aside_quickly_while_another_queue_keeps_the_workers_busy(cluster):
    scheduler = cluster.node(limits=ONE)
    job = register([scheduler], lambda tenant, n: None, queue="flooded")
    job.enqueue_many(calls(["big"], 150) + calls(["small"], 1))
    scheduler.job(lambda: None, name="other").enqueue_many([{}] * 150)
    claimant = Claimant("by hand", scheduler._registry.by_code, lambda: uuid.uuid4().hex)
    claim = partial(queue_of(scheduler).claiming.claim, claimant, Capacity(1))
    fired = [each.execution_group for _ in range(12) for each in claim().firings]
    assert "t:small" in fired


def test_a_group_has_had_its_turn_before_its_node_hears_that_the_run_has_ended(cluster):
    scheduler = cluster.node()
    job = register([scheduler], lambda tenant, n: None, concurrent=False)
    job.enqueue_many(calls("ab", 2))
    claimant = Claimant("by hand", scheduler._registry.by_code, lambda: uuid.uuid4().hex)
    node, groups = queue_of(scheduler).claiming, []
    for _ in range(4):
        node.start_over()
        node.next_due(claimant)
        [firing] = eventually(lambda: node.claim(claimant, Capacity(5)).firings)
        cluster.delete("fired_triggers", entry_id=firing.id)
        groups.append(firing.execution_group)
    assert groups == ["t:a", "t:b", "t:a", "t:b"]
