"""The order in which to change many triggers, when nodes work between two batches."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import chain

from sqlalchemy import ColumnElement, desc

from quartzite.model.codes import AWAITING
from quartzite.model.keys import FAN_IN_GROUP, RECOVERY_GROUP, Key
from quartzite.store.admin import finding
from quartzite.store.admin.finding import Batches, in_turn
from quartzite.store.db.batches import PARENT, TRIGGER
from quartzite.store.db.manager import TransactionManager
from quartzite.store.db.rows import key_of, parent_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.key_order import has_suffix, key_behind
from quartzite.store.queue.parents import pending_parents
from quartzite_core.util.iterables import batched

_Links = dict[Key, list[Key]]
"""What each trigger or fan-in waits for. A stand-in waits for its key, to take it over."""


def batches_of(
    transactions: TransactionManager, keys: Collection[Key], *, from_last: bool = True
) -> Batches:
    """Split triggers so that nothing starts early just because one batch commits before another."""
    ordered = last_first(transactions, keys) if len(keys) > finding.BATCH else [*keys]
    return batched(ordered if from_last else reversed(ordered), finding.BATCH)


def find_to_remove(
    transactions: TransactionManager, which: Callable[[Transaction], ColumnElement[bool]]
) -> Batches:
    """The continuations come first, so that no batch releases one of them."""

    def find(tx: Transaction) -> tuple[Batches, Batches]:
        waits = tx.tables.triggers.c.trigger_state == AWAITING
        return in_turn(tx, which(tx) & waits, desc), in_turn(tx, which(tx) & ~waits, desc)

    waiting, others = transactions.patient.read(find)
    return chain(batches_of(transactions, [*chain.from_iterable(waiting)]), others)


def last_first(transactions: TransactionManager, keys: Collection[Key]) -> list[Key]:
    """Put each trigger before all that it waits for, and otherwise the latest first.

    Removed in this order, no trigger releases or discards another of these, or lets it move up in
    a line. This reads in batches too, since on SQLite a reader may hold up writers.
    """
    due, parents = dict[Key, int](), _Links()
    seen, unread = set(keys), set(keys)
    while unread:
        found = _Links()
        for some in batched(unread, finding.BATCH):
            times, links = transactions.read(partial(_read, keys=some), by_index=True)
            due |= times
            found |= links
        parents |= found
        unread = set(chain.from_iterable(found.values())) - seen
        seen |= unread
    depths = _depths(parents)
    return sorted(keys, key=lambda key: (depths.get(key, 0), due.get(key, 0), key), reverse=True)


def _read(tx: Transaction, keys: Collection[Key]) -> tuple[dict[Key, int], _Links]:
    rows = tx.fetch(tx.tables.triggers, TRIGGER, keys, (*TRIGGER, *PARENT, "next_fire_time"))
    due = {key_of(row): row.next_fire_time for row in rows if isinstance(row.next_fire_time, int)}
    links = {key_of(row): [parent_of(row)] for row in rows if row.continues_trigger_name}
    fan_ins = [key for key in keys if key.group == FAN_IN_GROUP]
    if fan_ins and tx.store.is_readable("additions"):
        links |= {key: pending_parents(tx, key.name) for key in fan_ins}
    stand_ins = [key for key in keys if has_suffix(key) or key.group == RECOVERY_GROUP]
    for row in tx.fetch(tx.tables.triggers, TRIGGER, stand_ins, (*TRIGGER, "job_data")):
        if held := key_behind(row):
            links.setdefault(key_of(row), []).append(held)
    return due, links


def _depths(parents: _Links) -> dict[Key, int]:
    """Triggers that wait for each other in a circle count as the deepest."""
    sorter, depths, depth = TopologicalSorter(parents), dict.fromkeys(parents, len(parents)), 0
    with suppress(CycleError):
        sorter.prepare()
    while level := sorter.get_ready():
        depths |= dict.fromkeys(level, depth)
        sorter.done(*level)
        depth += 1
    return depths
