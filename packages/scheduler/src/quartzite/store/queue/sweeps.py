"""Finding and freeing triggers that nothing would move on otherwise."""

from collections.abc import Collection

from sqlalchemy import exists, or_, select

from quartzite.model import codes, job_data
from quartzite.model.keys import FAN_IN_GROUP, Key
from quartzite.store.db.batches import TRIGGER
from quartzite.store.db.rows import TriggerChanges, key_of, lock_triggers, parent_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.key_order import with_firings
from quartzite.store.queue.outcomes import PASSED_OVER
from quartzite.store.queue.parking import is_parked, not_parked, outside_lines
from quartzite.store.queue.recovery import unblock
from quartzite.store.queue.removal import orphan, remove_triggers
from quartzite_core.dialect.runtime import RowLock

_IDLE_STATES = (codes.ACQUIRED, codes.PAUSED_BLOCKED, codes.COMPLETE)


def stranded(tx: Transaction) -> list[Key]:
    """Triggers that are held or finished with no firing."""
    triggers, fired = tx.tables.triggers, tx.tables.fired_triggers
    t = triggers.c
    firing = exists().where(
        tx.where(fired, trigger_name=t.trigger_name, trigger_group=t.trigger_group)
    )
    query = select(t.trigger_name, t.trigger_group, t.trigger_state, t.job_data)
    out_of_line = or_(t.trigger_state != codes.PAUSED_BLOCKED, t.py_line.is_(None))
    blocked = outside_lines(tx, query).where(not_parked(tx))
    others = query.where(tx.where(triggers), t.trigger_state.in_(_IDLE_STATES), out_of_line)
    idle = [
        row for some in (blocked, others) for row in tx.rows(some.where(~firing), RowLock.READ_PAST)
    ]
    return [key_of(row) for row in idle if not _stays(row.trigger_state, row.job_data)]


def free(tx: Transaction, keys: Collection[Key]) -> None:
    """Deal with those of these triggers that are still stranded once they are locked."""
    tx.never_wait()
    rows = lock_triggers(tx, keys, RowLock.SKIP_LOCKED)
    busy, changes = with_firings(tx, rows), TriggerChanges(tx)
    idle = [row for key, row in rows.items() if key not in busy and not is_parked(row)]
    for row in idle:
        unblock(tx, changes, row)
    changes.write()
    waiting = [row for row in rows.values() if row.trigger_state == codes.AWAITING]
    waiting = [row for row in waiting if row.continues_trigger_group != FAN_IN_GROUP]
    parents = {parent_of(row) for row in waiting if None not in parent_of(row)}
    stored = set(map(key_of, tx.fetch(tx.tables.triggers, TRIGGER, parents, TRIGGER)))
    expired = orphan(tx, [row for row in waiting if parent_of(row) not in stored])
    finished = [
        row
        for row in idle
        if row.trigger_state == codes.COMPLETE and not _stays(row.trigger_state, row.job_data)
    ]
    remove_triggers(tx, [*expired, *finished], PASSED_OVER)


def _stays(state: str, data: bytes | None) -> bool:
    return state == codes.COMPLETE and job_data.has_mark(data, job_data.DECLARED)
