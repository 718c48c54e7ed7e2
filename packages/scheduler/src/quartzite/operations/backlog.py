"""`scheduler.backlog`: what is due and has not started, and why."""

from collections.abc import Callable, Sequence
from typing import Unpack

from quartzite.jobs.specs import TriggerRef
from quartzite.model.codes import DEFAULT_QUEUE
from quartzite.model.keys import Key
from quartzite.model.records import Page, TriggerInfo
from quartzite.model.reports import DueCount, QueueUse, Waiting
from quartzite.model.settings import check_queue
from quartzite.operations.base import Operations, Paging
from quartzite.operations.cluster import manifests_of
from quartzite.operations.names import resolve_triggers
from quartzite.store.db.manager import Returned
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import listings
from quartzite.store.queries.reasons import Cluster
from quartzite.store.queries.waiting import due_counts, due_triggers


class Backlog(Operations):
    def counts(self) -> Sequence[DueCount]:
        """Count all due triggers by queue and job. A job that is registered here is listed at 0."""
        registered = [
            (check_queue(job.defaults.get("queue") or DEFAULT_QUEUE), key)
            for key, job in [*self._registry.by_key.items()]
        ]
        return self._transactions.read(lambda tx: due_counts(tx, registered), by_index=True)

    def queues(self) -> Sequence[QueueUse]:
        """List the queues that have due work or that a live node names."""
        return self._read(lambda tx, cluster: cluster.queues())

    def list(self, *, queue: str | None = None, **paging: Unpack[Paging]) -> Page[Waiting]:
        """List the due triggers, oldest first, each with what it waits for."""
        search, wanted = self._search(paging), None if queue is None else check_queue(queue)

        def work(tx: Transaction, cluster: Cluster) -> Page[Waiting]:
            page = due_triggers(tx, search, wanted)
            items = [Waiting(each, why) for each in page if (why := cluster.why_waiting(each))]
            return Page(items, page.has_more, page.total, cursor=page.cursor)

        return self._read(work)

    def explain(self, trigger: TriggerRef) -> str | None:
        """Say why a trigger has not fired. Return None if it is not due, or not stored."""

        def work(tx: Transaction, cluster: Cluster) -> str | None:
            def stored(keys: Sequence[Key]) -> Sequence[TriggerInfo]:
                return listings.triggers_by_key(tx, keys, tx.settings)

            keys = resolve_triggers([trigger], lambda keys: (each.key for each in stored(keys)))
            return next(map(cluster.why_waiting, stored(keys)), None)

        return self._read(work)

    def _read(self, work: Callable[[Transaction, Cluster], Returned]) -> Returned:
        manifests = manifests_of(self._transactions)
        return self._transactions.read(lambda tx: work(tx, Cluster(tx, manifests)), by_index=True)
