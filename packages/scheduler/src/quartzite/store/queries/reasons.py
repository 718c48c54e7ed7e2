"""Which nodes serve each queue, and why a due trigger has not started."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache

from sqlalchemy import select

from quartzite.jobs.manifests import Manifests, serves, serves_queue
from quartzite.model import codes, job_data
from quartzite.model.clock import instant
from quartzite.model.keys import FAN_IN_GROUP, Key, display_name
from quartzite.model.lines import Line, group_line
from quartzite.model.records import TriggerInfo
from quartzite.model.reports import QueueUse
from quartzite.rules import parse_rate
from quartzite.store.db.batches import TRIGGER, AnyRow, in_state
from quartzite.store.db.rows import job_of, key_of, moment
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import listings
from quartzite.store.queries.waiting import count_due
from quartzite.store.queue import fan_in
from quartzite.store.queue.due import NO_GROUP
from quartzite.store.queue.lines import waits_for_retry
from quartzite.store.queue.parking import code_names
from quartzite.store.queue.rates import StartLogs
from quartzite_core.util.caching import cached_query

_CLAIMED_WITHIN = timedelta(seconds=15)
"""By then an idle node would have found a due trigger, even if it only polls."""


class Cluster:
    """What the live nodes can run and are running, as far as the tables tell."""

    def __init__(self, tx: Transaction, manifests: Manifests) -> None:
        self._tx = tx
        living = (node.id for node in listings.nodes(tx, tx.settings) if node.state != "failed")
        self.living = {node: manifests.get(node) for node in living}
        self.active = {
            node: manifest
            for node, manifest in self.living.items()
            if manifest is None or not manifest.standby
        }
        self._codes: dict[Key, str] = {}
        self._is_used_up = cache(self._read_is_used_up)
        self._awaited_retry = cache(self._read_awaited_retry)

    def queues(self) -> list[QueueUse]:
        found = {name: totals for name, *totals in count_due(self._tx)}
        named = (each.queues or () for each in self.living.values() if each is not None)
        uses = []
        for name in sorted({codes.DEFAULT_QUEUE, *found}.union(*named)):
            count, oldest = found.get(name, (0, None))
            nodes = [node for node, each in self.active.items() if serves_queue(each, name)]
            uses.append(QueueUse(name, int(count), moment(oldest), tuple(nodes)))
        return uses

    @cached_query
    def _firings(self) -> Sequence[AnyRow]:
        c, tx = self._tx.tables.fired_triggers.c, self._tx
        columns = (*TRIGGER, "job_name", "job_group", "is_nonconcurrent", "execution_group")
        query = select(c.instance_name, *(c[name] for name in columns))
        return tx.rows(query.where(tx.where(tx.tables.fired_triggers)))

    @cached_query
    def _busy(self) -> Counter[str]:
        return Counter(row.instance_name for row in self._firings)

    @cached_query
    def _running(self) -> defaultdict[tuple[bool, str | None], Counter[str]]:
        """Each node's firings, by whether trigger groups are limited, and by execution group."""
        counts = defaultdict[tuple[bool, str | None], Counter[str]](Counter)
        for row in self._firings:
            counts[False, row.execution_group][row.instance_name] += 1
            counts[True, row.execution_group or row.trigger_group][row.instance_name] += 1
        return counts

    def why_waiting(self, trigger: TriggerInfo) -> str | None:
        """None if the trigger is not due."""
        due = trigger.next_fire_time
        if trigger.state == "awaiting":
            return self._parents(trigger.after)
        if due is None or due > instant(self._tx.now):
            return None
        return next(self._obstacles(trigger), "It waits for a free worker.")

    def _parents(self, parent: Key | None) -> str:
        if parent is not None and parent.group != FAN_IN_GROUP:
            return f"It waits for {display_name(parent)} to end."
        if parent is None or (counts := fan_in.progress(self._tx, parent.name)) is None:
            return "It waits for its parents."
        return "It waits for its parents: {:,} of {:,} have ended.".format(*counts)

    def _obstacles(self, trigger: TriggerInfo) -> Iterator[str]:
        """Each is worked out only if there was none before it."""
        job, queue, now = display_name(trigger.job), trigger.queue, instant(self._tx.now)
        if trigger.problem:
            yield f"It cannot fire: {trigger.problem.rstrip('.')}."
        if trigger.state == "error":
            yield "It is in the error state until it is reset."
        if trigger.pause is not None:
            yield "It is paused."
        if not self.active:
            yield "Every node is in standby." if self.living else "No node is running."
        if trigger.job not in self._codes:
            self._codes |= code_names(self._tx, [trigger.job])
        code = self._codes.get(trigger.job, "")
        if not any(each is None or code in each for each in self.active.values()):
            yield f"No active node has the code of {job}."
        able = [node for node, each in self.active.items() if serves(each, code, queue)]
        if not able:
            yield f"No active node that has the code of {job} serves the queue {queue}."
        if trigger.node in self.living:
            if trigger.node not in able:
                yield f"It is pinned to {trigger.node}, which is in standby or cannot run it."
            able = [trigger.node]
        for row in self._firings:
            if row.is_nonconcurrent and job_of(row) == trigger.job:
                yield f"{job} runs one at a time, and is running on {row.instance_name}."
        yield from self._limits_reached(trigger, able)
        if trigger.state == "executing" or self._waits_for_a_run(trigger):
            yield "It waits for an earlier run to end."
        idle = [node for node in able if not self._busy[node]]
        if idle and (trigger.next_fire_time or now) < now - _CLAIMED_WITHIN:
            # Even a line that moves leaves its node idle between two runs.
            doubt = "It is in line, so look again. If this lasts: " * (trigger.state == "blocked")
            yield (
                f"{doubt}{min(idle)} is idle, but has not claimed it. Another transaction may hold "
                "its row, or the node's log may tell of a fault, such as a wrong clock."
            )

    def _limits_reached(self, trigger: TriggerInfo, nodes: Sequence[str]) -> Iterator[str]:
        """A limit holds a trigger back if it does so on each node that could take it."""
        reasons = []
        for node in nodes:
            if (manifest := self.active[node]) is None:
                return
            stands_in = manifest.limit_trigger_groups
            group = trigger.execution_group or (trigger.key.group if stands_in else None)
            if (limit := manifest.limits.limit_for(group)) is None:
                return
            running = self._running[stands_in, group]
            used = running.total() if limit.scope == "cluster" else running[node]
            is_full = limit.limit is not None and used >= limit.limit
            subject = f"The execution group {group}" if group else "Work with no execution group"
            line, is_blocked = group_line(group or NO_GROUP), trigger.state == "blocked"
            # A rate may have room for a moment. With a worker free, it is still what holds a line.
            is_paced = is_blocked and self._busy[node] < manifest.workers
            if not is_full and limit.ordered and (retry := self._awaited_retry(line)):
                reasons.append(f"{subject} keeps its order, and waits for the retry of {retry}.")
            elif is_full or (limit.rate and (is_paced or self._is_used_up(line, limit.rate))):
                reasons.append(f"{subject} is held to its limit: {limit}.")
            else:
                return
        yield from reasons[:1]

    def _read_is_used_up(self, line: Line, rate: str) -> bool:
        starts = StartLogs(self._tx, None)
        starts.read({line: parse_rate(rate)})
        return not starts.logs[line].room

    def _read_awaited_retry(self, line: Line) -> str | None:
        tx, table = self._tx, self._tx.tables.triggers
        t = table.c
        query = select(t.trigger_name, t.trigger_group, t.py_rank, t.next_fire_time)
        query = query.where(tx.where(table, py_line=line.id), *in_state(table, codes.BLOCKED))
        heads = tx.rows(query.order_by(t.py_rank, t.next_fire_time, t.trigger_name), most=1)
        return next((display_name(key_of(row)) for row in heads if waits_for_retry(tx, row)), None)

    def _waits_for_a_run(self, trigger: TriggerInfo) -> bool:
        """A blocked one does, unless it is in line. There it may only be waiting for a worker."""
        return any(
            (trigger.state == "blocked" and row.py_line is None)
            or job_data.has_mark(row.job_data, job_data.FOLLOWS)
            for row in self._tx.fetch(self._tx.tables.triggers, TRIGGER, [trigger.key])
        )
