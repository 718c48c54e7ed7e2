"""Finding what waits on a trigger that is gone, a page at a time.

Only another tool, or a node of an older release, removes a parent without settling what waits on
it. So the search is in no hurry, and a page takes no longer when millions wait. Read `by_index`.
"""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, select

from quartzite.model.codes import AWAITING
from quartzite.model.keys import FAN_IN_GROUP, Key
from quartzite.store.db.batches import ENTRY, PARENT, TRIGGER, AnyRow, in_state
from quartzite.store.db.rows import key_of, parent_of, stored_triggers
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.parents import PENDING
from quartzite.store.queue.removal import children_of
from quartzite_core.dialect.runtime import RowLock

_PAGE = 2000


class Cursor(NamedTuple):
    """Where the next page begins. Without a value, a search begins anew."""

    parent: Key | None = None
    """The last that was looked up for continuations."""
    entry: str | None = None
    """The last row that was read of the fan-ins' parents."""


class Page(NamedTuple):
    orphans: list[Key]
    fan_ins: set[str]
    next: Cursor


def search(tx: Transaction, cursor: Cursor) -> Page:
    orphans, parent = _orphans(tx, cursor.parent)
    fan_ins, entry = _fan_ins(tx, cursor.entry)
    return Page(orphans, fan_ins, Cursor(parent, entry))


def _orphans(tx: Transaction, after: Key | None) -> tuple[list[Key], Key | None]:
    """A page that ends among one parent's continuations answers for them all."""
    name, group = (tx.tables.triggers.c[each] for each in PARENT)
    onward: ColumnElement[bool]
    if after is None:
        rows, onward = _awaiting(tx, name.is_(None)), name.is_not(None)
    else:
        rows, onward = _awaiting(tx, name == after.name, group > after.group), name > after.name
    if after is None or len(rows) < _PAGE:
        rows += (page := _awaiting(tx, onward))
    else:
        page = rows
    last = parent_of(page[-1]) if len(page) == _PAGE else None
    rows = [row for row in rows if row.continues_trigger_group != FAN_IN_GROUP]
    parents = set(map(parent_of, rows))
    lost = parents - stored_triggers(tx, (key for key in parents if None not in key))
    found = [key_of(row) for row in rows if parent_of(row) in lost]
    if last in lost and None not in last:
        found += children_of(tx, [last])
    return [*dict.fromkeys(found)], last and Key(last.name, last.group or "")


def _awaiting(tx: Transaction, *conditions: ColumnElement[Any]) -> list[AnyRow]:
    triggers = tx.tables.triggers
    query = select(*(triggers.c[name] for name in (*TRIGGER, *PARENT)))
    query = query.where(tx.where(triggers), *in_state(triggers, AWAITING), *conditions)
    query = query.order_by(*(triggers.c[name] for name in PARENT))
    return [*tx.rows(query, RowLock.READ_PAST, most=_PAGE)]


def _fan_ins(tx: Transaction, after: str | None) -> tuple[set[str], str | None]:
    table = tx.tables.py_parents
    query = select(*(table.c[name] for name in (*ENTRY, *TRIGGER, "fan_in_id", "ending")))
    query = query.where(tx.where(table), *([table.c.entry_id > after] if after else []))
    rows = tx.rows(query.order_by(table.c.entry_id), RowLock.READ_PAST, most=_PAGE)
    pending = [row for row in rows if row.ending == PENDING]
    stored = stored_triggers(tx, map(key_of, pending))
    found = {row.fan_in_id for row in pending if key_of(row) not in stored}
    return found, rows[-1].entry_id if len(rows) == _PAGE else None
