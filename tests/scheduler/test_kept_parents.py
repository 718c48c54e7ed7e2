"""Continuations and fan-ins go by their own parent, although a newcomer shares its key."""

import pytest

from quartzite import Every, Fail, NotFoundError, Retry
from tests.scheduler.support import PATIENCE, at, eventually
from tests.scheduler.test_kept_runs import RETRY, Keyed, fail, snooze
from tests.scheduler.test_open_transactions import caller  # noqa: F401
from tests.scheduler.test_recovery import crash
from tests.support.variants import first_on_every_engine, on_one_engine

ENDINGS = ("success", "failure", "cancellation")


class Children:
    """Gives a parent a continuation and a fan-in for each ending. Those that run are `seen`."""

    def __init__(self, scheduler):
        self.seen = []
        self.job = scheduler.job(lambda label: self.seen.append(label), name="child")

    def add(self, name, parent, fan_in=True):
        for when in ENDINGS:
            for after in (parent, [parent])[: 1 + fan_in]:
                self.job.using(after=after, when=when).enqueue(f"{name} {when}")

    def saw(self, **endings):
        """Since the last call."""
        assert sorted(self.seen) == sorted(2 * [f"{k} {v}" for k, v in endings.items()])
        self.seen.clear()


class Family(Keyed):
    """The job "old" has children from before its newcomer came, "early", and after, "late"."""

    def __init__(self, scheduler, first=list, *steps, delay=60, **options):
        def step():
            self.meet_newcomer(delay=delay)
            first()

        super().__init__(scheduler, step, *steps, **options)
        self.children = Children(scheduler)
        self.saw, self.old = self.children.saw, self.enqueue("old", retry=RETRY)
        self.children.add("early", self.old)

    def meet_newcomer(self, **options):
        self.children.add("new", self.enqueue("new", on_conflict="keep", **options))
        self.children.add("late", self.old)


@first_on_every_engine(
    ["steps", "delay", "ending"],
    retries_fail=([fail, fail, fail], 0, "failure"),
    retries_fail_first=([fail, fail, fail], 60, "failure"),
    retry_succeeds=([fail], 0, "success"),
    snoozes=([snooze], 0, "success"),
    snoozes_and_fails=([snooze, fail, fail, fail], 60, "failure"),
)
def test_children_wait_for_a_kept_job_that_goes_on(cluster, scheduler, clock, steps, delay, ending):
    family = Family(scheduler, *steps, delay=delay)
    with scheduler:
        clock.advance(5)
        family.saw(**{} if delay else {"new": "success"})
        clock.advance(45)
        family.saw(early=ending, late=ending)
        clock.advance(20)
        family.saw(**{"new": "success"} if delay else {})
    assert cluster.rows("triggers") == []


@first_on_every_engine(["ending"], failure=["failure"], success=["success"], cut=["cancellation"])
def test_a_kept_run_that_ends_settles_only_its_own(cluster, scheduler, clock, ending):
    def end():
        if ending == "failure":
            raise Fail("no")
        if ending == "cancellation":
            scheduler.cancel(family.old)
            family.context.sleep(PATIENCE)

    family = Family(scheduler, end)
    with scheduler:
        clock.advance(5)
        family.saw(early=ending, late=ending)
        clock.advance(60)
        family.saw(new="success")
        if ending == "failure":
            assert scheduler.failures.retry() == 1
            clock.advance()
            family.saw(early="success", late="success")
    assert cluster.rows("triggers") == []


@on_one_engine
def test_a_first_child_may_come_after_the_newcomer(scheduler, clock):
    def step():
        children.add("late", old)
        fail()

    children, keyed = (
        Children(scheduler),
        Keyed(scheduler, lambda: keyed.newcomer(step)(), fail, fail),
    )
    old = keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance(60)
    children.saw(late="failure")


@on_one_engine
def test_a_fan_in_waits_for_both_jobs_of_a_key(scheduler, clock):
    def step():
        family.children.job.using(after=[*family.receipts.values()]).enqueue("both")

    family = Family(scheduler, step)
    with scheduler:
        clock.advance(5)
        assert "both" not in family.children.seen
        clock.advance(60)
    assert "both" in family.children.seen


@on_one_engine
def test_a_job_without_a_result_keeps_its_children_too(scheduler, clock):
    @scheduler.job
    def job(name):
        if name == "old":
            children.add("new", keyed.enqueue("new"))
            fail()

    children, keyed = Children(scheduler), job.using(key="k", on_conflict="keep")
    children.add("old", keyed.using(retry=Retry.none()).enqueue("old"))
    with scheduler:
        clock.advance()
    children.saw(old="failure", new="success")


@on_one_engine
def test_children_of_a_kept_job_that_is_paused_when_exhausted(scheduler, clock):
    def last():
        family.meet_newcomer(delay=60)
        fail()

    family = Family(scheduler, pause_when_exhausted=True)
    family.steps = iter([fail, fail, last])
    with scheduler:
        clock.advance(100)
        assert sorted(family.children.seen) == [
            *("early failure", "late failure", "new success", "new success")
        ]
        family.children.seen.clear()
        scheduler.triggers.resume("k")
        clock.advance()
    family.saw(early="success", late="success")


@on_one_engine
@pytest.mark.parametrize("then", [list, fail], ids=["ends", "goes on"])
@pytest.mark.parametrize("how", ["cancelled", "discarded", "replaced"])
def test_the_newcomers_end_leaves_the_kept_jobs_children(cluster, scheduler, clock, how, then):
    def step():
        if how == "cancelled":
            scheduler.cancel(family.receipts["new"])
        elif how == "discarded":
            other = family.children.job.using(delay=60).enqueue("other")
            family.enqueue("newer", on_conflict="replace", after=other)
            scheduler.cancel(other)
        else:
            family.enqueue("newer", on_conflict="replace")
        then()

    family = Family(scheduler, step)
    with scheduler:
        clock.advance(100)
    new = {"cancelled": {"new": "cancellation"}, "replaced": {"new": "success"}}.get(how, {})
    if how == "discarded":  # A fan-in counts a parent that never ran as cancelled.
        family.children.seen.remove("new cancellation")
    family.saw(early="success", late="success", **new)
    assert scheduler.results.get(family.old).value == "old"


@first_on_every_engine(
    ["most", "interrupted", "ending"],
    recovered=(3, False, "failure"),
    lost=(0, False, "failure"),
    interrupted=(3, True, "cancellation"),
)
def test_children_of_a_kept_job_that_is_cut_off(cluster, clock, most, interrupted, ending):
    scheduler = cluster.node(max_recoveries=most)
    family = Family(scheduler)
    family.steps = iter([fail] * 3)
    crashing = crash(cluster, scheduler, "k")
    next(crashing)
    family.meet_newcomer()
    if interrupted:
        scheduler.cancel(family.old)
    next(crashing)
    with scheduler:
        clock.advance(100)
    family.saw(early=ending, late=ending, new="success")
    assert cluster.rows("triggers") == []


@on_one_engine
def test_a_repeating_newcomer_may_end_a_run_first(scheduler, clock):
    def step():
        options = {"arguments": {"name": "new"}, "on_conflict": "keep"}
        scheduler.schedule("job", Every("1h"), name="k", **options)
        family.children.add("new", "k")
        clock.jump("1h")
        eventually(lambda: len(family.children.seen) >= 2)
        early.extend(family.children.seen)
        fail()

    family, early = Family(scheduler), []
    family.steps = iter([step, fail, fail])
    with scheduler:
        eventually(lambda: early)
        clock.advance(100)
    assert early == ["new success"] * 2
    family.saw(early="failure", new="success")
    assert [run[:2] for run in family.runs] == [("old", 0), ("new", 0), ("old", 1), ("old", 2)]


@on_one_engine
def test_children_wait_for_the_newcomer_if_release_1_ends_the_kept_run(cluster, scheduler, clock):
    family = Family(scheduler)
    next(crash(cluster, scheduler, "k"))
    family.meet_newcomer()
    with cluster.database.engine.begin() as connection:
        connection.execute(cluster.store.tables.fired_triggers.delete())
    with scheduler:
        clock.advance()
    family.saw(early="success", late="success", new="success")


@on_one_engine
def test_children_of_a_replaced_run_wait_for_its_replacement(scheduler, clock):
    children, keyed = (
        Children(scheduler),
        Keyed(scheduler, lambda: keyed.newcomer(fail, "replace")()),
    )
    children.add("old", keyed.enqueue("old"))
    with scheduler:
        clock.advance(60)
    children.saw(old="success")


@on_one_engine
def test_a_late_child_is_not_kept_with_another_jobs_failure(scheduler, clock):
    keyed = Keyed(scheduler, fail, fail)
    first = keyed.enqueue("old", retry=Retry.none())
    with scheduler:
        clock.advance(1)
        keyed.enqueue("old", retry=Retry.none())
        clock.advance()
    Children(scheduler).job.using(after=first).enqueue("late")
    failures = sorted(scheduler.failures.list(), key=lambda each: each.failed_time)
    assert [each.continuations for each in failures] == [1, 0]


def test_children_newer_than_a_snapshot_stay_with_the_kept_job(cluster, clock, caller):  # noqa: F811
    scheduler = cluster.node(max_recoveries=0)
    caller.execute(cluster.store.tables.triggers.select()).all()
    family = Family(scheduler)
    crashing = crash(cluster, scheduler, "k")
    next(crashing)
    family.enqueue("new", on_conflict="keep", connection=caller)
    caller.commit()
    next(crashing)
    with scheduler:
        clock.advance()
    family.saw(early="failure")


def test_a_snapshot_from_before_a_job_left_its_key(cluster, scheduler, clock, caller):  # noqa: F811
    family = Family(scheduler)
    other = family.children.job.using(delay=60).enqueue("other")
    caller.execute(cluster.store.tables.triggers.select()).all()
    crashing = crash(cluster, scheduler, "k")
    next(crashing)
    family.enqueue("new", on_conflict="keep", after=other)
    next(crashing)
    scheduler.cancel(other, connection=caller)
    caller.commit()
    family.steps = iter([])
    with scheduler:
        clock.advance()
    family.saw(early="success")


def drop_newcomer(family, scheduler, clock, how):
    other = family.children.job.using(delay=60).enqueue("other")
    when = "failure" if how == "discarded" else "any"
    family.enqueue("newer", on_conflict="replace", after=other, when=when, end=at(seconds=6))
    clock.jump(7)
    scheduler.cancel(other)


@on_one_engine
def test_a_kept_run_outlives_a_newcomer_that_is_past_its_end(scheduler, clock):
    def step():
        drop_newcomer(family, scheduler, clock, "expired")
        fail()

    family = Family(scheduler, step)
    with scheduler:
        clock.advance()
        clock.advance(100)
    family.children.seen.remove("new cancellation")  # Its continuations are in the error state.
    family.saw(early="success", late="success")
    assert [each.state for each in scheduler.triggers.list()] == ["error"] * 3
    assert scheduler.results.get(family.old).value == "old"


@on_one_engine
@pytest.mark.parametrize("how", ["discarded", "expired"])
def test_a_newcomer_that_never_runs_gives_the_key_back(scheduler, clock, how):
    family = Family(scheduler, fail)
    with scheduler:
        clock.advance(1)
        drop_newcomer(family, scheduler, clock, how)
        assert family.enqueue("third", on_conflict="keep").id == family.old.id


@on_one_engine
def test_a_kept_run_does_not_unschedule_its_newcomer(scheduler, clock):
    family = Family(scheduler, lambda: family.context.unschedule())
    with scheduler:
        clock.advance(100)
    family.saw(early="success", late="success", new="success")


@on_one_engine
def test_children_may_come_after_a_failure_under_a_stand_in(scheduler, clock):
    keyed = Keyed(scheduler, lambda: keyed.newcomer(fail, delay=60)(), fail, fail)
    children, old = Children(scheduler), keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance(30)
        [failure] = scheduler.failures.list()
        assert scheduler.results.get(old).failure_id == failure.id
        children.add("late", old)
        clock.advance()
        children.saw(late="failure")
        scheduler.failures.retry()
        clock.advance()
    children.saw(late="success")


@pytest.mark.parametrize("server", ["mariadb"], indirect=True)
@pytest.mark.parametrize("ends", [False, True], ids=["moves", "ends"])
def test_a_parent_that_has_gone_on_since_a_snapshot(cluster, scheduler, clock, caller, ends):  # noqa: F811
    keyed = Keyed(scheduler)
    children, old = Children(scheduler), keyed.enqueue("old")
    snapshot = cluster.store.tables.triggers.select()
    late = children.job.using(after=old, connection=caller)
    crashing = crash(cluster, scheduler, "k")
    next(crashing)
    new = keyed.enqueue("new", on_conflict="keep")
    if ends:  # The snapshot's last run under the key is the newcomer's, which must not count.
        next(crashing)
        [recovery] = [each.key for each in scheduler.triggers.list() if each.key != new.key]
        scheduler.triggers.pause(recovery)
        with scheduler:
            clock.advance()
        caller.execute(snapshot).all()
        assert scheduler.cancel(old) == 1
        with pytest.raises(NotFoundError):
            late.enqueue("late")
    else:
        caller.execute(snapshot).all()
        next(crashing)
        assert late.enqueue("late").status == "created"
        assert scheduler.cancel(old, connection=caller) == 1


def test_a_late_child_may_have_the_key_of_its_failed_parent(cluster, scheduler, clock):
    keyed, children = Keyed(scheduler, fail), Children(scheduler)
    old = keyed.enqueue("old", retry=Retry.none())
    with scheduler:
        clock.advance()
        children.add("next", keyed.enqueue("next", after=old, delay=60), fan_in=False)
        children.add("old", old)
        clock.advance()
        children.saw(old="failure")
        assert scheduler.failures.retry() == 1
        clock.advance()
        children.saw(old="success")
        clock.advance(60)
    assert children.seen == ["next success"]
    assert cluster.rows("triggers") == []


@on_one_engine
def test_a_failure_under_a_stand_in_is_found_although_a_child_has_its_key(scheduler, clock):
    keyed = Keyed(scheduler, lambda: keyed.newcomer(fail, delay=60)(), fail, fail)
    old = keyed.enqueue("old", retry=RETRY)
    with scheduler:
        clock.advance(30)
    assert keyed.enqueue("next", after=old).status == "discarded"
    assert scheduler.results.get(old).failure_id == scheduler.failures.list().items[0].id
