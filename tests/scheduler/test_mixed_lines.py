"""A group's line, where it holds triggers that only some of the nodes can run."""

import uuid
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest

from quartzite import Every, GroupLimit
from quartzite.jobs.firing import FinishedFiring
from quartzite.jobs.manifests import encode_manifest, make_manifest
from quartzite.model.codes import Ending
from quartzite.model.lines import group_line
from quartzite.store.queue import bookmarks, heads, search_budget
from quartzite.store.queue import claiming as claims
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import Claimant
from quartzite.store.queue.lines import HeadQuery, Wanted, line_columns
from tests.scheduler.lines_support import calls, in_line, register
from tests.scheduler.support import START, at, eventually, queue_of, ticks
from tests.scheduler.test_turns import ROOMY
from tests.support.variants import first_on_every_engine, on_one_engine

ONLY_BY = {"queue": {"queue": "video"}, "pin": {"node": "busy"}, "code": {}}


@pytest.fixture
def lasting_bookmarks(monkeypatch):
    monkeypatch.setattr(bookmarks.Bookmarks, "expire", lambda _: None)


class Node:
    """Its peers take it for a working one, but it claims only when it is told to."""

    def __init__(self, cluster, queues, limit, workers=10):
        self.name, self.workers, self.running = queues, workers, []
        self.scheduler = cluster.node(limits={"t:*": limit}, queues=[*queues])
        self.job = register([self.scheduler], lambda tenant, n: None)
        self.queue, self.code = queue_of(self.scheduler), self.scheduler._registry.by_code
        manifest = replace(
            make_manifest(self.code.values(), {}, frozenset(queues)), workers=workers
        )
        cluster.insert(
            "scheduler_state", instance_name=self.name, last_checkin_time=0, checkin_interval=1
        )
        cluster.insert("py_nodes", instance_name=self.name, manifest=encode_manifest(manifest))

    def claim(self):
        """Fill the free workers, and tell how many jobs that started."""
        claiming, before = self.queue.claiming, len(self.running)
        claimant = Claimant(self.name, self.code, new_id)
        claiming.start_over()
        claiming.next_due(claimant)
        while free := self.workers - len(self.running):
            claim = claiming.claim(claimant, Capacity(free))
            self.running += claim.firings
            if not claim.more:
                break
        return len(self.running) - before

    def finish(self, count):
        ended, self.running = self.running[:count], self.running[count:]
        firings = [FinishedFiring(each, Ending.SUCCESS, each.due) for each in ended]
        assert sum(map(len, self.queue.complete(self.name, new_id, firings))) == len(ended)
        self.queue.claiming.freed(ended)
        return len(ended)


def line_up(cluster, node, count, recurring=0):
    node.job.using(queue=node.name, at=at(hours=-1)).enqueue_many(calls("a", count))
    columns = line_columns(group_line("t:a"), -10, recurring)
    cluster.update("triggers", columns, trigger_state="WAITING")


def new_id():
    return uuid.uuid4().hex


@first_on_every_engine(
    ["limit", "only_by"], **{f"{x}-{by}": (x, by) for x in reversed(ROOMY) for by in ONLY_BY}
)
def test_a_busy_nodes_backlog_leaves_a_roomy_group_to_an_idle_node(
    cluster, gate, lasting_bookmarks, limit, only_by
):
    limits, ran = {"t:*": ROOMY[limit]}, []
    busy = cluster.node(node_id="busy", limits=limits, workers=1, max_ahead=0)
    idle = cluster.node(limits=limits, workers=1, max_ahead=0, queues=["default"])
    slow = register([busy] if only_by == "code" else [idle, busy], lambda tenant, n: gate.wait(n))
    quick = idle.job(lambda n: ran.append(n), name="quick", execution_group="t:a")
    slow.using(at=at(hours=-1), **ONLY_BY[only_by]).enqueue_many(calls("a", 30))
    with busy:
        gate.arrival()
        cluster.update("triggers", line_columns(group_line("t:a"), -10, 0), trigger_state="WAITING")
        with idle:
            for priority in (5, 1, 9):
                quick.using(priority=priority).enqueue_many([{"n": priority}] * 4)
            eventually(lambda: len(ran) == 12)
        gate.open()


@first_on_every_engine(
    ["limit", "running", "kept"],
    **{
        f"{name}-{running}": (limit, running, kept)
        for name, limit in (("cluster", GroupLimit(8, "cluster")), ("rate", GroupLimit(rate="8/h")))
        for running, kept in ((1, 2), (0, 3), (3, 1))
    },
)
def test_places_are_kept_for_a_peers_idle_workers_and_always_one(cluster, limit, running, kept):
    ours, peer = Node(cluster, "x", limit), Node(cluster, "y", limit, workers=3)
    peer.job.using(queue="y").enqueue_many(calls("b", running))
    assert peer.claim() == running
    line_up(cluster, peer, 20)
    ours.job.using(queue="x").enqueue_many(calls("a", 20))
    assert ours.claim() == 8 - kept


def test_a_node_passes_a_peer_with_more_idle_workers_than_its_own(cluster):
    limit = GroupLimit(5, "cluster")
    ours, peer = Node(cluster, "x", limit, workers=2), Node(cluster, "y", limit, workers=4)
    line_up(cluster, peer, 6)
    ours.job.using(queue="x").enqueue_many(calls("a", 3))
    assert (ours.claim(), peer.claim()) == (1, 4)


def test_no_places_are_kept_for_workers_that_a_peers_own_limit_leaves_idle(cluster):
    ours, peer = (Node(cluster, name, GroupLimit(3, rate="6/h")) for name in "xy")
    line_up(cluster, peer, 9)
    ours.job.using(queue="x").enqueue_many(calls("a", 3))
    assert (peer.claim(), ours.claim()) == (3, 2)


def test_places_that_are_kept_do_not_count_against_a_nodes_own_limit(cluster):
    ours, peer = (Node(cluster, name, GroupLimit(1, rate="6/h")) for name in "xy")
    line_up(cluster, peer, 9)
    ours.job.using(queue="x").enqueue_many(calls("a", 3))
    assert ours.claim() == 1


def test_no_second_place_is_kept_for_a_busy_peer_that_has_one(cluster):
    ours, peer = (Node(cluster, name, GroupLimit(2, "cluster"), workers=1) for name in "xy")
    line_up(cluster, peer, 9)
    ours.job.using(queue="x").enqueue_many(calls("a", 3))
    assert (peer.claim(), ours.claim()) == (1, 1)


def test_a_node_wakes_when_a_rate_has_more_room_than_is_kept(cluster):
    limit = GroupLimit(rate="3/h")
    ours, peer = Node(cluster, "x", limit), Node(cluster, "y", limit, workers=0)
    line_up(cluster, peer, 9)
    ours.job.using(queue="x").enqueue_many(calls("a", 5))
    assert ours.claim() == 2
    claimant = Claimant("x", ours.code, new_id)
    assert ours.queue.claiming.next_stop(claimant, ticks(START)) == ticks(at(hours=1))


@pytest.mark.parametrize(("idle", "starts"), [(0, 2), (1, 0)])
def test_a_busy_peer_holds_a_rate_of_one_only_in_every_other_window(cluster, clock, idle, starts):
    limit, started = GroupLimit(rate="1/s"), 0
    ours, peer = Node(cluster, "x", limit), Node(cluster, "y", limit, workers=idle)
    line_up(cluster, peer, 2)
    ours.job.using(queue="x").enqueue_many(calls("a", 4))
    for _ in range(4):
        started += ours.claim()
        clock.advance(1)
    assert started == starts


def test_a_schedule_behind_a_peers_takes_turns_with_one_offs(cluster):
    limit, ran = GroupLimit(2, "cluster"), []
    ours, peer = Node(cluster, "x", limit), Node(cluster, "y", limit, workers=0)
    line_up(cluster, peer, 1, recurring=1)
    line_up(cluster, ours, 9)
    assert ours.claim() == 1
    ours.scheduler.schedule(
        ours.job, Every("1h"), name="cron", start=START, arguments=calls("a", 1)[0], queue="x"
    )
    for _ in range(3):
        ours.finish(1)
        ours.claim()
        ran += [firing.trigger.name for firing in ours.running]
    assert "cron" in ran


@first_on_every_engine(["seed"], **{str(seed): (seed,) for seed in range(4)})
def test_unlike_nodes_keep_the_limit_and_never_leave_the_work_to_each_other(cluster, seed):
    random, waiting = Random(seed), 0
    limit = GroupLimit(random.choice((2, 3, 5)), "cluster")
    nodes = [Node(cluster, queues, limit, random.randint(1, 4)) for queues in ("x", "y", "yz")]
    for step in range(cluster.scaled(40)):
        node, count = random.choice(nodes), random.randint(1, 8)
        if step % 4 == 0:
            options = {"queue": random.choice("xyz"), "priority": random.choice((5, 5, 6))}
            node.job.using(**options).enqueue_many(calls("a", count))
            waiting += count
        node.finish(random.randint(0, 3))
        waiting -= node.claim()
        assert sum(len(each.running) for each in nodes) <= limit.limit
    while waiting:
        for node in nodes:
            node.finish(9)
        started = sum(node.claim() for node in nodes)
        assert 0 < started <= limit.limit
        waiting -= started


def test_bookmarks_find_what_a_search_would(cluster, lasting_bookmarks):
    random, node = Random(0), cluster.node(queues=["ours"])
    job, claiming = register([node], lambda tenant, n: None), queue_of(node).claiming
    claimant = Claimant("a", node._registry.by_code, new_id)
    marks = bookmarks.Bookmarks(claiming.read_heads)

    def compare(tx):
        wanted = [Wanted(group_line(x).id, random.randint(1, 4)) for x in "ab"]
        query = HeadQuery(claimant.filter(tx), only_ours=True)
        found = sorted(marks.read(tx, query, wanted), key=lambda row: row.py_line)
        assert found == sorted(claiming.read_heads(tx, query, wanted), key=lambda row: row.py_line)
        return found

    for step in range(cluster.scaled(40)):
        line, rank = group_line(random.choice("ab")), -2 * random.randint(4, 6)
        queue = random.choice(("ours", "ours", "theirs"))
        job.using(key=f"k{step}", queue=queue, at=at(seconds=-random.randrange(3))).enqueue("a", 0)
        cluster.update("triggers", line_columns(line, rank, 0), trigger_name=f"k{step}")
        if queue == "ours":
            marks.note_join(line.id, rank, cluster.row("triggers", trigger_name=f"k{step}"))
        found = node._transactions.read(compare)
        if found and step % 3 == 0:
            assert node.triggers.remove(random.choice(found).trigger_name)
    assert in_line(cluster)


def test_a_node_passes_a_lost_peers_backlog_before_that_has_left_the_line(cluster, monkeypatch):
    monkeypatch.setattr(heads, "_RELEASED_AT_ONCE", 3)
    node = Node(cluster, "a", GroupLimit(2, "cluster"), workers=1)
    node.job.using(queue="b", at=at(hours=-2)).enqueue_many(calls("a", 12))
    line_up(cluster, node, 1)

    assert node.claim() == 1
    assert len(in_line(cluster)) == 9


@on_one_engine
def test_a_node_finds_its_triggers_behind_a_peers_when_the_limit_is_removed(cluster):
    node = Node(cluster, "a", GroupLimit(1, "cluster"))
    node.job.using(queue="b", at=at(hours=-2)).enqueue("a", 0)
    line_up(cluster, node, 2)
    node.scheduler.set_limits({})

    assert node.claim() + node.claim() == 2  # The first may only take them out of the line.


def test_a_long_search_of_an_absent_nodes_line_is_not_soon_repeated(cluster, monkeypatch):
    monkeypatch.setattr(search_budget, "_PAUSE_PER_SECOND", 1e9)
    monkeypatch.setattr(search_budget, "_LONGEST_PAUSE", 0)
    node = Node(cluster, "a", GroupLimit(1, "cluster"), workers=1)
    node.job.using(queue="b", at=at(hours=-2)).enqueue_many(calls("a", 3))
    line_up(cluster, node, 0)
    sources = node.queue.claiming._sources

    assert node.claim() == 0
    sources.bookmarks.expire()

    assert [*sources.bookmarks._lines] == [group_line("t:a").id]
    node.job.using(queue="a").enqueue("a", "ours")
    claimant = Claimant(node.name, node.code, new_id)
    assert any(node.queue.claiming.claim(claimant, Capacity(1)).firings for _ in range(5))


@first_on_every_engine(
    ["places", "peer_is_there"], shared=(2, True), in_order=(1, True), absent=(1, False)
)
def test_a_survey_leaves_out_a_line_that_is_only_for_a_peer(cluster, places, peer_is_there):
    limit = GroupLimit(places, "cluster")
    node, _ = Node(cluster, "a", limit), Node(cluster, "b" if peer_is_there else "c", limit)
    node.job.using(queue="b", at=at(hours=-2)).enqueue_many(calls("a", 3))
    claiming, claimant = node.queue.claiming, Claimant(node.name, node.code, new_id)

    def is_worth_a_claim():
        claiming.start_over()
        claiming.next_due(claimant)
        return claiming._sources.lines.any_ready(ticks(START))

    line_up(cluster, node, 0)
    assert not is_worth_a_claim()
    line_up(cluster, node, 1)
    assert is_worth_a_claim() == (places > 1 or not peer_is_there)


@on_one_engine
def test_a_long_search_of_one_line_does_not_put_off_the_survey_of_others(cluster, monkeypatch):
    node, peer = (Node(cluster, name, GroupLimit(2, "cluster")) for name in "ab")
    line_up(cluster, peer, 1)
    claiming, claimant, seconds = node.queue.claiming, Claimant("a", node.code, new_id), [0]
    for module in (bookmarks, claims, search_budget):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: sum(seconds)))

    def search(*arguments):
        seconds.append(2)
        return claiming.read_heads(*arguments)

    claiming._sources.bookmarks = bookmarks.Bookmarks(search)
    assert claiming.next_due(claimant) is None
    assert seconds == [0, 2]
    node.job.using(queue="a").enqueue("other", 0)
    cluster.update("triggers", line_columns(group_line("t:other"), -10, 0), py_queue="a")
    seconds.append(1)

    assert claiming.next_due(claimant) == ticks(START)


def test_the_heads_of_many_lines_come_in_order(cluster):
    node, tenants = Node(cluster, "a", 1), "abcdefghijklmn"
    receipts = node.job.using(queue="a").enqueue_many(calls(tenants, 3))
    for each in tenants:
        columns = line_columns(group_line(each), -10, 0)
        cluster.update("triggers", columns, execution_group=f"t:{each}")
    names = {x: [r.key.name for r in receipts[3 * n :][:3]] for n, x in enumerate(tenants)}

    def read(tx):
        query = HeadQuery(Claimant(node.name, node.code, new_id).filter(tx), only_ours=True)
        wanted = [Wanted(group_line(x).id, 1 + n % 2) for n, x in enumerate(tenants)]
        firsts = node.queue.claiming.read_heads(tx, query, wanted)
        start = {row.py_line: (row.next_fire_time, row.trigger_name) for row in firsts}
        resumed = [Wanted(line, 2, *place) for line, place in start.items()]
        return firsts, node.queue.claiming.read_heads(
            tx, query._replace(resume=(-10, "same_time")), resumed
        )

    firsts, resumed = node.scheduler._transactions.read(read)
    for n, x in enumerate(tenants):
        line = group_line(x).id
        assert [r.trigger_name for r in firsts if r.py_line == line] == names[x][: 1 + n % 2]
        assert [r.trigger_name for r in resumed if r.py_line == line] == names[x][n % 2 :][:2]
