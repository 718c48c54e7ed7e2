"""Two one-offs with one key never run at once, and "keep" never swallows a job."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from quartzite import GroupLimit
from quartzite.store.queue import holds
from tests.scheduler.test_recovery import crash


def with_sentinel(scheduler, clock, gate):
    """Enqueue a job behind all that is due, so that its start shows that the rest was judged."""
    scheduler.job(lambda: gate.wait("sentinel"), name="sentinel").using(delay=1).enqueue()
    clock.jump(1)
    assert gate.arrival() == "sentinel"


@pytest.mark.parametrize("how", ["keep", "replace", "remove first"])
def test_a_newcomer_waits_for_the_run_under_its_key(scheduler, clock, gate, how):
    keyed = scheduler.job(lambda n: gate.wait(n), name="job").using(key="k")
    keyed.enqueue(1)
    with scheduler:
        gate.arrival()
        if how == "remove first":
            scheduler.triggers.remove("k")
            keyed.enqueue(2)
        else:
            assert keyed.using(on_conflict=how).enqueue(2).status == "replaced"
        assert keyed.using(on_conflict="keep").enqueue(3).status == "kept"
        with_sentinel(scheduler, clock, gate)
        assert len(scheduler.firings.list(job="job")) == 1
        gate.open()
        clock.advance()
    assert gate.seen == [1, "sentinel", 2]


def test_a_newcomer_waits_for_the_recovery_of_the_run_that_it_replaced(cluster, clock, gate):
    scheduler = cluster.node()
    keyed = scheduler.job(lambda n: gate.wait(n), name="job").using(key="k", on_conflict="replace")
    keyed.enqueue(1)
    for _, step in zip(crash(cluster, scheduler, "k"), (keyed.enqueue, id), strict=True):
        step(2)
    with scheduler:
        assert gate.arrival() == 1
        with_sentinel(scheduler, clock, gate)
        assert len(scheduler.firings.list(job="job")) == 1
        gate.open()
        clock.advance()
    assert gate.seen == [1, "sentinel", 2]


def test_a_newcomer_waits_for_a_recovery_that_waits_in_line(cluster, clock):
    scheduler, runs = cluster.node(limits={"_": GroupLimit(rate="2/min")}), []
    job = scheduler.job(lambda n: runs.append((n, len(scheduler.firings.list()))), name="job")
    keyed = job.using(key="k", on_conflict="replace")
    keyed.enqueue(1)
    for _, step in zip(crash(cluster, scheduler, "k"), (keyed.enqueue, id), strict=True):
        step(2)
    scheduler.job(lambda: None, name="uses up the rate", priority=9).enqueue_many([{}] * 2)
    with scheduler:
        clock.advance("1m")
    assert runs == [(1, 1), (2, 1)]


@pytest.mark.parametrize(
    ("holder", "ordered"), [(None, False), ("due", False), ("due", True), ("later", False)]
)
def test_retried_failures_with_one_key_take_turns(scheduler, clock, holder, ordered):
    broken, runs = True, []
    scheduler.set_limits({"_": GroupLimit(1, "cluster", ordered=True)} if ordered else {})

    @scheduler.job
    def job(n):
        assert not broken
        runs.append((n, len(scheduler.firings.list())))

    with scheduler:
        for n in (1, 2, 3):
            job.using(key="k").enqueue(n)
            clock.advance(1)
    broken = False
    if holder:
        job.using(key="k", delay="1h" if holder == "later" else 0).enqueue(4)
    assert scheduler.failures.retry() == 3
    with scheduler:
        clock.advance()
    if ordered:
        runs.sort()  # The holder came due before the last retry, and nothing passes it.
    assert runs == [(n, 1) for n in (1, 2, 3, 4)[: 4 if holder == "due" else 3]]


@pytest.mark.parametrize("on_conflict", ["keep", "keep_earlier"])
@pytest.mark.parametrize("why", ["orphaned", "unreadable"])
def test_a_trigger_that_cannot_run_is_not_kept(cluster, scheduler, clock, why, on_conflict):
    runs = []
    keyed = scheduler.job(lambda n: runs.append(n), name="job").using(key="k")
    if why == "orphaned":
        parent = scheduler.job(lambda: None, name="parent").enqueue()
        keyed.using(after=parent).enqueue(1)
        scheduler.triggers.remove(parent)
    else:
        keyed.enqueue(1)
        cluster.update("triggers", {"job_data": b"{"})

    assert keyed.using(on_conflict=on_conflict).enqueue(2).status == "replaced"
    with scheduler:
        clock.advance()
    assert runs == [2]


@pytest.mark.parametrize("how", ["one by one", "after failing again", "before a newcomer"])
def test_retries_with_one_key_take_turns_however_they_come(scheduler, clock, gate, how):
    broken, at_once = True, []

    @scheduler.job
    def job(n):
        assert not broken
        gate.wait(n)
        at_once.append(len(scheduler.firings.list(job=job)))

    with scheduler:
        for n in (1, 2, 3):
            job.using(key="k").enqueue(n)
            clock.advance(1)
        if how == "after failing again":
            scheduler.failures.retry()
            clock.advance()
        broken = False
        first, *others = failures = scheduler.failures.list().items
        scheduler.failures.retry(first if how == "one by one" else failures)
        gate.arrival()
        for failure in others:
            scheduler.failures.retry(failure)
        if how == "before a newcomer":
            job.using(key="k", on_conflict="replace").enqueue(4)
        with_sentinel(scheduler, clock, gate)
        assert len(scheduler.firings.list(job=job)) == 1
        gate.open()
        clock.advance()
    assert at_once == [1, 1, 1]


def test_a_retry_gets_its_key_back_so_that_a_newcomer_waits(cluster, scheduler, clock, gate):
    broken, second, after = True, cluster.gate(), []

    @scheduler.job
    def job(n):
        assert not broken
        (second if n == 2 else gate).wait(n)

    keyed = job.using(key="k", on_conflict="keep")
    scheduler.job(lambda: after.append(1), name="after").using(after=keyed.enqueue(1)).enqueue()
    with scheduler:
        clock.advance()
        broken = False
        keyed.enqueue(2)
        second.arrival()
        scheduler.failures.retry()
        second.open()
        assert gate.arrival() == 1
        assert scheduler.triggers.get("k").arguments == {"n": 1}
        keyed.enqueue(3)
        with_sentinel(scheduler, clock, gate)
        assert len(scheduler.firings.list(job=job)) == 1
        gate.open()
        clock.advance()
    assert (gate.seen, after, cluster.rows("triggers")) == ([1, "sentinel", 3], [1], [])


def test_a_claim_that_waits_for_the_clusters_lock_holds_up_no_other_thread(monkeypatch):
    """That thread may be a claim that has the lock."""
    both = Barrier(2, timeout=5)
    monkeypatch.setattr(holds, "running_stems", lambda tx: both.wait())
    claims = [object.__new__(holds.Holds) for _ in range(2)]
    for each in claims:
        each._tx = None
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda each: each._running_stems, claims)) == {0, 1}
