"""Finding what waits on a trigger that is gone, a page at a time.

Only another tool, or a node of an older release, removes a parent without settling what waits on
it. So the search is in no hurry, and a page takes no longer when millions wait. Read `by_index`.
"""

from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, select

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
    """What is left of a search's two parts. If nothing is left of either, a search begins anew.

    Each part ends at what was its last row when it began, or new rows could keep it from ending.
    """

    parents: tuple[Key, str] | None = None
    """The last parent that was looked up for continuations, and the name to end at."""
    entries: tuple[str, str] | None = None
    """The last row that was read of the fan-ins' parents, and the one to end at."""


class Page(NamedTuple):
    orphans: list[Key]
    fan_ins: set[str]
    next: Cursor


def search(tx: Transaction, cursor: Cursor) -> Page:
    anew = not any(cursor)
    orphans, parents = _orphans(tx, cursor.parents) if anew or cursor.parents else ([], None)
    fan_ins, entries = _fan_ins(tx, cursor.entries) if anew or cursor.entries else (set(), None)
    return Page(orphans, fan_ins, Cursor(parents, entries))


def _orphans(
    tx: Transaction, rest: tuple[Key, str] | None
) -> tuple[list[Key], tuple[Key, str] | None]:
    """A page that ends among one parent's continuations answers for them all.

    No comparison finds a NULL, so those are asked for apart.
    """
    triggers = tx.tables.triggers
    name, group = (triggers.c[each] for each in PARENT)
    if rest is None:
        rows, page = _awaiting(tx, name.is_(None)), _awaiting(tx, name.is_not(None))
    else:
        after, end = rest
        rows = _awaiting(tx, name == after.name, group.is_(None))
        page = _awaiting(tx, name == after.name, group > after.group)
        if len(page) < _PAGE:
            rows, page = rows + page, _awaiting(tx, name > after.name, name <= end)
    rows = [row for row in rows + page if row.continues_trigger_group != FAN_IN_GROUP]
    parents = set(map(parent_of, rows))
    lost = parents - stored_triggers(tx, (key for key in parents if None not in key))
    found = [key_of(row) for row in rows if parent_of(row) in lost]
    if len(page) < _PAGE:
        return found, None
    if (last := parent_of(page[-1])) in lost and None not in last:
        found = [*dict.fromkeys(found + children_of(tx, [last]))]
    if rest is None:
        end = _greatest(tx, name, *in_state(triggers, AWAITING)) or last.name
    return found, (Key(last.name, last.group or ""), end)


def _awaiting(tx: Transaction, *conditions: ColumnElement[Any]) -> list[AnyRow]:
    triggers = tx.tables.triggers
    query = select(*(triggers.c[name] for name in (*TRIGGER, *PARENT)))
    query = query.where(tx.where(triggers), *in_state(triggers, AWAITING), *conditions)
    query = query.order_by(*(triggers.c[name] for name in PARENT))
    return [*tx.rows(query, RowLock.READ_PAST, most=_PAGE)]


def _fan_ins(
    tx: Transaction, rest: tuple[str, str] | None
) -> tuple[set[str], tuple[str, str] | None]:
    table = tx.tables.py_parents
    entry = table.c.entry_id
    query = select(*(table.c[name] for name in (*ENTRY, *TRIGGER, "fan_in_id", "ending")))
    query = query.where(tx.where(table), *([entry > rest[0], entry <= rest[1]] if rest else []))
    rows = tx.rows(query.order_by(entry), RowLock.READ_PAST, most=_PAGE)
    pending = [row for row in rows if row.ending == PENDING]
    stored = stored_triggers(tx, map(key_of, pending))
    found = {row.fan_in_id for row in pending if key_of(row) not in stored}
    if len(rows) < _PAGE:
        return found, None
    last = rows[-1].entry_id
    return found, (last, rest[1] if rest else _greatest(tx, entry) or last)


def _greatest(tx: Transaction, column: Column[str], *conditions: ColumnElement[Any]) -> str | None:
    query = select(column).where(tx.where(column.table), column.is_not(None), *conditions)
    rows = tx.rows(query.order_by(column.desc()), RowLock.READ_PAST, most=1)
    return rows[0][0] if rows else None
