"""What a claim knows of the other nodes: which can run a trigger, and how busy they are."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from sqlalchemy import func, select

from quartzite.jobs.manifests import Manifests, serves
from quartzite.rules import GroupLimit, parse_rate
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.rows import job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.admission import Place
from quartzite.store.queue.due import execution_group_of
from quartzite.store.queue.lines import is_shared
from quartzite.store.queue.manifests import read_manifests
from quartzite.store.queue.sources import Jobs
from quartzite_core.util.caching import cached_query


class Peers:
    def __init__(self, tx: Transaction, node: str, jobs: Jobs) -> None:
        self._tx, self._node, self._jobs = tx, node, jobs

    @cached_query
    def manifests(self) -> Manifests:
        nodes = read_manifests(self._tx)
        return {node: each for node, each in nodes.items() if node != self._node}

    def _able_to_run(self, row: AnyRow, *, on_standby: bool) -> Manifests:
        limit = self._tx.settings.limits.limit_for(execution_group_of(self._tx, row))
        if limit is not None and (limit.limit, limit.scope) == (0, "cluster"):
            return {}
        code, pin = self._jobs.rows[job_of(row)].job_class_name, row.preferred_node
        allowed = {pin: self.manifests[pin]} if pin in self.manifests else self.manifests
        return {
            node: each
            for node, each in allowed.items()
            if serves(each, code, row.py_queue) and (on_standby or each is None or not each.standby)
        }

    def is_stranded(self, head: AnyRow, limit: GroupLimit | None) -> bool:
        """No node will take this trigger from a line with this limit.

        A node on standby does not count where it would hold others up, unless in order.
        """
        ordered = limit is not None and limit.ordered
        if head.ours or (ordered and self._jobs.is_renamed(head)):
            return False
        return not self._able_to_run(head, on_standby=ordered or not is_shared(limit))

    def places_kept(self, place: Place, first: AnyRow) -> int:
        """One for each worker that could start a peer's trigger, or else one so that none starves.

        A peer that runs a job of the group will free a place itself, except under a rate. Keeping
        the only start of a rate would stop all others, so that is done in every other window.
        """
        if idle := self._idle_workers(first):
            return idle
        if not (place.limit and place.limit.rate):
            return 0 if self._have_a_place(first) else 1
        if (rate := parse_rate(place.limit.rate)).starts == 1:
            windows = self._tx.now // rate.window
            if windows % 2:
                return 0
            place.opens = (windows + 1) * rate.window
        return 1

    def _idle_workers(self, row: AnyRow) -> int:
        """Those that could start this trigger's job now, within their own node's limit."""
        group, idle = execution_group_of(self._tx, row), 0
        limit = self._tx.settings.limits.limit_for(group)
        per_node = limit.limit if limit and limit.scope == "node" else None
        for node, each in self._able_to_run(row, on_standby=False).items():
            firings = self._firings[node]
            free = each.workers - firings.total() if each is not None else 0
            idle += max(0, free if per_node is None else min(free, per_node - firings[group]))
        return idle

    def _have_a_place(self, row: AnyRow) -> bool:
        """One of those that could run this trigger has a firing in its group."""
        group = execution_group_of(self._tx, row)
        return any(self._firings[node][group] for node in self._able_to_run(row, on_standby=False))

    @cached_query
    def _firings(self) -> Mapping[str, Counter[str | None]]:
        """By node and execution group."""
        tx, fired = self._tx, self._tx.tables.fired_triggers
        by = (fired.c.instance_name, fired.c.execution_group, fired.c.trigger_group)
        counts = defaultdict[str, Counter[str | None]](Counter)
        for row in tx.rows(select(*by, func.count()).where(tx.where(fired)).group_by(*by)):
            counts[row.instance_name][execution_group_of(tx, row)] += int(row[-1])
        return counts
