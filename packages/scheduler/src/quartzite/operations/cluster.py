"""`scheduler.firings` and `scheduler.nodes`: what is running, and where."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Unpack

from quartzite.jobs.manifests import Manifest, Manifests
from quartzite.jobs.registry import JobRef
from quartzite.jobs.specs import TriggerRef
from quartzite.model.clock import span_ticks
from quartzite.model.keys import check_name
from quartzite.model.records import FiringInfo, GroupUse, NodeInfo, Page
from quartzite.model.reports import FailedNode
from quartzite.operations.base import Operations, Paging, SchedulerComponents
from quartzite.operations.names import resolve_filter
from quartzite.rules import GroupLimits
from quartzite.store.db.manager import TransactionManager
from quartzite.store.queries import listings, overview
from quartzite.store.queries.listings import Search
from quartzite.store.queue import firings
from quartzite.store.queue.failed_nodes import failed_nodes
from quartzite.store.queue.manifests import read_manifests

FAILED_NODES_SHOWN = timedelta(days=7)


def manifests_of(transactions: TransactionManager) -> Manifests:
    """The tables of Quartz.NET or of an earlier release have none."""
    if not transactions.store.has("additions"):
        return {}
    return transactions.with_additions.read(read_manifests)


def limits_trigger_groups(components: SchedulerComponents) -> bool:
    """A process that is only attached to the tables lacks the setting, so the nodes count too."""
    return components.settings.limit_trigger_groups or any(
        manifest is not None and manifest.limit_trigger_groups
        for manifest in manifests_of(components.transactions).values()
    )


def grouped_as_limits(components: SchedulerComponents, search: Search) -> Search:
    """Have a filter on the execution group match what the nodes count against that group."""
    by_group = "execution_group" in search.equal and limits_trigger_groups(components)
    return replace(search, limit_trigger_groups=by_group)


class Firings(Operations):
    def list(
        self,
        *,
        job: JobRef | None = None,
        trigger: TriggerRef | None = None,
        node: str | None = None,
        execution_group: str | None = None,
        **paging: Unpack[Paging],
    ) -> Page[FiringInfo]:
        """List the running firings of every node, oldest first."""
        if isinstance(trigger, str):
            trigger = resolve_filter(trigger, lambda key: self.list(trigger=key, take=1))
        search = self._search(
            paging, None, job, trigger, instance_name=node, execution_group=execution_group
        )
        search = grouped_as_limits(self._components, search)
        return self._transactions.read(lambda tx: listings.firings(tx, search))

    def get(self, firing_id: str) -> FiringInfo | None:
        search = self._search({}, entry_id=check_name(firing_id, "firing id"))
        return next(iter(self._transactions.read(lambda tx: listings.firings(tx, search))), None)

    def groups(self) -> Sequence[GroupUse]:
        """List the execution groups in use, busiest first, then idle ones with their own limit.

        A process with no jobs and no limits of its own shows the limits that the nodes have.
        """
        settings = self._components.settings
        if not (self._registry.by_key or settings.limits):
            told = (each.limits for each in manifests_of(self._transactions).values() if each)
            limits = {name: limit for each in told for name, limit in each.as_dict().items()}
            settings = replace(settings, limits=GroupLimits(limits))
        settings = replace(settings, limit_trigger_groups=limits_trigger_groups(self._components))
        return self._transactions.read(lambda tx: overview.group_use(tx, settings))

    def interrupt(self, firing_id: str) -> bool:
        """Ask a firing to stop. If it runs on another node, that takes about a second."""
        id_ = check_name(firing_id, "firing id")
        ids = self._transactions.write(lambda tx: firings.request_interrupt(tx, entry_id=id_))
        self._components.interrupt_here(ids)
        return bool(ids)


def _with_manifest(node: NodeInfo, manifest: Manifest | None) -> NodeInfo:
    if manifest is None:
        return node
    queues = None if manifest.queues is None else tuple(sorted(manifest.queues))
    return replace(node, queues=queues, standby=manifest.standby, hung=manifest.hung)


class Nodes(Operations):
    def failed(self) -> Sequence[FailedNode]:
        """List the last week's failed nodes whose work has been taken over, newest first."""
        if not self._transactions.store.has("additions"):
            return []
        age = span_ticks(FAILED_NODES_SHOWN)
        return self._transactions.with_additions.read(lambda tx: failed_nodes(tx, tx.now - age))

    def list(self, *, name: str | None = None, **paging: Unpack[Paging]) -> Page[NodeInfo]:
        """List nodes in order of id. `name` matches any part of an id."""
        search, settings = self._search(paging, name), self._components.settings
        part = (search.containing or "").casefold()
        nodes = self._transactions.read(lambda tx: listings.nodes(tx, settings))
        nodes = [node for node in nodes if part in node.id.casefold()]
        if nodes:
            manifests = manifests_of(self._transactions)
            nodes = [_with_manifest(node, manifests.get(node.id)) for node in nodes]
        return listings.page_in_memory(nodes, search, lambda node: node.id)
