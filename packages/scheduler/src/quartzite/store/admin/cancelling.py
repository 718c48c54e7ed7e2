"""Cancelling jobs: removing those that wait, and interrupting those that run."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import ColumnElement, exists, func, select

from quartzite.model.codes import COMPLETE, Ending
from quartzite.model.ids import key_id
from quartzite.model.job_data import superseded_ids
from quartzite.model.keys import Key
from quartzite.store.admin.finding import lock_found, matching
from quartzite.store.db.batches import ENTRY, TRIGGER, AnyRow
from quartzite.store.db.rows import key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.locating import locate
from quartzite.store.queue.outcomes import CANCELLED
from quartzite.store.queue.removal import hand_on_keys, retire
from quartzite.store.queue.reruns import one_offs_among, trigger_of_run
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
    runs = ({row.entry_id for row in each.firings} for each in found if not each.is_due_again)
    only_running = {min(left) for ids in runs if (left := ids.difference(spared))}
    return len(waiting) + len(only_running), running


class OneOffs(NamedTuple):
    """Those of an execution group, a queue or both."""

    equal: Mapping[str, str]
    limit_trigger_groups: bool = False

    def where(self, tx: Transaction) -> ColumnElement[bool]:
        """Leaves out the finished triggers that stay, and the runs that were asked to stop."""
        triggers, fired = tx.tables.triggers, tx.tables.fired_triggers
        key = {name: triggers.c[name] for name in TRIGGER}
        once = exists().where(tx.where(tx.tables.simple_triggers, **key, repeat_count=0))
        running = exists().where(tx.where(fired, **key), fired.c.interrupt_requested_time.is_(None))
        unfinished = (triggers.c.trigger_state != COMPLETE) | running
        return matching(tx, triggers, self.equal, self.limit_trigger_groups) & once & unfinished

    def cover(self, row: AnyRow) -> bool:
        """A firing's row does not tell its queue, so it is taken to be in another."""
        group = row.execution_group or (row.trigger_group if self.limit_trigger_groups else None)
        values = {"execution_group": group, "py_queue": getattr(row, "py_queue", None)}
        return self.equal.items() <= values.items()


def count_one_offs(tx: Transaction, which: OneOffs) -> int:
    query = select(func.count()).select_from(tx.tables.triggers)
    [(count,)] = tx.rows(query.where(which.where(tx)))
    return int(count)


def cancel_found(tx: Transaction, keys: Collection[Key], which: OneOffs) -> tuple[int, list[str]]:
    """A key may have passed to another tenant's job, or to a schedule, since it was found."""
    rows = {key_of(row): row for row in lock_found(tx, keys, {}) if which.cover(row)}

    def is_spared(run: AnyRow) -> bool:
        """An earlier batch has stopped it, or it had the key earlier, in another group or queue."""
        own = trigger_of_run(holder := rows[key_of(run)], run.entry_id)
        if own is holder and run.entry_id in superseded_ids(holder.job_data):
            own = run  # A process of 0.1.0 has replaced it, and noted no options.
        return run.interrupt_requested_time is not None or not which.cover(own)

    runs = filter(is_spared, tx.fetch(tx.tables.fired_triggers, TRIGGER, rows))
    ids = [*map(key_id, one_offs_among(tx, rows.values()))]
    return cancel(tx, ids, {run.entry_id for run in runs})
