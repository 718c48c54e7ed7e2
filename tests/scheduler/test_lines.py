"""Triggers that wait in line for a busy job or a full group: fairness and wake-ups."""

import math
import threading
import uuid
from collections import Counter
from functools import partial

import pytest

from quartzite import Every, GroupLimit, HolidayCalendar
from quartzite.model.lines import Line
from quartzite.runner import workers
from quartzite.runner.deployment import Deployment
from quartzite.runner.prefetch import PrefetchLimit
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import (
    claiming,
    claims,
    lines,
    ready_lines,
    sweeps,
)
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import Claimant
from tests.scheduler.lines_support import (
    ONE,
    ORDERED,
    calls,
    claim_by_hand,
    in_line,
    register,
)
from tests.scheduler.support import PATIENCE, START, at, eventually, queue_of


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


def test_every_line_is_listed_once_however_long(cluster, monkeypatch):
    monkeypatch.setattr(lines, "_LISTED_AT_ONCE", 2)
    scheduler, ids = cluster.node(), [0, 0, 0, 1, 2, 2, 2**63 - 1]
    job = scheduler.job(lambda: None, name="job")
    for id_, receipt in zip(ids, job.enqueue_many([{}] * len(ids)), strict=True):
        cluster.update(
            "triggers", lines.line_columns(Line(id_), -10, 0), trigger_name=receipt.key.name
        )

    listed = scheduler._transactions.read(
        lambda tx: lines.list_lines(tx, Claimant("", {}, str).filter(tx))
    )

    assert listed == sorted({*ids})
