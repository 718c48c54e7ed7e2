"""Fan-in: steps that wait for many parents.

The steps are continuations of a key that stands for all the parents. The transaction that finds no
parent left settles them as the completion of a single parent would.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, bindparam, func, select

from quartzite.jobs.specs import Parent
from quartzite.model import codes, job_data
from quartzite.model.codes import Ending
from quartzite.model.errors import NotFoundError
from quartzite.model.ids import is_chosen, key_id, key_in
from quartzite.model.keys import FAN_IN_GROUP, Key, new_name
from quartzite.schema.installation import REQUIRED
from quartzite.store.db.batches import ENTRY, TRIGGER, AnyRow, AnySelect
from quartzite.store.db.rows import TriggerChanges, key_columns, key_of, lock_triggers
from quartzite.store.db.transaction import Transaction, built_once
from quartzite.store.queue import parents
from quartzite.store.queue.failures import FAILURE, delete_failures, lock_failures, lock_kept_parent
from quartzite.store.queue.locating import locate
from quartzite.store.queue.outcomes import Ended, how_ended
from quartzite.store.queue.parents import (
    OPEN,
    PENDING,
    SHELVED,
    lock_heads,
    of_fan_in,
    rows_of_fan_in,
)
from quartzite.store.queue.reruns import recoveries_of
from quartzite.store.queue.settlement import Settlement
from quartzite_core.dialect.runtime import RowLock

_WORST_FIRST = {
    Ending.FAILURE: "failed",
    Ending.CANCELLATION: "were cancelled, removed or discarded",
    Ending.VETO: "were vetoed",
}


def begin(tx: Transaction, wanted: Collection[Parent]) -> tuple[Key, bool]:
    """Store a fan-in, and return its key and whether any parent has yet to end.

    Those parents stay locked, which holds their completions back until this commits.
    """
    if not tx.store.is_writable("additions"):  # This says what is lacking, if anything still is.
        tx.store.ensure_schema(needs=REQUIRED | {"additions"}, connection=tx.connection, write=True)
    discarded = _discarded(tx, wanted)
    wanted = [parent for parent in wanted if parent not in discarded]
    ids = {parent.id for parent in wanted}
    live = locate(tx, ids, lock=True)
    ended = _ended(tx, {parent.id for parent in wanted if parent.is_receipt} - live.keys())
    # From here on no failure is retried, but one may have been in between.
    lock_failures(tx, sorted({e.failure_id for e in ended.values() if e.failure_id}), whole=False)
    succeeded = {id_ for id_, each in ended.items() if each.ending == Ending.SUCCESS}
    live |= locate(tx, ids - live.keys() - succeeded, lock=True)
    if unknown := sorted(ids - live.keys() - ended.keys()):
        more = f", nor of {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        raise NotFoundError(
            f"Nothing is known of the parent {key_in(unknown[0])}{more}. Give after= receipts or "
            "ids. If the parents have keys or the history is off, also give them keep_result=True, "
            "or store all in one transaction: see scheduler.transaction()."
        )
    rows = {key_of(each.trigger): each.trigger for each in live.values()}
    changes, fan_in = TriggerChanges(tx), new_name()
    for key, row in rows.items():
        if not job_data.is_counted(row.job_data):
            changes.set(key, job_data=job_data.counted(row.job_data))
    changes.write()
    others = {id_: ended[id_] for id_ in ids - live.keys() - succeeded}
    pending = dict.fromkeys(
        (key_of(each.trigger), PENDING, each.kept_run) for each in live.values()
    )
    entries = [*pending] + [
        (each.failure_key or key_in(id_), int(each.ending or Ending.CANCELLATION), each.failure_id)
        for id_, each in others.items()
    ]
    entries += [(key_in(x.id), int(Ending.CANCELLATION), id_) for x, id_ in discarded.items()]
    total = len(entries) + len(succeeded)
    table = tx.tables.py_parents
    tx.insert(table, [{"entry_id": fan_in, "fan_in_id": fan_in, "ending": OPEN, "total": total}])
    tx.insert(
        table,
        (
            {"entry_id": f"{fan_in}{number:05x}", "fan_in_id": fan_in, **key_columns(key)}
            | {"ending": ending, "failure_id": failure_id}
            for number, (key, ending, failure_id) in enumerate(entries)
        ),
    )
    return Key(fan_in, FAN_IN_GROUP), bool(rows)


def _discarded(tx: Transaction, wanted: Collection[Parent]) -> dict[Parent, str | None]:
    """Those that no retry has brought back, each with the failure that holds it, if one does.

    They never took their keys, so their ids may lead nowhere, or to other jobs. One with a
    generated name is left out if it was kept, since its id finds it, in bulk.
    """
    found = dict[Parent, str | None]()
    for parent, (key, _, due) in ((each, each.discarded) for each in wanted if each.discarded):
        if due is None:
            found[parent] = None
        elif is_chosen(key):
            kept = lock_kept_parent(tx, key, due, parent.id)
            if kept and kept.ordinal:
                found[parent] = kept.failure.failure_id
    return found


def _ended(tx: Transaction, ids: Collection[str]) -> dict[str, Ended]:
    """A caller's snapshot may be older than an ending."""
    found = {}
    if ids and tx.aside is not None and tx.lock_to_see_commits:
        found = tx.aside(partial(how_ended, ids=ids), write=False)
    return found | how_ended(tx, [id_ for id_ in ids if id_ not in found])


@built_once
def _pending_query(tx: Transaction) -> AnySelect:
    c = tx.tables.py_parents.c
    query = select(c.entry_id).where(of_fan_in(tx, bindparam("fan_in")), c.ending == PENDING)
    return query.order_by(c.fan_in_id, c.ending)


def _waits(tx: Transaction, id_: str) -> bool:
    return bool(tx.rows(_pending_query(tx), most=1, parameters={"fan_in": id_}))


def settle_ended(tx: Transaction) -> None:
    """Settle those of `tx.fan_ins` that have no parent left. The others stay in that set.

    The transactions of the last two parents may each see the other's as pending. So each looks
    again once it has committed, and the sweep does that for one whose process dies first.
    """
    waiting = set[str]()
    while tx.fan_ins:  # A step that is discarded may be another fan-in's parent.
        id_ = tx.fan_ins.pop()
        if _waits(tx, id_):
            waiting.add(id_)
        else:
            waiting.discard(id_)
            for head in lock_heads(tx, [id_]):
                _settle(tx, head)
    tx.fan_ins = waiting


def _settle(tx: Transaction, head: AnyRow) -> None:
    rows = rows_of_fan_in(tx, head.fan_in_id)
    counts = Counter(row.ending for row in rows)
    if head.ending != OPEN or counts[PENDING]:
        return  # It was settled, or opened again, before the lock came.
    key, settlement = Key(head.fan_in_id, FAN_IN_GROUP), Settlement(tx)
    ending = next((each for each in _WORST_FIRST if counts[each]), Ending.SUCCESS)
    count, verb = counts[ending] or head.total, _WORST_FIRST.get(ending, "succeeded")
    why = f"{count:,} of its {head.total:,} parents {verb}."
    _revive_steps(tx, key)
    settlement.end_fan_in(key, ending, why, shelve=any(row.failure_id for row in rows))
    if settlement.write():
        tx.update(tx.tables.py_parents, ENTRY, [{"entry_id": head.entry_id, "ending": SHELVED}])
    else:
        tx.delete(tx.tables.py_parents, ENTRY, [(row.entry_id,) for row in rows])


def _revive_steps(tx: Transaction, key: Key) -> None:
    """A node of 0.1.0 takes the steps for orphans, and puts them in the error state."""
    t = (table := tx.tables.triggers).c
    in_error = tx.where(table, trigger_state=codes.ERROR, continues_trigger_name=key.name)
    query = select(t.trigger_name, t.trigger_group).where(in_error).order_by(t.next_fire_time)
    changes = TriggerChanges(tx)
    for step, row in lock_triggers(tx, map(key_of, tx.rows(query))).items():
        if row.continues_trigger_name == key.name:
            changes.set(step, trigger_state=codes.AWAITING)
    changes.write()


def progress(tx: Transaction, id_: str) -> tuple[int, int] | None:
    """How many parents have ended, and how many there are."""
    c = tx.tables.py_parents.c
    query = select(c.ending, func.count(), func.max(c.total))
    query = query.where(of_fan_in(tx, id_), c.ending <= PENDING).group_by(c.fan_in_id, c.ending)
    found = {ending: (count, total) for ending, count, total in tx.rows(query)}
    if OPEN not in found:
        return None
    total = int(found[OPEN][1])
    return total - found.get(PENDING, (0,))[0], total


def to_sweep(tx: Transaction, with_lost_parent: set[str]) -> list[str]:
    """Those fan-ins, and the ones that were overlooked or have no failure left to retry.

    Read them `by_index`. Ranges and orders then leave PostgreSQL one index for each lookup.
    """
    table, failures = tx.tables.py_parents, tx.tables.py_failures
    own, others = table.c, table.alias("others").c

    def none(first: ColumnElement[str], value: ColumnElement[str], *more: Any) -> Any:
        found = select(first).where(first.between(value, value), *more).order_by(first)
        return found.limit(1).correlate(table).scalar_subquery().is_(None)

    same_scheduler = others.sched_name == own.sched_name
    overlooked = none(others.fan_in_id, own.fan_in_id, same_scheduler, others.ending == PENDING)
    discarded = none(failures.c.failure_id, own.failure_id, tx.where(failures))

    def ids(*conditions: ColumnElement[bool]) -> set[str]:
        query = select(own.fan_in_id).where(tx.where(table), *conditions)
        return {id_ for (id_,) in tx.rows(query, RowLock.READ_PAST)}

    if not (heads := ids(own.ending < PENDING)):
        return []
    found = ids(own.ending == OPEN, overlooked) | with_lost_parent
    if shelved := ids(own.ending == SHELVED):
        found |= shelved - ids(own.failure_id.is_not(None), ~discarded)
    return sorted(found & heads)


def sweep(tx: Transaction, id_: str) -> None:
    """Settle a fan-in that was overlooked, or delete one that no retry can open again."""
    tx.never_wait()
    rows = rows_of_fan_in(tx, id_)
    if not any(row.ending == SHELVED for row in rows):
        _end_vanished(tx, {key_of(row): row for row in rows if row.ending == PENDING})
        tx.fan_ins.add(id_)
        return
    if any(head.ending == SHELVED for head in lock_heads(tx, [id_])):
        rows = rows_of_fan_in(tx, id_)
        kept = {(row.failure_id,) for row in rows if row.failure_id}
        if not tx.fetch(tx.tables.py_failures, FAILURE, kept, FAILURE):
            tx.delete(tx.tables.py_parents, ENTRY, [(row.entry_id,) for row in rows])
            delete_failures(tx, [id_])


def _end_vanished(tx: Transaction, pending: Mapping[Key, AnyRow]) -> None:
    """A node of 0.1.0, or somebody's SQL, ends a parent without noting that."""
    stored = set(map(key_of, tx.fetch(tx.tables.triggers, TRIGGER, pending, TRIGGER)))
    gone = pending.keys() - stored
    if not gone or recoveries_of(tx, gone):
        return
    entries = [(pending[key].entry_id,) for key in gone]
    rows = tx.fetch(tx.tables.py_parents, ENTRY, entries, lock=RowLock.UPDATE)
    gone -= set(map(key_of, tx.fetch(tx.tables.triggers, TRIGGER, gone, TRIGGER)))
    rows = [row for row in rows if row.ending == PENDING and key_of(row) in gone]
    ended = how_ended(tx, [key_id(key_of(row)) for row in rows])
    endings: dict[Key, tuple[int, str | None]] = dict.fromkeys(gone, (Ending.CANCELLATION, None))
    endings |= {key_in(id_): (each.ending, each.failure_id) for id_, each in ended.items()}
    parents.end_rows(tx, rows, endings)
