"""Limits, order and rates on two nodes, beside a third that is killed after each of its claims."""

import itertools
import logging
from collections import deque
from contextlib import closing
from dataclasses import dataclass, field
from random import Random

from quartzite import GroupLimit, JobContext, Retry
from quartzite.model.clock import LAST_TICK
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import Claimant
from tests.scheduler.support import START, Cluster, queue_of
from tests.scheduler.test_recovery import declare_dead

RETRY_DELAY = 4
LIMITS = {
    "ordered": GroupLimit(1, "cluster", ordered=True),
    "ordered and paced": GroupLimit(1, "cluster", ordered=True, rate="2/7s"),
    "one": GroupLimit(1, "cluster"),
    "paced": GroupLimit(rate="3/5s"),
}


@dataclass
class Job:
    token: int
    fails: int
    due: int = 0


@dataclass
class Line:
    """What one group, or one non-concurrent job, should do. Runs take no time."""

    one_at_a_time: bool = True
    rate: tuple[int, int] = (10**6, 1)
    waiting: deque = field(default_factory=deque)
    on_dead_node: list = field(default_factory=list)
    lost: set = field(default_factory=set)
    granted: list = field(default_factory=list)
    starts: list = field(default_factory=list)

    def claims(self, now):
        most, window = self.rate
        while (
            self.waiting
            and self.waiting[0].due <= now
            and not (self.one_at_a_time and self.on_dead_node)
            and sum(time > now - window for time in self.granted) < most
        ):
            self.granted.append(now)
            yield self.waiting.popleft()

    def run(self, now):
        for job in self.claims(now):
            self.starts.append((now, job.token))
            if job.fails:
                self.waiting.appendleft(Job(job.token, job.fails - 1, now + RETRY_DELAY))

    def lose(self, now):
        for job in self.claims(now):
            self.on_dead_node.append(job)
            self.lost.add(job.token)

    def recover(self):
        self.waiting.extendleft(reversed(self.on_dead_node))
        self.on_dead_node.clear()


class Trial:
    def __init__(self, cluster, seed):
        self.cluster, self.random, self.tokens = cluster, Random(seed), itertools.count()
        self.now, self.starts = 0, []
        self.lines = {
            "ordered": Line(),
            "ordered and paced": Line(rate=(2, 7)),
            "one": Line(),
            "paced": Line(one_at_a_time=False, rate=(3, 5)),
            "alone": Line(),
        }
        options = {"limits": LIMITS, "workers": 2, "max_recoveries": 100}
        self.nodes = [cluster.node(retry=Retry.fixed(2, RETRY_DELAY), **options) for _ in range(2)]
        for node in self.nodes:
            self.grouped = node.job(self.work, name="grouped", execution_group="{line}")
            self.alone = node.job(self.work, name="alone", concurrent=False)
        silent = {"last_checkin_time": LAST_TICK // 2, "checkin_interval": 1000}
        cluster.insert("scheduler_state", instance_name="dead", **silent)

    def work(self, line, token, fails, context: JobContext):
        self.starts.append((line, (context.fired_time - START).total_seconds(), token))
        if context.attempt < fails:
            raise ConnectionError

    def enqueue(self):
        name = self.random.choice(sorted(self.lines))
        jobs = [
            Job(next(self.tokens), self.random.choice((0, 0, 1, 2)) * name.startswith("ordered"))
            for _ in range(self.random.randint(1, 4))
        ]
        self.lines[name].waiting += jobs
        calls = [{"line": name, "token": job.token, "fails": job.fails} for job in jobs]
        (self.alone if name == "alone" else self.grouped).enqueue_many(calls)

    def advance(self, seconds=None):
        seconds = self.random.choice((1, 3, 6)) if seconds is None else seconds
        for second, line in itertools.product(range(seconds + 1), self.lines.values()):
            line.run(self.now + second)
        self.now += seconds
        self.cluster.clock.advance(seconds)

    def kill(self):
        for node in self.nodes:
            node.standby()
        self.cluster.clock.advance()
        self.enqueue(), self.enqueue()
        queue = queue_of(node)
        ids = (f"dead_{next(self.tokens)}" for _ in itertools.count())
        claimant = Claimant("dead", node._registry.by_code, ids.__next__)
        while (claim := queue.claiming.claim(claimant, Capacity(50))).more or claim.moved:
            queue.claiming.start_over()
        for line in self.lines.values():
            line.lose(self.now)
        for node in self.nodes:
            node.start()
        self.advance()
        self.take_over()

    def take_over(self):
        declare_dead(self.random.choice(self.nodes), "dead")
        for line in self.lines.values():
            line.recover()

    def check(self):
        self.advance(0)
        for name, line in self.lines.items():
            seen = [(time, token) for which, time, token in self.starts if which == name]
            if name.startswith("ordered"):
                assert (name, seen) == (name, line.starts)
            elif line.one_at_a_time:  # Here a later job may pass a rerun.
                assert (name, sorted(seen)) == (name, sorted(line.starts))
                first_runs = [token for _, token in seen if token not in line.lost]
                assert first_runs == sorted(first_runs)
            else:
                assert [time for time, _ in seen] == [time for time, _ in line.starts]
                assert len({token for _, token in seen}) == len(seen)


def test_limits_order_and_rates_hold_under_kills(database, caplog):
    caplog.set_level(logging.CRITICAL, "quartzite.jobs")
    with closing(Cluster(database)) as cluster:
        database.keep_statements()
        trial = Trial(cluster, seed=database.dialect)
        for node in trial.nodes:
            node.start()
        for _ in range(16):
            trial.random.choice((trial.enqueue, trial.enqueue, trial.advance, trial.kill))()
            trial.check()
        while any(line.waiting for line in trial.lines.values()):
            trial.advance(20)
        trial.check()
        assert cluster.rows("triggers") == []
        assert any(
            run.error and "Cut off" in run.error for run in trial.nodes[0].history.runs(take=1000)
        )
