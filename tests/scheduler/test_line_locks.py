"""Lines whose triggers another transaction holds, or commits late."""

import math
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from sqlalchemy import create_engine, func, select

from quartzite import SqlStore
from quartzite.store.queue import (
    candidates,
    floor,
    search_budget,
    sources,
)
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import Claimant
from tests.scheduler.lines_support import (
    LOCK_FIRST_WAITING,
    NO_SKIPPING,
    ONE,
    ORDERED,
    calls,
    claim_by_hand,
    in_line,
    register,
)
from tests.scheduler.support import PATIENCE, at, eventually, queue_of
from tests.support.selection import ENGINES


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
