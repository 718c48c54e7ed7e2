"""Cancelling jobs: removing those that wait, and interrupting those that run."""

from collections.abc import Collection, Mapping

from sqlalchemy import ColumnElement, desc, exists, func, select

from quartzite.model.codes import AWAITING, COMPLETE, Ending
from quartzite.model.ids import key_id
from quartzite.model.job_data import superseded_ids
from quartzite.model.keys import Key
from quartzite.store.admin.pauses import in_turn, lock_found
from quartzite.store.db.batches import ENTRY, TRIGGER, AnyRow
from quartzite.store.db.rows import key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.locating import locate
from quartzite.store.queue.outcomes import CANCELLED
from quartzite.store.queue.removal import hand_on_keys, retire
from quartzite.store.queue.reruns import kept_trigger, one_offs_among
from quartzite.store.queue.settlement import Settlement
from quartzite_core.dialect.runtime import RowLock


def cancel(
    tx: Transaction, ids: Collection[str], spared: Collection[str] = ()
) -> tuple[int, list[str]]:
    """Returns how many of the jobs had not ended, and the firings that are to stop.

    The `spared` firings run on.
    """
    found, table = locate(tx, ids, lock=True).values(), tx.tables.fired_triggers
    firings = {
        (row.entry_id,) for each in found for row in each.firings if row.entry_id not in spared
    }
    running = [id_ for (id_,) in tx.fetch(table, ENTRY, firings, ENTRY, RowLock.UPDATE)]
    asked = [{"entry_id": id_, "interrupt_requested_time": tx.now} for id_ in running]
    tx.update(table, ENTRY, asked)
    waiting = {key_of(each.trigger): each.trigger for each in found if each.is_due_again}
    # All go before any is settled, so that none releases or discards another.
    deleted = retire(tx, [*waiting.values()])
    settlement = Settlement(tx)
    for key, row in waiting.items():
        settlement.end(row, Ending.CANCELLATION)
        settlement.keep_result(key, row.job_data, CANCELLED)
    settlement.write()
    hand_on_keys(tx, {key_of(row): row.job_data for row in deleted})
    # Its id and its key may both name one job.
    only_running = {each.firings[0].entry_id for each in found if not each.is_due_again}
    return len(waiting) + len(only_running.difference(spared)), running


def _one_offs(tx: Transaction, equal: Mapping[str, str]) -> list[ColumnElement[bool]]:
    """Leaves out the finished triggers that stay, and the runs that have been asked to stop."""
    triggers, fired = tx.tables.triggers, tx.tables.fired_triggers
    key = {name: triggers.c[name] for name in TRIGGER}
    once = exists().where(tx.where(tx.tables.simple_triggers, **key, repeat_count=0))
    running = exists().where(tx.where(fired, **key), fired.c.interrupt_requested_time.is_(None))
    return [tx.where(triggers, **equal), once, (triggers.c.trigger_state != COMPLETE) | running]


def count_one_offs(tx: Transaction, equal: Mapping[str, str]) -> int:
    query = select(func.count()).select_from(tx.tables.triggers)
    [(count,)] = tx.rows(query.where(*_one_offs(tx, equal)))
    return int(count)


def find_one_offs(tx: Transaction, equal: Mapping[str, str]) -> set[Key]:
    """Find all the continuations, and of the others as many as one search takes, from the last."""
    t = tx.tables.triggers.c
    query = select(t.trigger_name, t.trigger_group).where(*_one_offs(tx, equal))
    waiting = tx.rows(query.where(t.trigger_state == AWAITING))
    return {*map(key_of, waiting), *in_turn(tx, query.where(t.trigger_state != AWAITING), desc)}


def cancel_found(
    tx: Transaction, keys: Collection[Key], equal: Mapping[str, str]
) -> tuple[int, list[str]]:
    """A key may have passed to another tenant's job, or to a schedule, since it was found."""
    same = lock_found(tx, keys, equal, whole=True)
    return cancel(tx, [*map(key_id, one_offs_among(tx, same))], _others_runs(tx, same, equal))


def _others_runs(tx: Transaction, rows: list[AnyRow], equal: Mapping[str, str]) -> set[str]:
    """The firings of jobs that had these keys earlier, in another group or queue."""
    holders = {id_: row for row in rows for id_ in superseded_ids(row.job_data)}
    fired = tx.fetch(tx.tables.fired_triggers, ENTRY, [(id_,) for id_ in holders])
    return {
        run.entry_id
        for run in fired
        if not _matches(kept_trigger(holders[run.entry_id], run.entry_id) or run, equal)
    }


def _matches(row: AnyRow, equal: Mapping[str, str]) -> bool:
    """A firing's row does not tell its queue, which then passes for the one that is meant."""
    return all(getattr(row, name, value) == value for name, value in equal.items())
