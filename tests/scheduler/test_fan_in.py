"""Steps that wait for many parents."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from quartzite import ConfigurationError, JobContext, Key, NotFoundError, Retry, Scheduler
from quartzite.client.requests import _one_of_many
from quartzite.jobs.specs import MAX_PARENTS
from quartzite.store.queue import fan_in, lost_parents
from quartzite.testing import FakeClock
from tests.scheduler.support import PATIENCE
from tests.support.variants import first_on_every_engine, on_one_engine


class Import:
    """Parts that do as they are told, and the steps that ran after them."""

    def __init__(self, scheduler):
        self.scheduler, self.ran, self.broken = scheduler, [], set()
        self.part = scheduler.job(self._part, name="part")
        self.step = scheduler.job(lambda name: self.ran.append(name), name="step")

    def _part(self, context: JobContext, name=""):
        if name in self.broken:
            raise OSError(name)
        if name == "cancels":
            context.report("cancelled")

    def parts(self, *names, **options):
        return self.part.using(**options).enqueue_many({"name": name} for name in names)

    def after(self, parents, when=None, name=None):
        return self.step.using(after=parents, when=when).enqueue(name or when or "last")

    def sweep(self):
        self.scheduler._lifecycle.node._maintenance.sweep()


@pytest.fixture
def work(scheduler):
    return Import(scheduler)


def test_the_last_step_waits_for_retries_and_shows_how_many_have_ended(cluster, work, clock):
    work.broken.add("flaky")
    parts = [
        *work.parts("a", "b"),
        *work.parts("flaky", retry=Retry.fixed(1, "2m")),
        work.part.using(key="named", delay="1m").enqueue(),
    ]
    last = work.after([*parts[:3], "named", parts[0]])
    work.step.using(after=tuple(parts)).enqueue_many([{"name": "x"}, {"name": "y"}])
    work.step.using(after=parts[3]).enqueue("single")
    work.scheduler.start()
    clock.advance()
    work.sweep()
    found = cluster.node().results.get(last.id)
    assert (found.status, found.parents_ended, found.parents, found.progress) == (
        "pending",
        2,
        4,
        50,
    )
    assert work.scheduler.triggers.get(last).when == ("success",)
    work.part.using(key="named", delay="90s", on_conflict="replace").enqueue("replacement")
    work.broken.clear()
    clock.advance("100s")
    assert (work.ran, work.scheduler.results.get(last).parents_ended) == (["single"], 3)
    clock.advance("1m")
    assert sorted(work.ran) == ["last", "single", "x", "y"]
    assert cluster.rows("py_parents") == cluster.rows("triggers") == []


@first_on_every_engine(["late"], late=[True], early=[False])
def test_the_worst_ending_decides_whenever_the_parents_ended(cluster, work, clock, late):
    work.broken.add("fails")
    good, cancels, fails, dropped = work.parts("good", "cancels", "fails", "dropped")
    groups = {
        "none": ([], "success"),
        "good": ([good], "success"),
        "cancels": ([good, cancels], "cancellation"),
        "dropped": ([good, dropped], "cancellation"),
        "fails": ([good, cancels, fails], "failure"),
    }

    def run_parents():
        work.scheduler.cancel(dropped)
        work.scheduler.start()
        clock.advance()

    if late:
        run_parents()
    for name, (parents, ending) in groups.items():
        work.after(parents, ending, name)
        others = {"success", "failure", "cancellation", "veto"} - {ending}
        other = work.after(parents, others, "wrong")
        assert other.status == ("discarded" if late or not parents else "created")
    work.after(groups["fails"][0], "any")
    run_parents()
    assert sorted(work.ran) == sorted([*groups, "any"])
    found = work.scheduler.results.get(other)
    assert (found.status, found.error) == ("skipped", "1 of its 3 parents failed.")
    assert len(work.scheduler.failures.list()) == work.scheduler.failures.discard() == 1
    work.sweep()
    assert cluster.rows("py_parents") == cluster.rows("py_failures") == []


@first_on_every_engine(["earlier"], new=[None], used=[0], taken=[60])
def test_a_keyed_parent_that_a_failure_discarded_counts_as_cancelled(work, clock, earlier):
    keyed = work.part.using(key="k")
    work.broken.add("bad")
    [bad] = work.parts("bad")
    other = None if earlier is None else keyed.using(delay=earlier).enqueue()
    with work.scheduler:
        clock.advance(1)
        parent = keyed.using(after=bad).enqueue()
        statuses = [work.after([parent], when).status for when in ("success", "cancellation")]
        assert (parent.status, statuses) == ("discarded", ["discarded", "created"])
        clock.advance(60)
        assert not other or work.scheduler.results.get(other).status == "succeeded"
        work.broken.clear()
        work.scheduler.failures.retry()
        clock.advance()
    assert work.ran == ["cancellation", "success"]


@on_one_engine
def test_a_later_failure_under_its_key_does_not_pass_for_a_discarded_parent(work, clock):
    keyed, work.broken = work.part.using(key="k"), {"bad"}
    [bad] = work.parts("bad")
    with work.scheduler:
        clock.advance(1)
        parent = keyed.using(after=bad).enqueue()
        keyed.enqueue("bad")
        clock.advance()
    statuses = [work.after(each, "failure").status for each in (parent, [parent])]
    assert statuses == ["discarded"] * 2


@on_one_engine
def test_discarded_parents_with_generated_names_are_found_in_bulk(work, clock, monkeypatch):
    work.broken.add("bad")
    [bad] = work.parts("bad")
    with work.scheduler:
        clock.advance()
    parents = work.parts("a", "b", after=bad)
    monkeypatch.delattr(fan_in, "lock_kept_parent")
    assert work.after(parents).status == "discarded"
    assert [*map(_one_of_many, parents)] == [each.id for each in parents]


def test_retrying_the_failures_brings_back_all_that_they_discarded(cluster, work, clock):
    scheduler, work.broken = work.scheduler, {"one", "two"}
    good, one = work.parts("good", "one")
    two = work.part.using(key="two").enqueue("two")
    chained = work.after(one, name="chained")
    last = work.after([good, two, chained])
    outer = work.after([last, good], name="outer")
    scheduler.start()
    clock.advance()
    late = [work.after(last, name="late"), work.after([one, two], name="later")]
    steps = [chained, last, outer, *late]
    assert {scheduler.results.get(each).status for each in steps} == {"skipped"}
    work.sweep()
    work.part.using(key="two", delay="1h").enqueue()  # The retry needs another key.

    work.broken = {"two"}
    assert scheduler.failures.retry() == 2
    clock.advance()
    assert (work.ran, scheduler.results.get(last).status) == (["chained"], "skipped")
    work.broken = set()
    assert scheduler.failures.retry() == 1
    clock.advance("1h")
    assert sorted(work.ran) == ["chained", "last", "late", "later", "outer"]
    assert {scheduler.results.get(each).status for each in steps} == {"succeeded"}
    assert cluster.rows("py_parents") == cluster.rows("py_failures") == []


def test_parents_that_are_removed_or_vanish_still_end(cluster, work, clock):
    removed, vanished = work.parts("removed", "vanished", delay="1h")
    work.after([removed], "cancellation", "removed")
    step = work.after([vanished], "any", "vanished")
    work.scheduler.start()
    work.scheduler.triggers.remove(removed)
    # A node of 0.1.0 notes no ending, and takes the step for an orphan.
    cluster.update("triggers", {"trigger_state": "ERROR"}, trigger_name=step.key.name)
    cluster.delete("simple_triggers", trigger_name=vanished.key.name)
    cluster.delete("triggers", trigger_name=vanished.key.name)
    work.sweep()
    clock.advance()
    assert sorted(work.ran) == ["removed", "vanished"]


def test_the_sweep_takes_up_only_what_was_overlooked(cluster, work, clock):
    def to_sweep(tx):
        return fan_in.to_sweep(tx, lost_parents.search(tx, lost_parents.Cursor()).fan_ins)

    work.broken.add("fails")
    work.after(work.parts("waits", delay="1h"), name="waits")
    work.after(work.parts("fails"), name="shelved")
    [part] = work.parts("done", delay="1h")
    step = work.after([part])
    work.scheduler.start()
    clock.advance()
    assert work.scheduler._transactions.read(to_sweep) == []
    # Its node died between its commit and its second look.
    cluster.delete("py_parents", trigger_name=part.key.name)
    work.sweep()
    assert work.scheduler.results.wait(step, PATIENCE).status == "succeeded"


@on_one_engine
def test_without_history_parents_must_be_stored_or_keep_their_results(cluster, clock):
    work = Import(cluster.node(history=False))
    kept = work.scheduler.job(lambda: None, name="kept", keep_result=True).enqueue()
    [plain] = work.parts("plain")
    work.scheduler.start()
    clock.advance()
    with pytest.raises(NotFoundError, match=r"keep_result=True.*transaction"):
        work.after([kept, plain])
    assert work.after(kept, name="single").status == "created"
    with work.scheduler.transaction() as connection:
        parts = work.parts("a", "b", connection=connection)
        work.step.using(after=[kept, *parts], connection=connection).enqueue("last")
    clock.advance()
    assert sorted(work.ran) == ["last", "single"]


def test_bad_parents_are_refused():
    work = Import(Scheduler())
    [part] = work.parts("a")
    with pytest.raises(ConfigurationError, match="the limit is 100,000"):
        work.after([part] * (MAX_PARENTS + 1))
    with pytest.raises(ConfigurationError, match="takes a list, not a generator"):
        work.after(each for each in [part])
    with pytest.raises(ConfigurationError, match="does not name a trigger"):
        work.after([part, 7])
    with pytest.raises(NotFoundError, match=r"DEFAULT\.missing"):
        work.after([part, Key("missing")])
    named = work.step.using(key="self", on_conflict="replace")
    own = named.enqueue("x")
    child, step = work.after(own), work.after([own, part])
    for after in ([own, part], [child], step, [work.after([step])]):
        with pytest.raises(ConfigurationError, match="wait on itself"):
            named.using(after=after).enqueue("x")


@pytest.mark.parametrize("late", [False, True])
def test_ids_serve_wherever_receipts_do(late):
    clock = FakeClock()
    with Scheduler(clock=clock) as scheduler:
        work = Import(scheduler)
        kept = scheduler.job(lambda: None, name="kept", keep_result=True).using(delay=1).enqueue()
        named = work.part.using(key="named", delay=1).enqueue()
        [plain] = work.parts("plain", delay=1)
        clock.advance(int(late))
        ids = [f" {each.id.upper()}\n" for each in (kept, named, plain)]
        ways = [*ids, ids, tuple(ids[:2]), scheduler.results.get(kept)]
        for number, after in enumerate(ways):
            work.after(after, name=str(number))
        clock.advance(1)
        assert sorted(work.ran) == [*"012345"]
        assert scheduler.cancel(tuple(each.id for each in work.parts("a", "b", delay=1))) == 2


def test_the_last_two_parents_may_end_at_the_same_moment(postgres_cluster, monkeypatch):
    work = Import(postgres_cluster.node())
    parts = work.parts("a", "b")
    last = work.after(parts, "any")
    waits, barrier, first_looks = fan_in._waits, threading.Barrier(2), set()

    def both_look_before_either_commits(tx, id_):
        answer = waits(tx, id_)
        if threading.get_ident() not in first_looks:
            first_looks.add(threading.get_ident())
            assert answer
            barrier.wait(PATIENCE)  # It would time out if they shared a row.
        return answer

    monkeypatch.setattr(fan_in, "_waits", both_look_before_either_commits)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work.scheduler.cancel, parts)) == [1, 1]
    assert work.scheduler.triggers.get(last).state == "normal"


def test_a_callers_lock_on_the_last_step_delays_only_its_last_parent(postgres_cluster):
    work, clock = Import(postgres_cluster.node()), postgres_cluster.clock
    last = work.after(work.parts("a"))
    with work.scheduler.transaction() as connection:
        work.step.using(after=last, connection=connection).enqueue("next")
        other = work.step.enqueue("other")
        work.scheduler.start()
        assert work.scheduler.results.wait(other, PATIENCE).status == "succeeded"
    clock.advance()
    assert work.ran == ["other", "last", "next"]
