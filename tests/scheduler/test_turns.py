"""Who gets a group's next place or a node's next worker, when a backlog wants them all."""

import uuid
from itertools import pairwise

import pytest

from quartzite import Every, GroupLimit, Retry
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import Claimant
from tests.scheduler.lines_support import ORDERED, calls, in_line, register
from tests.scheduler.support import START, at, eventually, queue_of
from tests.support.variants import first_on_every_engine

HELD_BY = {
    "cluster limit": ({"t:*": GroupLimit(1, "cluster")}, {}),
    "node limit": ({"t:*": 1}, {}),
    "order": (ORDERED, {}),
    "workers": ({"t:*": 50}, {}),
    "job": ({}, {"concurrent": False, "execution_group": None}),
    "job and group": ({"t:*": 50}, {"concurrent": False}),
}
ROOMY = {"node": 3, "cluster": GroupLimit(50, "cluster"), "rate": GroupLimit(rate="5000/s")}


@first_on_every_engine(["held_by"], **{name: (name,) for name in HELD_BY})
def test_schedules_and_one_offs_take_turns_in_a_line(cluster, clock, gate, held_by):
    """The schedules are always late, so either kind could keep the line to itself."""
    limits, options = HELD_BY[held_by]
    scheduler = cluster.node(limits=limits, workers=1 if held_by == "workers" else 2, max_ahead=0)
    job = register([scheduler], lambda tenant, n: gate.wait(n), **options)
    job.using(at=at(hours=-1)).enqueue_many(calls("a", 12))
    late = {"start": START, "misfire": "ignore", "queue": "another"}
    with scheduler:
        gate.arrival()
        for name in ("first", "second"):
            call = {"tenant": "a", "n": name}
            scheduler.schedule(job, Every("1s", 9), arguments=call, **late)
        clock.jump("1m")
        if held_by != "workers":
            eventually(lambda: len(in_line(cluster)) == 13)
        gate.open()
        clock.advance()

    kinds = "".join("o" if isinstance(n, int) else "s" for n in gate.seen)
    assert [n for n in gate.seen if isinstance(n, int)] == [*range(12)]
    assert len(kinds) == 32
    assert "ooo" not in kinds
    assert "sss" not in kinds.rstrip("s")


def test_a_schedule_passes_neither_a_higher_priority_nor_an_ordered_retry(cluster, clock):
    scheduler, ran = cluster.node(limits=ORDERED), []

    def run(tenant, n):
        ran.append(n)
        if ran == ["failing"]:
            raise ConnectionError

    job = register([scheduler], run, retry=Retry.fixed(1, "1h"))
    job.enqueue("a", "failing")
    with scheduler:
        clock.advance()
        job.enqueue_many(calls("a", 3))
        job.using(priority=6).enqueue("a", "urgent")
        call = {"tenant": "a", "n": "schedule"}
        scheduler.schedule(job, Every("1d"), arguments=call, start=at(minutes=1))
        clock.advance("2h")
    assert ran == ["failing", "failing", "urgent", "schedule", 0, 1, 2]


def test_nodes_that_each_know_one_kind_do_not_leave_the_line_to_each_other(cluster, clock):
    nodes, ran = [cluster.node(limits=HELD_BY["cluster limit"][0]) for _ in range(2)], []
    one_off = nodes[0].job(lambda: ran.append("o"), name="one-off", execution_group="t:a")
    tick = nodes[1].job(lambda: ran.append("s"), name="tick", execution_group="t:a")
    one_off.enqueue_many([{}] * 6)
    nodes[1].schedule(tick, Every("1s", 5), start=START, misfire="ignore")
    clock.jump("1m")
    with nodes[0], nodes[1]:
        eventually(lambda: len(ran) == 12)
    assert sorted(ran) == [*"o" * 6, *"s" * 6]


@first_on_every_engine(
    ["limit", "workers"], **{f"{name}-{n}": (name, n) for name in ROOMY for n in (2, 1)}
)
def test_tenants_take_turns_when_the_workers_fill_before_any_limit(cluster, clock, limit, workers):
    scheduler, ran = cluster.node(limits={"t:*": ROOMY[limit]}, workers=workers, max_ahead=0), []
    peer = cluster.node(limits={"t:*": ROOMY[limit]}, queues=["video"])
    job = register([peer, scheduler], lambda tenant, n: ran.append(tenant))
    job.using(at=at(hours=-1)).enqueue_many(calls(["big"], 40))
    job.enqueue_many(calls(["quiet"], 4))
    with peer, scheduler:
        clock.advance()

    turns = [number for number, tenant in enumerate(ran) if tenant == "quiet"]
    assert (len(ran), len(turns)) == (44, 4)
    assert turns[0] < 12
    assert all(later - earlier <= 4 for earlier, later in pairwise(turns))


@pytest.mark.parametrize("limit", ["node", "cluster"])
def test_a_job_in_line_for_a_worker_is_explained_as_that(cluster, gate, limit):
    scheduler = cluster.node(limits={"t:*": ROOMY[limit]}, workers=1, max_ahead=0)
    job = register([scheduler], lambda tenant, n: n < 2 or gate.wait(n))
    job.enqueue_many(calls("a", 5))
    with scheduler:
        gate.arrival()
        eventually(lambda: len(scheduler.firings.list()) == 1)
        reasons = [(each.trigger.state, each.reason) for each in scheduler.backlog.list()]
        gate.open()
    assert reasons == [("blocked", "It waits for a free worker.")] * 2


def test_late_schedules_do_not_keep_a_line_from_the_one_offs_of_another_node(cluster, clock):
    limits, ran = HELD_BY["cluster limit"][0], []
    nodes = [cluster.node(limits=limits, max_ahead=0, poll_interval=0.05) for _ in range(2)]
    one_off = nodes[0].job(lambda: ran.append("o"), name="one-off", execution_group="t:a")
    tick = nodes[1].job(lambda: ran.append("s"), name="tick", execution_group="t:a")
    for n in range(20):
        one_off.using(key=f"job {n}").enqueue()
    for name in ("first", "second"):
        nodes[1].schedule(tick, Every("1s", 19), name=name, start=START, misfire="ignore")
    clock.jump("1m")
    with nodes[0], nodes[1]:
        eventually(lambda: len(ran) == 60)
    assert set(ran[5:20]) == set(ran[20:35]) == {"o", "s"}


def test_urgent_jobs_do_not_wait_for_the_turn_of_their_groups_line(cluster):
    scheduler = cluster.node(limits={"t:*": 50})
    job = register([scheduler], lambda tenant, n: None)
    job.enqueue_many([{"tenant": tenant, "n": n} for n in range(9) for tenant in "abc"])
    claiming = queue_of(scheduler).claiming
    claimant = Claimant("by hand", scheduler._registry.by_code, lambda: uuid.uuid4().hex)

    def take(count):
        firings = []
        while len(firings) < count:
            firings += claiming.claim(claimant, Capacity(free=1)).firings
        return [firing.priority for firing in firings]

    take(9)
    assert len(in_line(cluster)) == 18
    job.using(priority=9).enqueue_many(calls("b", 6))
    assert take(7) == [9] * 6 + [5]
