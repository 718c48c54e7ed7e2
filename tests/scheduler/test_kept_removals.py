"""A kept job outlives its newcomer's removal, and answers to the key that it is left with."""

from functools import partial

import pytest

from quartzite import Every, JobContext, Key, Retry
from quartzite.store.queue import sweeps
from tests.scheduler.support import at, eventually
from tests.scheduler.test_kept_parents import Children
from tests.scheduler.test_kept_runs import RETRY, Keyed, fail
from tests.support.variants import first_on_every_engine, on_one_engine

KEY = Key("k")


def expire_orphan(cluster, scheduler, keyed, how):
    """Have a newcomer lose its parent, and pass its end."""
    other = keyed.job.using(key="other", delay=60).enqueue("other")
    when = "success" if how == "reset" else "any"
    keyed.enqueue("new", on_conflict="replace" if "new" in keyed.receipts else "keep",
                  after=other, when=when, end=at(seconds=6))  # fmt: skip
    if how == "swept":
        cluster.clock.jump(7)
        for table in ("simple_triggers", "triggers"):
            cluster.delete(table, trigger_name="other")
        scheduler._transactions.write(partial(sweeps.free, keys=[KEY]))
    else:
        cluster.clock.jump(7)
        scheduler.triggers.remove(other)
        assert scheduler.triggers.reset(KEY) == (how == "reset")


@pytest.mark.parametrize("how", ["reset", "swept"])
def test_a_kept_run_outlives_an_expired_orphan(cluster, scheduler, clock, how):
    def step():
        expire_orphan(cluster, scheduler, keyed, how)
        fail()

    keyed, children = Keyed(scheduler, step), Children(scheduler)
    children.add("old", old := keyed.enqueue("old", retry=RETRY))
    with scheduler:
        clock.advance(30)
    assert scheduler.results.get(old).value == "old"
    assert scheduler.results.get(keyed.receipts["new"]).status == "skipped"
    children.saw(old="success")
    assert cluster.rows("triggers") == []


@first_on_every_engine(["how"], reset=["reset"], swept=["swept"], released=["released"])
def test_an_expired_orphan_gives_the_key_back(cluster, scheduler, clock, how):
    keyed = Keyed(scheduler, lambda: keyed.newcomer(fail, delay=60)())
    old = keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance()
        expire_orphan(cluster, scheduler, keyed, how)
        assert keyed.enqueue("third", on_conflict="keep").id == old.id


def test_a_kept_run_outlives_a_newcomer_that_unschedules_itself(cluster, scheduler, clock, gate):
    @scheduler.job(keep_result=True)
    def job(context: JobContext, name):
        if name == "new":
            context.unschedule()
        elif not context.attempt:
            gate.wait()
            fail()
        return name

    children = Children(scheduler)
    children.add("old", old := job.using(key="k", retry=RETRY).enqueue("old"))
    with scheduler:
        gate.arrival()
        options = {"arguments": {"name": "new"}, "on_conflict": "keep", "start": at(seconds=1)}
        new = scheduler.schedule(job, Every(5), name="k", **options)
        clock.jump(1)
        eventually(lambda: scheduler.history.runs())
        gate.open()
        clock.advance(30)
    assert [scheduler.results.get(each).value for each in (old, new)] == ["old", "new"]
    assert len(scheduler.history.runs(job=job)) == 3
    children.saw(old="success")
    assert cluster.rows("triggers") == []


def test_a_newcomer_does_not_unschedule_the_job_that_gets_its_key(scheduler, clock):
    @scheduler.job(keep_result=True)
    def job(context: JobContext, name):
        if name == "new":
            context.unschedule()
        elif not context.attempt:
            keyed.enqueue("new")
            fail()
        return name

    keyed = job.using(key="k", on_conflict="keep", retry=RETRY)
    old = keyed.enqueue("old")
    with scheduler:
        clock.advance(30)
    assert scheduler.results.get(old).value == "old"


def test_a_removed_run_does_not_unschedule_the_next_job_under_its_key(scheduler, clock):
    def step():
        scheduler.triggers.remove(KEY)
        keyed.enqueue("new")
        keyed.context.unschedule()

    keyed = Keyed(scheduler, step)
    keyed.enqueue("old")
    with scheduler:
        clock.advance()
    assert scheduler.results.get(keyed.receipts["new"]).value == "new"


class Reserved:
    """In its first retry, under a stand-in, a job cancels its newcomer, takes a step and fails."""

    def __init__(self, scheduler, step, keep_result):
        self.attempts, self.answers = [], []

        @scheduler.job(keep_result=keep_result)
        def job(context: JobContext):
            self.attempts.append(context.attempt)
            if not context.attempt:
                keyed.using(delay=60).enqueue()
            elif context.attempt == 1:
                self.answers += [scheduler.cancel(KEY), step()]
            if context.attempt < 2:
                fail()

        keyed = job.using(key="k", on_conflict="keep", retry=RETRY)
        keyed.enqueue()


@first_on_every_engine(
    ["how", "keep_result"],
    cancel=("cancel", True),
    plain=("cancel", False),
    remove=("remove", True),
)
def test_a_reserved_key_stops_its_job(cluster, scheduler, clock, how, keep_result):
    stop = scheduler.cancel if how == "cancel" else scheduler.triggers.remove
    job = Reserved(scheduler, partial(stop, KEY), keep_result)
    with scheduler:
        clock.advance(100)
    assert (job.answers, job.attempts) == ([1, 1], [0, 1])
    assert cluster.rows("triggers") == []


def test_a_reserved_key_pauses_its_job(scheduler, clock):
    def step():
        verbs = ("pause", "resume", "pause", "pause")
        return [getattr(scheduler.triggers, verb)(KEY) for verb in verbs]

    job = Reserved(scheduler, step, keep_result=True)
    with scheduler:
        clock.advance(50)
        assert (job.answers, job.attempts) == ([1, [1, 1, 1, 0]], [0, 1])
        assert scheduler.triggers.resume(KEY) == 1
        clock.advance()
    assert job.attempts == [0, 1, 2]


@first_on_every_engine(["key"], short=["k"], long=["k" * 150])
def test_a_key_leads_to_its_kept_job_past_a_repeating_newcomer(scheduler, clock, key):
    def step():
        options = {"arguments": {"name": "new"}, "on_conflict": "keep", "start": at(days=1)}
        scheduler.schedule("job", Every("1d"), name=key, **options)
        fail()

    keyed, triggers = Keyed(scheduler, step, fail, key=key, name="job"), scheduler.triggers
    keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance()
        assert triggers.pause(key) == 1
        clock.advance(30)
        assert triggers.resume(key) == 1
        clock.advance()
    assert keyed.runs == [("old", 0, 0), ("old", 1, 30)]


@on_one_engine
@pytest.mark.parametrize("keep_result", [False, True])
def test_children_of_a_reserved_key_wait_for_its_job(scheduler, clock, keep_result):
    children = Children(scheduler)
    Reserved(scheduler, lambda: children.add("key", KEY), keep_result)
    with scheduler:
        clock.advance(100)
    children.saw(key="success")


def test_a_key_is_free_once_the_retried_failure_that_reserved_it_ends(cluster, scheduler, clock):
    keyed = Keyed(scheduler, fail, lambda: scheduler.cancel(keyed.receipts["new"]))
    keyed.enqueue("old", retry=Retry.none())
    with scheduler:
        clock.advance()
        keyed.enqueue("new", delay=60)
        scheduler.failures.retry()
        clock.advance()
        assert keyed.enqueue("third").status == "created"
