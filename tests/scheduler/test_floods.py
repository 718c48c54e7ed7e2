"""Work that came due after one tenant's flood does not wait until all of that is set aside."""

import itertools
from random import Random
from types import SimpleNamespace

import pytest

from quartzite import GroupLimit
from quartzite.jobs.firing import FinishedFiring
from quartzite.model.clock import Clock
from quartzite.model.codes import Ending
from quartzite.model.errors import StoreError
from quartzite.store.queue import candidates, claiming, floods, floor, look_ahead, search_budget
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import Claimant
from tests.scheduler.lines_support import (
    LOCK_FIRST_WAITING,
    NO_SKIPPING,
    ONE,
    ORDERED,
    calls,
    in_line,
    register,
)
from tests.scheduler.support import at, eventually, queue_of, ticks
from tests.scheduler.test_postgres_backlog import ENTRIES, rows_read
from tests.support.selection import ENGINES
from tests.support.variants import first_on_every_engine, on_one_engine

FLOOD = 120
NOTE = floods.Floods.note
LONGEST_PAUSE = search_budget._LONGEST_PAUSE


def flood_at(monkeypatch, count):
    for module in (floods, look_ahead, claiming):
        monkeypatch.setattr(module, "FLOOD", count)


@pytest.fixture(autouse=True)
def _small_floods(monkeypatch):
    """Every claim counts as taking the same time, so that the two kinds alternate."""
    monkeypatch.setattr(
        floods.Floods, "note", lambda x, claim, _, **kind: NOTE(x, claim, 1, **kind)
    )
    flood_at(monkeypatch, 5)
    monkeypatch.setattr(search_budget, "_LONGEST_PAUSE", 0)
    monkeypatch.setattr(look_ahead, "_READ_AT_ONCE", FLOOD // 2)
    monkeypatch.setattr(look_ahead, "_MOVED_AT_ONCE", 6)
    monkeypatch.setattr(claiming, "_MOST_SET_ASIDE", 5)
    monkeypatch.setattr(floor, "_QUICK", -1)
    monkeypatch.setattr(search_budget, "_PAUSE_PER_SECOND", 10**9)


class ByHand:
    def __init__(self, scheduler):
        self.queue, self.ids = queue_of(scheduler), (f"{n}." for n in itertools.count())
        self.claimant = Claimant("by hand", scheduler._registry.by_code, self.ids.__next__)

    def claim(self):
        return self.queue.claiming.claim(self.claimant, Capacity(3))

    def claim_until(self, tenant):
        """Returns the firings up to that tenant's next."""
        firings = []
        for _ in range(FLOOD):
            firings += self.claim().firings
            if any(each.arguments["tenant"] == tenant for each in firings):
                return firings
        pytest.fail(f"No job of {tenant} was claimed.")

    def complete(self, firings):
        ended = [FinishedFiring(each, Ending.SUCCESS, each.due) for each in firings]
        list(self.queue.complete("by hand", self.ids.__next__, ended))
        self.queue.claiming.freed(firings)


@first_on_every_engine(
    ["limits", "flooding", "options"],
    cluster=(ONE, ["a"], {}),
    node=({"t:*": 1}, ["a"], {}),
    rate=({"t:*": GroupLimit(rate="1/h")}, ["a"], {}),
    urgent=(ORDERED, ["a"], {"priority": 9}),
    in_succession=(ONE, ["a", "b"], {}),
)
def test_another_tenants_job_passes_a_flood(cluster, limits, flooding, options):
    scheduler = cluster.node(limits=limits)
    job = register([scheduler], lambda tenant, n: None)
    job.using(at=at(seconds=-9), **options).enqueue_many(calls(flooding, FLOOD))
    job.enqueue("small", 0)
    node = ByHand(scheduler)

    node.claim_until("small")
    assert len(in_line(cluster)) < FLOOD / 2

    eventually(lambda: not node.claim().more)
    assert cluster.rows("triggers", trigger_state="WAITING") == []
    assert not node.claim().more


@first_on_every_engine(["mixed"], in_succession=(False,), mixed=(True,))
def test_many_floods_are_passed_at_once_and_each_has_its_first_job_started(cluster, mixed):
    scheduler = cluster.node(limits=ONE)
    job, flood = register([scheduler], lambda tenant, n: None), calls("abcdef", FLOOD // 6)
    job.using(at=at(seconds=-9)).enqueue_many(sorted(flood, key=lambda x: mixed and x["n"]))
    job.enqueue("small", 0)
    node = ByHand(scheduler)

    fired = [*node.claim_until("small"), *node.claim().firings]

    assert sorted((x.arguments["tenant"], x.arguments["n"]) for x in fired) == [
        (tenant, 0) for tenant in [*"abcdef", "small"]
    ]
    assert len(in_line(cluster)) < FLOOD / 2


def test_a_second_flood_keeps_running_while_the_first_is_set_aside(cluster):
    scheduler = cluster.node(limits=ORDERED)
    job = register([scheduler], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", 2 * FLOOD))
    job.enqueue_many(calls("b", 20))
    node, ran = ByHand(scheduler), []

    while len(ran) < 20:
        fired = [each for each in node.claim_until("b") if each.arguments["tenant"] == "b"]
        ran += [each.arguments["n"] for each in fired]
        node.complete(fired)

    assert ran == [*range(20)]
    assert cluster.rows("triggers", trigger_state="WAITING", execution_group="t:a")


@pytest.mark.parametrize("server", [e for e in ENGINES if e not in NO_SKIPPING], indirect=True)
def test_no_part_of_a_flood_joins_its_line_ahead_of_a_locked_trigger(cluster):
    scheduler = cluster.node(limits=ORDERED)
    job = register([scheduler], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", FLOOD))
    first = job.using(key="first", on_conflict="keep", at=at(seconds=-1))
    first.enqueue("b", "first")
    job.enqueue_many(calls("b", 10) + calls(["small"], 1))
    node = ByHand(scheduler)

    with scheduler.transaction() as connection:
        first.using(connection=connection).enqueue("b", "lost")
        node.claim_until("small")
        assert {row.execution_group for row in in_line(cluster)} == {"t:a"}

    assert [each.arguments["n"] for each in node.claim_until("b")] == ["first"]


def test_a_flood_is_still_passed_while_its_next_trigger_is_locked(postgres_cluster, monkeypatch):
    monkeypatch.setattr(candidates, "_LONG_LOCK", 0)
    scheduler = postgres_cluster.node(limits=ORDERED)
    job = register([scheduler], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", FLOOD))
    node = ByHand(scheduler)
    known = node.queue.claiming._floods
    eventually(lambda: node.claim() and known.backlogs)

    with scheduler.transaction() as caller:
        caller.exec_driver_sql(LOCK_FIRST_WAITING)
        for _ in range(10):
            node.claim()
            assert known.backlogs

    eventually(lambda: node.claim() and not known.backlogs)


@on_one_engine
def test_a_job_that_has_started_is_followed_by_a_passing_claim(cluster, monkeypatch):
    """Each ordinary claim takes as long as ten passing ones, which find nothing while it runs."""
    monkeypatch.setattr(
        floods.Floods,
        "note",
        lambda x, claim, _, **kind: NOTE(x, claim, 1 if kind["passing"] else 10, **kind),
    )
    scheduler = cluster.node(limits=ORDERED)
    job = register([scheduler], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", FLOOD))
    job.enqueue_many(calls("b", 2))
    node = ByHand(scheduler)
    running, before = node.claim_until("b")[-1:], len(in_line(cluster))

    assert not any(node.claim().firings for _ in range(3))
    node.complete(running)
    node.claim_until("b")

    assert len(in_line(cluster)) == before - 1


@on_one_engine
def test_a_backlog_behind_a_flood_has_most_of_the_claims(cluster):
    job = register([scheduler := cluster.node(limits=ONE)], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", FLOOD))
    job.using(execution_group="free").enqueue_many(calls(["small"], 90))
    node = ByHand(scheduler)
    node.claim_until("small")

    claims = [node.claim() for _ in range(24)]

    assert 3 <= sum(bool(each.set_aside) for each in claims) <= 4
    assert sum(len(each.firings) for each in claims) >= 3 * 20


@on_one_engine
def test_claims_that_read_through_a_flood_have_no_more_than_half_of_the_time(cluster, monkeypatch):
    """Each new job under a limit of one has a claim look for an earlier one under its floor."""
    looks, glance = [], candidates.glance_at_due

    def noting_looks(tx, where, lane, span, most):
        if (span.floor, most) == (floor.BOTTOM, 1):
            looks.append(span)
        return glance(tx, where, lane, span, most)

    monkeypatch.setattr(candidates, "glance_at_due", noting_looks)
    monkeypatch.setattr(candidates, "time", SimpleNamespace(monotonic=lambda: len(looks)))
    monkeypatch.setattr(candidates, "_CHECKED_AT_ONCE", 0)
    job = register([scheduler := cluster.node(limits=ONE)], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", 2 * FLOOD))
    job.enqueue_many(calls([f"small {n}" for n in range(90)], 1))
    node = ByHand(scheduler)
    eventually(lambda: node.claim() and looks)

    claims = [node.claim() for _ in range(24)]

    assert 12 <= sum(bool(each.set_aside) for each in claims) <= 16


@on_one_engine
def test_a_flood_is_set_aside_in_short_claims_while_other_jobs_come(cluster, monkeypatch):
    monkeypatch.setattr(claiming, "_MOST_SET_ASIDE", 40)
    job = register([scheduler := cluster.node(limits=ONE)], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", 3 * FLOOD))
    node = ByHand(scheduler)
    eventually(lambda: node.claim().set_aside > 40)

    job.enqueue("small", 0)
    node.claim_until("small")

    assert 0 < node.claim().set_aside <= 3 + 5


def test_a_plain_job_passes_the_flood_of_a_job_that_is_not_concurrent(cluster):
    scheduler = cluster.node()
    alone = scheduler.job(lambda tenant, n: None, name="alone", concurrent=False)
    alone.using(at=at(seconds=-9)).enqueue_many(calls("a", FLOOD))
    scheduler.job(lambda tenant: None, name="plain").enqueue("small")

    ByHand(scheduler).claim_until("small")
    assert len(in_line(cluster)) < FLOOD / 2


def test_jobs_that_pass_a_flood_keep_their_order_though_one_is_committed_late(cluster):
    scheduler = cluster.node(limits=ORDERED)
    job = register([scheduler], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", FLOOD))
    job.enqueue("small", 0)
    node = ByHand(scheduler)
    node.claim_until("small")

    job.using(at=at(seconds=-5)).enqueue("late", "first")
    job.enqueue("late", "second")

    assert [each.arguments["n"] for each in node.claim_until("late")] == ["first"]
    assert len(in_line(cluster)) < FLOOD / 2


def test_jobs_keep_their_order_though_the_floor_has_passed_the_first_during_a_pause(cluster):
    scheduler = cluster.node(limits=ORDERED)
    job, node = register([scheduler], lambda tenant, n: None), ByHand(scheduler)
    paused = scheduler.job(lambda tenant, n: None, name="paused", execution_group="t:{tenant}")
    job.using(at=at(seconds=-9)).enqueue_many(calls("abcdef", 1))
    paused.using(at=at(seconds=-6)).enqueue("late", "first")
    job.using(at=at(seconds=-4)).enqueue("g", 0)
    paused.using(at=at(seconds=-2)).enqueue("late", "second")
    node.queue.claiming.next_due(node.claimant)
    node.claim_until("c")

    scheduler.jobs.pause(paused)
    node.claim_until("f")
    node.queue.claiming.next_due(node.claimant)
    scheduler.jobs.resume(paused)

    fired = [each.arguments for each in node.claim_until("late")]
    assert [each["n"] for each in fired if each["tenant"] == "late"] == ["first"]


def test_a_job_that_is_heard_of_passes_a_flood_though_its_time_is_long_past(cluster):
    scheduler = cluster.node(limits={"t:*": 1})
    job = register([scheduler], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", FLOOD))
    job.enqueue("small", 0)
    node = ByHand(scheduler)
    node.claim_until("small")

    job.using(at=at(seconds=-5)).enqueue("late", 0)
    node.queue.claiming.hear(ticks(at(seconds=-5)))

    node.claim_until("late")
    assert len(in_line(cluster)) < FLOOD / 2


@pytest.mark.parametrize("claims_before", [6, 7])
def test_an_urgent_job_goes_before_its_own_tenants_flood(cluster, claims_before):
    """The next claim is a passing one in one case, and an ordinary one in the other."""
    scheduler = cluster.node(limits=ONE)
    job = register([scheduler], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", FLOOD))
    node = ByHand(scheduler)
    running = [each for _ in range(claims_before) for each in node.claim().firings]

    job.using(priority=9).enqueue("a", "urgent")
    node.complete(running)

    assert [each.arguments["n"] for each in node.claim_until("a")] == ["urgent"]


def test_a_flood_is_set_aside_though_reading_past_it_times_out(cluster, monkeypatch):
    def time_out(*_):
        raise StoreError("The statement timed out.")

    monkeypatch.setattr(claiming.Claiming, "_pass_floods", time_out)
    job = register([scheduler := cluster.node(limits=ONE)], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", FLOOD // 2))
    node, failures = ByHand(scheduler), 0

    for _ in range(FLOOD // 4):
        try:
            node.claim()
        except StoreError:
            failures += 1

    assert failures
    assert len(in_line(cluster)) == FLOOD // 2 - 1


@on_one_engine
def test_floods_are_found_again_soon_after_a_look_has_timed_out(cluster, monkeypatch):
    now = [0]

    def time_out(*_):
        now[0] += 30
        raise StoreError("The statement timed out.")

    for module in (search_budget, claiming):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(search_budget, "_LONGEST_PAUSE", LONGEST_PAUSE)
    job = register([scheduler := cluster.node(limits=ONE)], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", FLOOD))
    job.enqueue("small", 0)
    node = ByHand(scheduler)
    with monkeypatch.context() as failing:
        failing.setattr(claiming, "look_ahead", time_out)
        with pytest.raises(StoreError):
            node.claim_until("small")

    now[0] += 10
    node.claim_until("small")

    assert len(in_line(cluster)) < FLOOD / 2


@pytest.mark.own_tables
@pytest.mark.parametrize("group", ["free", "t:small{n}"])
def test_a_flood_is_not_read_again_for_each_job_that_passes_it(postgres_cluster, group):
    cluster, count = postgres_cluster, 5000
    scheduler = cluster.node(cluster.store, limits=ORDERED)
    job = register([scheduler], lambda tenant, n: None)
    job.using(at=at(seconds=-9)).enqueue_many(calls("a", count))
    job.using(execution_group=group).enqueue_many(calls(["small"], 90))
    node = ByHand(scheduler)
    node.claim_until("small")
    before = rows_read(cluster, counter=ENTRIES)

    for _ in range(20):
        node.complete([x for x in node.claim_until("small") if x.arguments["tenant"] == "small"])

    assert rows_read(cluster, counter=ENTRIES) - before < count


def test_floods_on_three_nodes_run_once_and_in_order(cluster, monkeypatch):
    passed, pass_floods = [], claiming.Claiming._pass_floods
    monkeypatch.setattr(
        claiming.Claiming, "_pass_floods", lambda *given: passed.append(1) or pass_floods(*given)
    )
    flood_at(monkeypatch, 2)
    options = {"limits": ONE, "max_ahead": 2, "workers": 2, "clock": Clock()}
    nodes, ran, random = [cluster.node(**options) for _ in range(3)], [], Random(1)
    job = register(nodes, lambda tenant, n: ran.append((tenant, n)))
    tenants = ["a"] * cluster.scaled(FLOOD) + random.choices("abc", k=cluster.scaled(60))
    wanted = [(tenant, n) for n, tenant in enumerate(tenants)]
    job.enqueue_many({"tenant": tenant, "n": n} for tenant, n in wanted)
    with nodes[0], nodes[1], nodes[2]:
        eventually(lambda: len(ran) == len(wanted))
    assert passed
    assert sorted(ran, key=lambda run: run[0]) == sorted(wanted)
