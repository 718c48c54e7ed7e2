from functools import partial

import pytest

from quartzite import (
    ConfigurationError,
    Every,
    JobCancelled,
    Listener,
    NotFoundError,
    Retry,
)
from quartzite.runner import maintenance
from quartzite.store.queue import lost_parents, sweeps
from tests.scheduler.support import at, eventually

ENDINGS = ["success", "failure", "cancellation", "veto"]


class Veto(Listener):
    def veto(self, context):
        return context.arguments.get("ending") == "veto"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def step(scheduler, ran):
    @scheduler.job
    def step(name, ending="success"):
        ran.append(name)
        if ending != "success":
            raise RuntimeError if ending == "failure" else JobCancelled

    scheduler.listen(Veto())
    return step


@pytest.mark.parametrize("ending", ENDINGS)
def test_only_the_matching_continuations_run_on_another_node(cluster, scheduler, step, ran, ending):
    other = cluster.node()
    then = other.job(lambda name: ran.append(name), name="then")
    parent = step.enqueue("parent", ending)
    for when in [*ENDINGS, "any"]:
        child = then.using(after=parent, when=when).enqueue(when)
        then.using(after=child, when="any").enqueue(f"after {when}")
    with scheduler, other:
        cluster.clock.advance()
    assert set(ran) - {"parent"} == {ending, f"after {ending}", "any", "after any"}
    assert len(ran) == len(set(ran))
    assert not scheduler.triggers.list()


def test_the_encoding(cluster, scheduler, step):
    step.using(key="p", group="g").enqueue("parent")
    step.using(key="c", after=("p", "g"), when=["failure", "veto"]).enqueue("child")
    row = cluster.row("triggers", trigger_name="c")
    assert (row.trigger_state, row.continuation_condition) == ("AWAITING", 10)
    assert (row.continues_trigger_name, row.continues_trigger_group) == ("p", "g")
    info = scheduler.triggers.get("c")
    assert (info.state, info.after, info.when) == ("awaiting", ("p", "g"), ("failure", "veto"))


def test_a_continuation_waits_out_retries_and_its_own_start(scheduler, clock, step, ran):
    parent = step.using(retry=Retry.fixed(2, "1h")).enqueue("parent", "failure")
    step.using(after=parent, when="failure").enqueue("soon")
    step.using(after=parent, when="failure", at=at(hours=3)).enqueue("later")
    step.using(after=parent, when="failure", end=at(hours=1)).enqueue("too late")
    with scheduler:
        clock.advance("2h")
        assert ran == ["parent"] * 3 + ["soon"]
        clock.advance("1h")
    assert ran[4:] == ["later"]
    assert not scheduler.triggers.list()
    assert not scheduler.history.misfires()


def test_a_repeating_parent_settles_it_once(scheduler, clock, step, ran):
    parent = scheduler.schedule(step, Every(10), arguments={"name": "parent"})
    step.using(after=parent).enqueue("child")
    with scheduler:
        clock.advance(10)
    assert ran == ["parent", "child", "parent"]


def test_added_while_the_parent_runs(scheduler, clock, gate, step, ran):
    parent = scheduler.job(lambda: gate.wait(), name="parent").enqueue()
    with scheduler:
        gate.arrival()
        step.using(after=parent).enqueue("child")
        gate.open()
        clock.advance()
    assert ran == ["child"]


def test_added_after_the_parent_has_finished(scheduler, clock, step, ran):
    with scheduler:
        parent = step.enqueue("parent", "failure")
        clock.advance()
        assert step.using(after=parent).enqueue("no").status == "discarded"
        assert step.using(after=parent, when="failure").enqueue("yes").status == "created"
        with pytest.raises(NotFoundError, match=r"scheduler\.transaction"):
            step.using(after=parent.key).enqueue("unknown")
        clock.advance()
    assert ran == ["parent", "yes"]


@pytest.mark.parametrize("key", [None, "k"])
def test_what_follows_a_discarded_receipt_is_discarded(scheduler, clock, step, ran, key):
    with scheduler:
        parent = step.enqueue("parent")
        clock.advance()
        alert = step.using(after=parent, when="failure", key=key).enqueue("alert")
        step.using(key=key, delay=1).enqueue("another")
        child = step.using(after=alert, when="any").enqueue("child")
        assert (alert.status, child.status) == ("discarded", "discarded")
        clock.advance(1)
    assert ran == ["parent", "another"]


@pytest.mark.parametrize("key_is_taken", [False, True])
def test_a_fan_in_counts_a_discarded_receipt_as_cancelled(
    scheduler, clock, step, ran, key_is_taken
):
    with scheduler:
        parent = step.enqueue("parent")
        clock.advance()
        alert = step.using(after=parent, when="failure", key="k").enqueue("alert")
        other = step.using(key="k" if key_is_taken else None, delay=1).enqueue("other")
        for when in ("success", "cancellation"):
            step.using(after=[alert, other], when=when).enqueue(when)
        clock.advance(1)
    assert ran == ["parent", "other", "cancellation"]


def test_a_long_chain_in_one_transaction(scheduler, clock, step, ran):
    with scheduler:
        with scheduler.transaction() as connection:
            last = step.using(connection=connection).enqueue(0, "failure")
            for n in range(1, 40):
                last = step.using(connection=connection, after=last, when="any").enqueue(n)
        clock.advance()
    assert ran == list(range(40))


def test_orphans(cluster, scheduler, clock, step, ran):
    parent = step.using(delay="1h").enqueue("parent")
    step.using(after=parent, when="any").enqueue("any")
    step.using(after=parent, key="picky").enqueue("picky")
    with scheduler:
        scheduler.triggers.remove(parent)
        clock.advance()
        assert ran == ["any"]
        assert "is gone" in scheduler.triggers.get("picky").problem
        assert [event.trigger.name for event in cluster.events.of("trigger_failed")] == ["picky"]
        assert scheduler.triggers.reset("picky") == 1
        clock.advance()
    assert ran == ["any", "picky"]


def test_sweeps_settle_orphans_that_another_tool_left(cluster, scheduler, step, ran, monkeypatch):
    """The pages end among one parent's continuations, and among parents of one name."""
    monkeypatch.setattr(lost_parents, "_PAGE", 2)
    monkeypatch.setattr(maintenance, "_PAUSE_PER_SECOND_OF_SWEEP", 0)
    for name, group, count in [("p", "a", 3), ("p", "b", 3), ("p", "c", 1), ("q", "a", 1)]:
        parent = step.using(key=name, group=group, delay="1h").enqueue("parent")
        for _ in range(count):
            step.using(after=parent, when="any").enqueue(name + group)
    parents = [step.using(key=f"r{n}", delay="1h").enqueue("parent") for n in range(6)]
    for parent in parents[::2]:
        step.using(after=[parent], when="any").enqueue(parent.key.name)
    for name, group in [("p", "b"), ("q", "a"), parents[4].key]:
        for table in ("simple_triggers", "triggers"):
            cluster.delete(table, trigger_name=name, trigger_group=group)
    with scheduler:
        eventually(lambda: len(ran) == 5)
    assert sorted(ran) == ["pb", "pb", "pb", "qa", "r4"]


def pages_of_a_search(scheduler, between=lambda: None):
    pages, cursor = [], lost_parents.Cursor()
    while not pages or any(cursor):
        assert len(pages) < 30
        search = partial(lost_parents.search, cursor=cursor)
        pages.append(scheduler._transactions.read(search, by_index=True))
        cursor = pages[-1].next
        between()
    return pages


def test_a_search_for_lost_parents_ends_with_the_longer_of_its_parts(scheduler, step, monkeypatch):
    monkeypatch.setattr(lost_parents, "_PAGE", 2)
    parents = step.using(delay="1h").enqueue_many([{"name": "parent"}] * 8)
    for parent in parents:
        step.using(after=parent).enqueue("one")
    step.using(after=parents[:6]).enqueue("many")
    assert len(pages_of_a_search(scheduler)) == 5


def test_a_search_for_lost_parents_ends_while_more_keep_coming(scheduler, step, monkeypatch):
    monkeypatch.setattr(lost_parents, "_PAGE", 2)

    def add():
        parents = step.using(delay="1h").enqueue_many([{"name": "parent"}] * 2)
        for after in (*parents, parents):
            step.using(after=after).enqueue("waits")

    add()
    assert len(pages_of_a_search(scheduler, add)) == 2


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_page_of_lost_parents_skips_any(cluster, scheduler, step, monkeypatch, size):
    """Some collations take these names for one, and NULL sorts first or last."""
    monkeypatch.setattr(lost_parents, "_PAGE", size)
    parent = step.using(key="p", group="a", delay="1h").enqueue("parent")
    step.using(after=parent).enqueue_many([{"name": "kept"}] * 3)
    lost = [("p", None), ("p", "b"), ("P", "B"), ("p", "c"), (None, "a"), ("q", None), ("Q", "a")]
    for number, (name, group) in enumerate(lost):
        step.using(key=str(number), after=parent, when="any").enqueue("lost")
        values = {"continues_trigger_name": name, "continues_trigger_group": group}
        cluster.update("triggers", values, trigger_name=str(number))
    found = set()
    for _ in range(
        2
    ):  # Of names that compare as equal, the second is found once the first is gone.
        for page in pages_of_a_search(scheduler):
            found.update(key.name for key in page.orphans)
            scheduler._transactions.write(partial(sweeps.free, keys=page.orphans))
    assert found == set(map(str, range(len(lost))))


@pytest.mark.own_tables
def test_an_orphan_that_cannot_be_changed_is_tried_once(postgres_cluster, monkeypatch, caplog):
    monkeypatch.setattr(lost_parents, "_PAGE", 2)
    cluster, scheduler = postgres_cluster, postgres_cluster.node()
    later = scheduler.job(lambda: None, name="job").using(delay="1h")
    for name in "abc":
        later.using(key=f"after {name}", after=later.using(key=name).enqueue()).enqueue()
    cluster.delete("triggers", trigger_name="a")
    cluster.database.execute("ALTER TABLE qrtz_triggers ADD CHECK (trigger_state <> 'ERROR')")
    scheduler.start()
    keeper = scheduler._lifecycle.node._maintenance
    keeper.loop.stop()
    keeper.loop.join()
    for _ in range(6):
        keeper.sweep()
    assert caplog.text.count("is left as it is") == 1


def test_released_into_a_paused_group(scheduler, clock, step, ran):
    step.using(key="c", group="g", after=step.enqueue("parent")).enqueue("child")
    scheduler.triggers.pause_group("g")
    with scheduler:
        clock.advance()
        assert (ran, scheduler.triggers.get(("c", "g")).state) == (["parent"], "paused")
        scheduler.triggers.resume_group("g")
        clock.advance()
    assert ran == ["parent", "child"]


def test_a_replaced_parent_keeps_its_continuations_and_cannot_loop(scheduler, clock, step, ran):
    step.using(key="a").enqueue("old")
    step.using(key="b", after="a").enqueue("b")
    with pytest.raises(ConfigurationError, match="wait on itself"):
        step.using(key="a", after="b", on_conflict="replace").enqueue("loop")
    step.using(key="a", on_conflict="replace").enqueue("new")
    with scheduler:
        clock.advance()
    assert ran == ["new", "b"]
