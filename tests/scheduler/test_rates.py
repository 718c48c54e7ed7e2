"""A group's rate bounds its starts in every window, on all the nodes together."""

import json
import time
from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import pytest

from quartzite import GroupLimit, JobContext
from quartzite.jobs.firing import RunningFiring
from quartzite.model.clock import Clock
from quartzite.runner import state
from quartzite.runner.state import StartDelay
from quartzite.store.queue import rates
from tests.scheduler.support import START, eventually, ticks
from tests.scheduler.test_floods import ByHand


def test_each_group_has_its_rate_across_the_cluster(cluster, clock):
    nodes, starts = [cluster.node(limits={"*": GroupLimit(rate="3/10s")}) for _ in range(2)], []

    def run(group):
        starts.append((group, (clock.now() - START).total_seconds()))

    job = [node.job(run, execution_group="{group}") for node in nodes][-1]
    job.enqueue("a")
    with nodes[0], nodes[1]:
        clock.advance(4)
        job.enqueue_many({"group": group} for group in "aaaaaabbbb")
        clock.advance(60)
    assert Counter(starts) == {
        ("a", 0): 1,
        ("a", 4): 2,
        ("a", 10): 1,
        ("a", 14): 2,
        ("a", 20): 1,
        ("b", 4): 3,
        ("b", 14): 1,
    }


def test_a_rate_combines_with_a_limit(cluster, clock, gate):
    scheduler = cluster.node(limits={"g": GroupLimit(2, "cluster", rate="3/min")})
    job = scheduler.job(lambda: gate.wait(), name="job", execution_group="g")
    job.enqueue_many([{}] * 5)
    with scheduler:
        gate.arrival(), gate.arrival()
        assert len(scheduler.firings.list()) == 2
        gate.open()
        clock.advance(59)
        assert len(gate.seen) == 3
        clock.advance(1)
        assert len(gate.seen) == 5


def test_a_new_rate_applies_to_those_that_wait_for_the_old_one(cluster, clock):
    scheduler, ran = cluster.node(limits={"g": GroupLimit(rate="1/h")}), []
    scheduler.job(lambda: ran.append(1), name="job", execution_group="g").enqueue_many([{}] * 5)
    with scheduler:
        for limits, count in (({"g": GroupLimit(rate="3/h")}, 3), ({}, 5)):
            clock.advance()
            scheduler.set_limits(limits)
            eventually(lambda count=count: len(ran) == count)


@pytest.mark.parametrize("waiting", [0, 1])
def test_an_old_rate_does_not_hide_a_line_that_a_peer_leaves(cluster, waiting):
    scheduler = cluster.node(limits={"g": GroupLimit(rate="1/h")})
    job = scheduler.job(lambda: None, name="job", execution_group="g", recover=False)
    ours, peer = ByHand(scheduler), ByHand(scheduler)

    def survey_and_claim():
        ours.queue.claiming.start_over()
        ours.queue.claiming.next_due(ours.claimant)
        return [firing for _ in range(2) for firing in ours.claim().firings]

    job.enqueue_many([{}] * (1 + waiting))
    [running] = survey_and_claim()
    scheduler.set_limits({"g": GroupLimit(1, "cluster")})
    assert not survey_and_claim()
    job.enqueue()
    assert not any(peer.claim().firings for _ in range(2))

    peer.complete([running])

    assert len(survey_and_claim()) == 1


def test_a_restart_remembers_the_starts_and_a_sweep_forgets_old_ones(cluster, clock):
    ran = []
    for _ in range(2):
        scheduler = cluster.node(limits={"g": GroupLimit(rate="1/h")})
        scheduler.job(lambda: ran.append(1), name="job", execution_group="g").enqueue()
        with scheduler:
            clock.advance("20m")
    assert ran == [1]
    transactions = scheduler._transactions
    assert not transactions.read(rates.has_expired_logs)
    clock.jump("1h")
    assert transactions.read(rates.has_expired_logs)
    transactions.write(rates.delete_expired_logs)
    assert cluster.rows("py_rates") == []


def test_real_starts_keep_to_the_rate(cluster):
    limits, starts = {"g": GroupLimit(rate="4/100ms")}, []
    nodes = [cluster.node(limits=limits, clock=Clock()) for _ in range(2)]
    for node in nodes:
        job = node.job(lambda: starts.append(time.monotonic()), name="job", execution_group="g")
    job.enqueue_many([{}] * 12)
    with nodes[0], nodes[1]:
        eventually(lambda: len(starts) == 12)
    starts.sort()
    assert min(later - first for first, later in zip(starts, starts[4:], strict=False)) >= 0.1


def test_a_start_that_is_a_little_late_does_not_cost_a_whole_window(cluster, monkeypatch):
    monkeypatch.setattr(StartDelay, "_SHORTEST", 1e-6)
    scheduler = cluster.node(limits={"g": GroupLimit(rate="1/h")}, clock=Clock())
    receipt = scheduler.job(lambda: None, name="job", execution_group="g").enqueue()
    with scheduler:
        eventually(lambda: scheduler.results.get(receipt).status == "succeeded")
    [[counted_at, starts]] = json.loads(cluster.row("py_rates").starts)
    assert starts == 1
    assert counted_at >= ticks(receipt.fire_time + timedelta(seconds=10))


def test_a_job_that_misses_its_deadline_goes_back_unstarted_and_uncounted(cluster, monkeypatch):
    monkeypatch.setattr(rates, "_SHARE", 0)
    monkeypatch.setattr(StartDelay, "_SHORTEST", 1e-6)
    scheduler, runs = cluster.node(limits={"g": GroupLimit(rate="1/h")}, clock=Clock()), []

    @scheduler.job(execution_group="g", recover=False)
    def job(context: JobContext):
        runs.append(context.recovering)

    job.enqueue()
    with scheduler:
        eventually(lambda: not cluster.rows("triggers"))
        assert scheduler._lifecycle.node.state.starts._stalled == "g"
    assert runs == [False]
    assert [starts for _, starts in json.loads(cluster.row("py_rates").starts)] == [1]
    assert [run.result for run in scheduler.history.runs()] == ["succeeded"]


class Starts:
    """Claims and starts by hand, under a monotonic clock that the test moves."""

    def __init__(self, monkeypatch):
        self.now, self.delay = 100.0, StartDelay(workers=3)
        monkeypatch.setattr(state, "time", SimpleNamespace(monotonic=lambda: self.now))

    def claim(self, group="g"):
        within = self.delay.allowed
        claimed = SimpleNamespace(start_by=self.now + within, grace=0, execution_group=group)
        return RunningFiring(claimed, start_within=within)

    def start(self, firing, after, for_child=None):
        self.now += after
        return self.delay.note(firing, for_child)


def test_one_stall_is_counted_once_and_forgotten_when_its_group_starts_promptly(monkeypatch):
    starts = Starts(monkeypatch)
    first = starts.claim()
    starts.now += 0.001
    second = starts.claim()
    assert [starts.start(each, 0.5) for each in (first, second, first, second)] == [False] * 4
    assert 2 < starts.delay.allowed < 2.1
    assert starts.start(starts.claim(), 0.005)
    assert starts.delay.allowed <= 0.1


def test_a_group_that_always_starts_late_is_allowed_for_beside_a_prompt_one(monkeypatch):
    starts = Starts(monkeypatch)
    assert not starts.start(starts.claim("slow"), 1)
    assert starts.start(starts.claim("slow"), 0.7)
    assert starts.start(starts.claim("prompt"), 0.005)
    assert all(starts.start(starts.claim("slow"), 0.7) for _ in range(5))


def test_the_wait_for_a_child_is_allowed_for_only_if_other_jobs_keep_taking_it(monkeypatch):
    starts = Starts(monkeypatch)

    def with_new_child():
        return starts.start(starts.claim(), 1.005, for_child=1)

    for _ in range(2):
        assert starts.start(starts.claim(), 0.005, for_child=0)
        assert [with_new_child() for _ in range(3)] == [False] * 3
        assert starts.delay.allowed < 0.1
    assert [with_new_child() for _ in range(4)] == [False, True, True, True]
