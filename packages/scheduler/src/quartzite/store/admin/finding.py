"""Finding the triggers that a change in batches is for, and locking them later.

One search settles which they are, so that no producer can keep a change going.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Table, func, literal_column, select

from quartzite.model.codes import DEFAULT_PRIORITY
from quartzite.model.keys import Key
from quartzite.store.db.batches import TRIGGER, AnyRow, KeyColumns
from quartzite.store.db.rows import key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.key_order import with_stand_ins, without_suffix
from quartzite.store.queue.lines import RANKS_PER_PRIORITY
from quartzite_core.dialect.runtime import RowLock

BATCH = 2000
Batches = Iterator[list[Key]]


def matching(
    tx: Transaction, table: Table, equal: Mapping[str, str], limit_trigger_groups: bool
) -> ColumnElement[bool]:
    """With the flag, a row without an execution group has its trigger group as one."""
    others = dict(equal)
    if not (limit_trigger_groups and (group := others.pop("execution_group", None))):
        return tx.where(table, **equal)
    stands_in = table.c.execution_group.is_(None) & tx.where(table, trigger_group=group)
    return tx.where(table, **others) & (tx.where(table, execution_group=group) | stands_in)


def in_turn(
    tx: Transaction,
    which: ColumnElement[bool],
    direction: Callable[[ColumnElement[Any]], ColumnElement[Any]],
) -> Batches:
    """Find triggers in the order in which they would start, or its reverse.

    Nodes claim between two batches, so a pause begins with the last and a resume with the first.
    Until its turn, a batch is held as text, which takes a fifth of the memory.
    """
    t = tx.tables.triggers.c
    wide = t.priority.cast(BigInteger)  # A rank does not fit in 32 bits.
    priority = func.coalesce(wide, literal_column(str(DEFAULT_PRIORITY)))
    rank = func.coalesce(t.py_rank, priority * literal_column(str(-RANKS_PER_PRIORITY)))
    order = map(direction, (rank, t.next_fire_time, t.trigger_name))
    query = select(t.trigger_name, t.trigger_group).where(which).order_by(*order)
    found = tx.connection.execute(query).partitions(BATCH)
    texts = [json.dumps([*map(tuple, rows)]) for rows in found]
    return ([Key(*pair) for pair in json.loads(text)] for text in texts)


def lock_found(
    tx: Transaction,
    keys: Collection[Key],
    equal: Mapping[str, str],
    columns: KeyColumns | None = None,
) -> list[AnyRow]:
    """Since the search, a job may have left its key to stand in for it, or have got it back."""
    rows = tx.fetch(table := tx.tables.triggers, TRIGGER, keys, columns, RowLock.UPDATE)
    regained = set(filter(None, map(without_suffix, set(keys).difference(map(key_of, rows)))))
    rows = with_stand_ins(tx, rows + tx.fetch(table, TRIGGER, regained, columns, RowLock.UPDATE))
    for name, value in equal.items():
        rows = [row for row in rows if getattr(row, name) == value]
    return rows
