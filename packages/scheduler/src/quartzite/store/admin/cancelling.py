"""Cancelling jobs: removing those that wait, and interrupting those that run."""

from collections.abc import Collection, Mapping

from sqlalchemy import exists, select

from quartzite.model.codes import Ending
from quartzite.model.ids import key_id
from quartzite.model.keys import Key
from quartzite.store.db.batches import ENTRY, TRIGGER
from quartzite.store.db.rows import key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.locating import locate
from quartzite.store.queue.outcomes import CANCELLED
from quartzite.store.queue.removal import hand_on_keys, retire
from quartzite.store.queue.reruns import one_offs_among
from quartzite.store.queue.settlement import Settlement
from quartzite_core.dialect.runtime import RowLock


def cancel(tx: Transaction, ids: Collection[str]) -> tuple[int, list[str]]:
    """Returns how many of the jobs had not ended, and the firings that are to stop."""
    found, table = locate(tx, ids, lock=True).values(), tx.tables.fired_triggers
    firings = {(row.entry_id,) for each in found for row in each.firings}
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
    return len(waiting) + len(only_running), running


def find_one_offs(tx: Transaction, equal: Mapping[str, str]) -> list[Key]:
    triggers, simple = tx.tables.triggers, tx.tables.simple_triggers
    key = {name: triggers.c[name] for name in TRIGGER}
    once = exists().where(tx.where(simple, **key, repeat_count=0))
    return [*map(key_of, tx.rows(select(*key.values()).where(tx.where(triggers, **equal), once)))]


def cancel_found(
    tx: Transaction, keys: Collection[Key], equal: Mapping[str, str]
) -> tuple[int, list[str]]:
    """A key may have passed to another tenant's job, or to a schedule, since it was found."""
    columns = (*TRIGGER, "trigger_type", *equal)
    rows = tx.fetch(tx.tables.triggers, TRIGGER, keys, columns, RowLock.UPDATE)
    same = [row for row in rows if all(getattr(row, name) == equal[name] for name in equal)]
    return cancel(tx, [*map(key_id, one_offs_among(tx, same))])
