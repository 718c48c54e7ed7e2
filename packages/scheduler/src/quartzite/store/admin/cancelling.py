"""Cancelling jobs: removing those that wait, and interrupting those that run."""

from collections.abc import Collection

from quartzite.model.codes import Ending
from quartzite.store.db.batches import ENTRY
from quartzite.store.db.rows import key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.locating import locate
from quartzite.store.queue.outcomes import CANCELLED
from quartzite.store.queue.removal import hand_on_keys, retire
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
