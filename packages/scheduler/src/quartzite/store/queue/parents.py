"""The rows of `py_parents`: those that a fan-in still waits for, and those that did not succeed.

A parent's rows change only under its trigger's lock, so completions share no row. Each fan-in also
has a head, which is locked only to settle the fan-in or to open it again.
"""

from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import BindParameter, ColumnElement, and_, select

from quartzite.model.codes import Ending
from quartzite.model.keys import Key
from quartzite.store.db.batches import ENTRY, TRIGGER, AnyRow
from quartzite.store.db.rows import key_columns, key_of
from quartzite.store.db.transaction import Transaction
from quartzite_core.dialect.runtime import RowLock

# Besides these, the column `ending` holds how a parent ended.
PENDING = 0
OPEN = -1
SHELVED = -2
"""The head of a fan-in whose steps were discarded, and come back if its failures are retried."""

Endings = Mapping[Key, tuple[int, str | None]]
"""How each parent ended, and the kept failure that holds it."""


def of_fan_in(tx: Transaction, id_: str | BindParameter[str]) -> ColumnElement[bool]:
    """With an order by the id, the range leaves PostgreSQL one index, whatever its statistics."""
    table = tx.tables.py_parents
    return and_(tx.where(table), table.c.fan_in_id.between(id_, id_))


def _rows_of(tx: Transaction, keys: Collection[Key]) -> list[AnyRow]:
    """A process that may not write them leaves them to the nodes' sweep."""
    if not keys or not tx.store.is_writable("additions"):
        return []
    rows = tx.fetch(table := tx.tables.py_parents, TRIGGER, keys)
    if lock := tx.lock_to_see_commits:  # A caller's snapshot may be older than a row.
        rows += tx.fetch_committed(table, TRIGGER, keys, ENTRY)
        rows = tx.fetch(table, ENTRY, {(row.entry_id,) for row in rows}, lock=lock)
        return [row for row in rows if key_of(row) in keys]  # Its parent may have moved since.
    return rows


def pending_rows(tx: Transaction, keys: Collection[Key]) -> list[AnyRow]:
    return [row for row in _rows_of(tx, keys) if row.ending == PENDING]


def rows_of_fan_in(tx: Transaction, id_: str) -> list[AnyRow]:
    table = tx.tables.py_parents
    query = select(table).where(of_fan_in(tx, id_)).order_by(table.c.fan_in_id)
    return [*tx.rows(query, tx.lock_to_see_commits)]


def pending_parents(tx: Transaction, id_: str) -> list[Key]:
    return [key_of(row) for row in rows_of_fan_in(tx, id_) if row.ending == PENDING]


def end_rows(tx: Transaction, rows: Iterable[AnyRow], endings: Endings) -> None:
    succeeded, others = [], []
    for row in rows:
        ending, failure_id = endings[key_of(row)]
        if ending == Ending.SUCCESS:
            succeeded.append((row.entry_id,))
        else:
            code = int(ending or Ending.CANCELLATION)
            others.append({"entry_id": row.entry_id, "ending": code, "failure_id": failure_id})
        tx.fan_ins.add(row.fan_in_id)
    tx.delete(tx.tables.py_parents, ENTRY, succeeded)
    tx.update(tx.tables.py_parents, ENTRY, others)


def move(tx: Transaction, rows: Iterable[AnyRow], new: Key, kept_run: str | None = None) -> None:
    """The parent of these pending rows goes on under that key, or in a kept firing under it."""
    moved = [{"entry_id": row.entry_id, "failure_id": kept_run, **key_columns(new)} for row in rows]
    tx.update(tx.tables.py_parents, ENTRY, moved)


def lock_heads(tx: Transaction, ids: Iterable[str]) -> list[AnyRow]:
    return tx.fetch(tx.tables.py_parents, ENTRY, list(zip(set(ids))), lock=RowLock.UPDATE)


def reopen(tx: Transaction, keys: Mapping[tuple[str, Key], Key]) -> tuple[set[Key], list[str]]:
    """Wait again for parents that leave their failures. `keys` has the new by failure and old.

    Returns the keys that are waited for, and the fan-ins whose steps must be brought back.
    """
    rows = _rows_of(tx, {old for _, old in keys})
    rows = [row for row in rows if (row.failure_id, key_of(row)) in keys]
    heads = lock_heads(tx, (row.fan_in_id for row in rows))
    unsettled = {head.fan_in_id for head in heads}
    new = {r.entry_id: keys[r.failure_id, key_of(r)] for r in rows if r.fan_in_id in unsettled}
    pending = {"ending": PENDING, "failure_id": None}
    shelved = [head.fan_in_id for head in heads if head.ending == SHELVED]
    changes = [{"entry_id": id_, **pending, **key_columns(key)} for id_, key in new.items()]
    changes += [{"entry_id": id_, "ending": OPEN} for id_ in shelved]
    tx.update(tx.tables.py_parents, ENTRY, changes)
    return set(new.values()), shelved
