"""What becomes of a running job's retry or snooze when a newcomer takes its key."""

import pytest

from quartzite import GroupLimit, History, JobContext, Once, Retry, Snooze
from tests.scheduler.support import START, at
from tests.scheduler.test_key_order import with_sentinel
from tests.scheduler.test_recovery import crash
from tests.support.variants import first_on_every_engine, on_one_engine

RETRY = Retry.fixed(2, 10)


class Keyed:
    """A job whose call "old" takes the given steps, one in each run."""

    def __init__(self, scheduler, *steps, key="k", **options):
        self.runs, self.steps = [], iter(steps)

        def job(context: JobContext, name):
            self.runs.append((name, context.attempt, (context.fired_time - START).total_seconds()))
            if name == "old":
                self.context = context
                next(self.steps, lambda: None)()
            return name

        self.job = scheduler.job(job, keep_result=True, **options).using(key=key)
        self.receipts = {}

    def enqueue(self, name, **options):
        self.receipts[name] = self.job.using(**options).enqueue(name)
        return self.receipts[name]

    def newcomer(self, then, on_conflict="keep", name="new", **options):
        def step():
            self.enqueue(name, on_conflict=on_conflict, **options)
            then()

        return step


def fail():
    raise ConnectionError("down")


def snooze():
    raise Snooze(10)


@first_on_every_engine(
    ["on_conflict", "ending", "attempt"],
    retry=("keep", fail, 1),
    earlier=("keep_earlier", fail, 1),
    snooze=("keep", snooze, 0),
)
@pytest.mark.parametrize("delay", [0, 60])
def test_a_kept_job_goes_on(cluster, scheduler, clock, on_conflict, ending, attempt, delay):
    keyed = Keyed(
        scheduler,
        lambda: keyed.newcomer(ending, on_conflict, delay=delay, retry=Retry.none())(),
        ending,
    )
    old = keyed.enqueue("old", retry=RETRY, description="mine")
    with scheduler:
        clock.advance(5)
        assert scheduler.results.get(old).status == "pending"
        [waiting] = [x for x in scheduler.triggers.list() if x.arguments == {"name": "old"}]
        assert (waiting.description, waiting.key == old.key) == ("mine", not delay)
        clock.advance(60)
    olds = [("old", 0, 0), ("old", attempt, 10), ("old", 2 * attempt, 20)]
    assert sorted(keyed.runs) == [("new", 0, delay), *olds]
    assert [scheduler.results.get(x).value for x in keyed.receipts.values()] == ["old", "new"]
    assert not scheduler.failures.list()
    assert cluster.rows("triggers") == []


@on_one_engine
@pytest.mark.parametrize("pauses", [False, True])
def test_a_kept_job_runs_out_of_its_own_retries(scheduler, clock, pauses):
    def last():
        keyed.newcomer(fail, delay=60, retry=Retry.fixed(9, 1))()

    keyed = Keyed(scheduler, fail, fail, last, pause_when_exhausted=pauses)
    old = keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance(100)
        assert keyed.runs == [("old", 0, 0), ("old", 1, 10), ("old", 2, 20), ("new", 0, 80)]
        if not pauses:
            assert scheduler.failures.retry() == 1
        else:
            assert scheduler.triggers.resume("k") == 1
        clock.advance()
    assert scheduler.results.get(old).value == "old"


@on_one_engine
@pytest.mark.parametrize("ending", [fail, snooze])
def test_a_kept_job_keeps_its_end(scheduler, clock, ending):
    keyed = Keyed(scheduler, lambda: keyed.newcomer(ending, delay=60)(), ending, retry=RETRY)
    scheduler.schedule("job", Once(), name="k", end=at(seconds=15), arguments={"name": "old"})
    with scheduler:
        clock.advance(100)
    assert [run[::2] for run in keyed.runs] == [("old", 0), ("old", 10), ("new", 60)]
    assert [each.arguments for each in scheduler.failures.list()] == [{"name": "old"}]


@first_on_every_engine(["ending"], snooze=[snooze], retry=[fail])
def test_a_replaced_job_ends_as_a_kept_failure(scheduler, clock, ending):
    keyed = Keyed(scheduler, lambda: keyed.newcomer(ending, "replace")())
    old = keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance(60)
    assert keyed.runs == [("old", 0, 0), ("new", 0, 0)]
    assert scheduler.results.get(old).status == "failed"
    assert [each.arguments for each in scheduler.failures.list()] == [{"name": "old"}]


@on_one_engine
def test_a_job_that_is_rescheduled_and_snoozes_has_not_failed(scheduler, clock):
    def step():
        scheduler.triggers.reschedule("k", Once(), start=at(seconds=30))
        snooze()

    keyed = Keyed(scheduler, step)
    keyed.enqueue("old")
    with scheduler:
        clock.advance(60)
    assert keyed.runs == [("old", 0, 0), ("old", 0, 30)]
    assert not scheduler.failures.list()


@on_one_engine
def test_replacing_the_newcomer_leaves_the_kept_job_alone(scheduler, clock):
    keyed = Keyed(scheduler, lambda: keyed.newcomer(keyed.newcomer(fail, "replace", "newer"))())
    keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance(60)
    assert keyed.runs == [("old", 0, 0), ("newer", 0, 0), ("old", 1, 10)]


@on_one_engine
@pytest.mark.parametrize("when", ["during the run", "afterwards"])
@pytest.mark.parametrize("key", ["k", "ü" * 60], ids=["short", "long"])
def test_a_kept_job_gets_its_key_back_from_a_cancelled_newcomer(scheduler, clock, when, key):
    def step():
        if when == "during the run":
            scheduler.cancel(keyed.receipts["new"])
        fail()

    keyed = Keyed(scheduler, lambda: keyed.newcomer(step, delay=60)(), key=key)
    old = keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance(5)
        scheduler.cancel(keyed.receipts["new"])
        third = keyed.enqueue("third", on_conflict="keep")
        assert (third.status, third.id) == ("kept", old.id)
        clock.advance(100)
    assert keyed.runs == [("old", 0, 0), ("old", 1, 10)]


@on_one_engine
def test_a_keys_pause_covers_the_kept_job(scheduler, clock):
    keyed = Keyed(scheduler, lambda: keyed.newcomer(fail, delay=30)())
    keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance(5)
        scheduler.triggers.pause("k")
        clock.advance(35)
        scheduler.triggers.resume("k")
        clock.advance()
    assert keyed.runs == [("old", 0, 0), ("old", 1, 40), ("new", 0, 40)]


@first_on_every_engine(["ending", "attempt"], retry=(fail, 1), snooze=(snooze, 0))
def test_an_ordered_group_waits_for_a_kept_job(cluster, clock, ending, attempt):
    scheduler = cluster.node(limits={"g": GroupLimit(1, "cluster", ordered=True)})
    keyed = Keyed(scheduler, lambda: keyed.newcomer(ending)(), execution_group="g")
    keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance(60)
    assert keyed.runs == [("old", 0, 0), ("old", attempt, 10), ("new", 0, 10)]


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("first", ["old", "new"])
def test_a_kept_jobs_retry_never_overlaps_the_newcomer(cluster, clock, gate, first, crashes):
    scheduler = cluster.node()

    @scheduler.job
    def job(context: JobContext, name):
        if name == "old" and not context.attempt:
            if not crashes:
                newcomer.enqueue("new")
            fail()
        gate.wait(name)

    delay = 15 if first == "old" else 5
    newcomer = job.using(key="k", on_conflict="keep", delay=delay, retry=Retry.none())
    job.using(key="k", retry=RETRY).enqueue("old")
    if crashes:
        for _, step in zip(crash(cluster, scheduler, "k"), (newcomer.enqueue, id), strict=True):
            step("new")
    with scheduler:
        clock.advance()
        clock.jump(min(delay, 10))
        assert gate.arrival() == first
        clock.jump(5)
        with_sentinel(scheduler, clock, gate)
        assert len(scheduler.firings.list(job=job)) == 1
        gate.open()
        clock.advance()
    assert gate.seen == [first, "sentinel", *{"old", "new"} - {first}]


def test_a_recovery_that_waits_for_its_retry_gets_the_key_back(cluster, scheduler, clock):
    keyed = Keyed(scheduler, fail)
    old = keyed.enqueue("old", retry=RETRY)
    for _, step in zip(crash(cluster, scheduler, "k"), (keyed.newcomer(list), list), strict=True):
        step()
    with scheduler:
        clock.advance(5)
        assert [each.key for each in scheduler.triggers.list()] == [old.key]
        clock.advance(5)
    assert keyed.runs == [("old", 0, 0), ("new", 0, 0), ("old", 1, 10)]
    assert scheduler.results.get(old).value == "old"


@pytest.mark.parametrize("on_conflict", ["keep", "keep_earlier"])
@pytest.mark.parametrize("key", ["k", "ü" * 60], ids=["short", "long"])
def test_a_key_that_is_enqueued_during_every_run_has_two_jobs(scheduler, clock, on_conflict, key):
    receipts, stored = [], []

    @scheduler.job(keep_result=True)
    def job(n):
        if len(receipts) < 8:
            receipts.append(keyed.enqueue(len(receipts)))
            stored.append(len(scheduler.triggers.list()))
            snooze()
        return n

    keyed = job.using(key=key, on_conflict=on_conflict)
    receipts.append(keyed.enqueue(0))
    with scheduler:
        clock.advance(100)
    assert max(stored) == 2
    assert {each.key.name for each in receipts} == {key}
    results = {scheduler.results.get(each).value for each in receipts}
    assert results == ({0, 1} if on_conflict == "keep" else {6, 7})
    assert not scheduler.triggers.list()


def held_retry(scheduler, gate, **options):
    """A job whose call "old" queues "new" behind itself and fails. Every later run waits."""

    @scheduler.job
    def job(context: JobContext, name):
        if name == "old" and not context.attempt:
            keyed.using(**options).enqueue("new")
            fail()
        gate.wait(name)

    keyed = job.using(key="k", on_conflict="keep", retry=RETRY)
    keyed.enqueue("old")
    return keyed


@on_one_engine
@pytest.mark.parametrize("overlap", ["skip", "buffer_one", "cancel_previous"])
def test_a_newcomer_with_an_overlap_policy_takes_turns(scheduler, clock, gate, overlap):
    held_retry(scheduler, gate, delay=15, overlap=overlap)
    with scheduler:
        clock.advance()
        clock.jump(10)
        assert gate.arrival() == "old"
        clock.jump(5)
        with_sentinel(scheduler, clock, gate)
        assert len(scheduler.firings.list(job="job")) == 1
        gate.open()
        clock.advance()
    assert gate.seen == ["old", "sentinel", "new"]


@pytest.mark.parametrize("how", ["cancel", "remove"])
@pytest.mark.parametrize("third", [False, True])
def test_a_running_kept_job_holds_the_key_that_a_newcomer_leaves(
    cluster, scheduler, clock, gate, how, third
):
    keyed = held_retry(scheduler, gate, delay=60)
    with scheduler:
        clock.advance()
        clock.jump(10)
        assert gate.arrival() == "old"
        leave = scheduler.cancel if how == "cancel" else scheduler.triggers.remove
        assert leave(scheduler.triggers.get("k").key)
        if third:
            keyed.enqueue("third")
        with_sentinel(scheduler, clock, gate)
        assert len(scheduler.firings.list(job="job")) == 1
        gate.open()
        clock.advance()
        assert cluster.rows("triggers") == []
    assert gate.seen == ["old", "sentinel", "third"][: 2 + third]


@on_one_engine
def test_a_kept_job_gets_its_key_back_from_a_removed_newcomer(scheduler, clock):
    keyed = Keyed(scheduler, lambda: keyed.newcomer(fail, delay=60)())
    old = keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance(5)
        scheduler.triggers.remove("k")
        assert keyed.enqueue("third", on_conflict="keep").id == old.id
        clock.advance(100)
    assert keyed.runs == [("old", 0, 0), ("old", 1, 10)]


def attempts_by_job(scheduler):
    """Each job's outcome and the numbers of its attempts, on which all of its runs must agree."""
    found, runs = {}, [scheduler.history.run(each.id) for each in scheduler.history.runs()]
    names = {run.id: run.arguments["name"] for run in runs}
    for run in runs:
        attempts = scheduler.history.attempts(run.id)
        assert {names[each.id] for each in attempts.runs} == {names[run.id]}
        assert run.metrics == {}
        summary = attempts.outcome, [each.attempt for each in attempts.runs]
        assert found.setdefault(names[run.id], summary) == summary
    return found


@first_on_every_engine(
    ["ending", "delay"],
    key_back_later=(fail, 15),
    key_back_at_once=(fail, 0),
    stand_in=(fail, 60),
    snooze=(snooze, 15),
)
def test_attempts_follow_a_kept_job(cluster, clock, ending, delay):
    scheduler = cluster.node(history=History(record_arguments=True))
    keyed = Keyed(scheduler, ending, lambda: keyed.newcomer(ending, delay=delay)(), ending, ending)
    keyed.enqueue("old", retry=Retry.fixed(4, 10))
    numbers = [n * (ending is fail) for n in range(5)]
    with scheduler:
        clock.advance(15)
        assert attempts_by_job(scheduler)["old"] == ("pending", numbers[:2])
        last = next(run for run in scheduler.history.runs() if run.retry_scheduled)
        pending = scheduler.history.attempts(last.id).pending
        assert scheduler.triggers.get(pending).arguments == {"name": "old"}
        clock.advance(60)
    assert attempts_by_job(scheduler) == {"old": ("succeeded", numbers), "new": ("succeeded", [0])}


@on_one_engine
def test_attempts_follow_a_job_that_is_cut_off_and_kept_twice(cluster, clock):
    scheduler = cluster.node(history=History(record_arguments=True))
    keyed = Keyed(scheduler, fail, lambda: keyed.newcomer(fail, name="newer")())
    keyed.enqueue("old", retry=RETRY)
    for _, step in zip(crash(cluster, scheduler, "k"), (keyed.newcomer(list), list), strict=True):
        step()
    with scheduler:
        clock.advance(60)
    once = "succeeded", [0]
    assert attempts_by_job(scheduler) == {
        "old": ("succeeded", [0, 0, 1, 2]),
        "new": once,
        "newer": once,
    }


@on_one_engine
def test_a_newcomer_does_not_pass_for_a_cancelled_kept_jobs_next_attempt(cluster, clock):
    scheduler = cluster.node(history=History(record_arguments=True))
    keyed = Keyed(scheduler, lambda: keyed.newcomer(snooze, delay=30)())
    old = keyed.enqueue("old")
    with scheduler:
        clock.advance(5)
        scheduler.cancel(old)
        assert attempts_by_job(scheduler) == {"old": ("unknown", [0])}
        clock.advance(60)
    assert attempts_by_job(scheduler) == {"old": ("unknown", [0]), "new": ("succeeded", [0])}
