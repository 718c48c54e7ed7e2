"""The order in which to change many triggers, when nodes work between two batches."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import chain

from quartzite.model.keys import FAN_IN_GROUP, Key
from quartzite.store.db.batches import PARENT, TRIGGER, AnyRow
from quartzite.store.db.rows import key_of, parent_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.parents import pending_parents

_COLUMNS = (*TRIGGER, *PARENT, "next_fire_time")


def last_first(tx: Transaction, keys: Collection[Key]) -> list[Key]:
    """Put each trigger before all that it waits for, and otherwise the latest first.

    Removed in this order, no trigger releases or discards another of these, or lets it move up in
    a line.
    """
    rows = tx.fetch(tx.tables.triggers, TRIGGER, keys, _COLUMNS)
    due = {key_of(row): row.next_fire_time for row in rows if isinstance(row.next_fire_time, int)}
    depths = _depths(_ancestry(tx, rows))
    return sorted(keys, key=lambda key: (depths.get(key, 0), due.get(key, 0), key), reverse=True)


def _ancestry(tx: Transaction, rows: Sequence[AnyRow]) -> dict[Key, list[Key]]:
    """The parents of these triggers, those of their parents, and so on."""
    parents, read = dict[Key, list[Key]](), set(map(key_of, rows))
    while found := {key_of(x): [parent_of(x)] for x in rows if x.continues_trigger_name}:
        fan_ins = {key for [key] in found.values() if key.group == FAN_IN_GROUP} - parents.keys()
        if fan_ins and tx.store.is_readable("additions"):
            found |= {key: pending_parents(tx, key.name) for key in fan_ins}
        parents |= found
        unread = set(chain.from_iterable(found.values())) - read
        read |= unread
        rows = tx.fetch(tx.tables.triggers, TRIGGER, unread, _COLUMNS)
    return parents


def _depths(parents: Mapping[Key, list[Key]]) -> dict[Key, int]:
    """Triggers that wait for each other in a circle count as the deepest."""
    sorter, depths, depth = TopologicalSorter(parents), dict.fromkeys(parents, len(parents)), 0
    with suppress(CycleError):
        sorter.prepare()
    while level := sorter.get_ready():
        depths |= dict.fromkeys(level, depth)
        sorter.done(*level)
        depth += 1
    return depths
