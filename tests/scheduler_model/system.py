"""The real thing: two nodes on one database and one fake clock, driven through the public API."""

import time
from datetime import UTC, datetime, timedelta

from quartzite import (
    Every,
    GroupLimit,
    JobContext,
    Once,
    Retry,
    Scheduler,
    SqlStore,
    use_managed_schema,
)
from quartzite.testing import FakeClock
from tests.scheduler_model.model import CLOSED_GROUP, MEANWHILE_DELAY, RETRIES, Firing, Trigger

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
NODES = ("a", "b")
JOBS = PLAIN, ALONE = ("plain", "east"), ("alone", "west")
LIMITS = {"narrow": GroupLimit(1, "cluster"), CLOSED_GROUP: 0}
DECLARED = Trigger(("declared", "east"), ("declared", "east"), token=0, start=0, interval=90)
_PATIENCE = 60


def moment(seconds):
    return EPOCH + timedelta(seconds=seconds)


def seconds_of(when):
    return None if when is None else (when - EPOCH).total_seconds()


def schedule_of(interval, repeat):
    return Once() if interval is None else Every(interval, repeat)


def retry_of(delay):
    return None if delay is None else Retry.fixed(RETRIES, delay)


class PlannedFailure(Exception):
    pass


def stores_on(url):
    """One for each node. The examples share them, since a new store compiles every statement."""
    return {node: use_managed_schema(SqlStore(url)) for node in NODES}


class System:
    def __init__(self, stores, name):
        self._name, self._stores = name, stores
        self.clock = FakeClock(EPOCH, patience=_PATIENCE)
        self.firings = []
        self.schedulers, self._jobs = {}, {}
        for node in NODES:
            self._build(node)

    def _build(self, node):
        scheduler = self.schedulers[node] = Scheduler(
            self._stores[node],
            name=self._name,
            node_id=node,
            clock=self.clock,
            limits=LIMITS,
            workers=2,
            check_in_tolerance="10m",
        )

        def work(context: JobContext, token: int = 0, fails: int = 0, meanwhile: str = ""):
            times = seconds_of(context.fired_time), seconds_of(context.scheduled_time)
            self.firings.append((Firing(times[0], token, times[1], context.attempt), context.node))
            self._meanwhile(node, context, token, meanwhile)
            if context.attempt < fails:
                raise PlannedFailure

        for job, options in (
            (PLAIN, {}),
            (ALONE, {"concurrent": False}),
            (DECLARED.job, {"every": DECLARED.interval}),
        ):
            self._jobs[node, job] = scheduler.job(work, name=job[0], group=job[1], **options)

    def _meanwhile(self, node, context, token, action):
        triggers, key = self.schedulers[node].triggers, context.trigger
        later = seconds_of(context.fired_time) + MEANWHILE_DELAY
        match action:
            case "pause":
                triggers.pause(key)
            case "remove":
                triggers.remove(key)
            case "reschedule":
                triggers.reschedule(key, Once(), start=moment(later + 40))
            case "keep" | "replace" if not (action == "keep" and context.attempt):
                self.store(node, Trigger(key, context.job, -token, later), action)

    def store(self, node, trigger, on_conflict):
        may_race = trigger.fails or trigger.meanwhile
        options = {
            "group": trigger.key[1],
            "on_conflict": on_conflict,
            "misfire": trigger.misfire,
            "retry": retry_of(trigger.retry_delay),
            "execution_group": trigger.execution_group,
            "node": trigger.node,
            "paused": trigger.state == "paused",
            # Occurrences that catch up side by side could end in any order.
            "overlap": "buffer_one" if may_race and trigger.job != ALONE else None,
            **({"after": trigger.parent, "when": trigger.when} if trigger.parent else {}),
        }
        arguments = {
            "token": trigger.token,
            "fails": trigger.fails,
            "meanwhile": trigger.meanwhile or "",
        }
        job, name, start = self._jobs[node, trigger.job], trigger.key[0], moment(trigger.start)
        if trigger.interval is None:
            answer = job.using(key=name, at=start, **options).enqueue(**arguments)
        else:
            schedule = schedule_of(trigger.interval, trigger.repeat)
            answer = self.schedulers[node].schedule(
                job, schedule, name=name, start=start, arguments=arguments, **options
            )
        return answer.status, seconds_of(answer.fire_time)

    def switch(self, node, verb, target):
        """`verb` is pause or resume."""
        scheduler = self.schedulers[node]
        # The clock stands still, so only its reason tells one pause from another.
        why = [str(target)] * (verb == "pause")
        if target == "all":
            return getattr(scheduler, f"{verb}_all")(*why)
        kind, which = target
        owner = scheduler.triggers if kind in ("key", "trigger") else scheduler.jobs
        return getattr(owner, verb if kind in ("key", "of job") else f"{verb}_group")(which, *why)

    def stop(self, node):
        assert self.schedulers[node].shutdown(_PATIENCE)
        self._build(node)

    def settle(self):
        """Run what is due, and return the triggers.

        One that has skipped its last occurrence is removed in the background, soon after.
        """
        deadline, triggers = time.monotonic() + _PATIENCE, self.schedulers[NODES[0]].triggers
        while True:
            count = len(self.firings)
            before = triggers.list().items
            self.clock.advance(0)
            stored = triggers.list().items
            busy = any(each.state in ("complete", "executing") for each in stored)
            if not busy and stored == before and count == len(self.firings):
                return stored
            assert time.monotonic() < deadline, f"stuck: {stored}"

    def close(self):
        for node, scheduler in self.schedulers.items():
            scheduler.shutdown(_PATIENCE)
            self._stores[node].close()
